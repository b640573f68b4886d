from tests.support.branches import history, identity  # noqa: F401
from tests.support.chat_drivers import on_screen
from tests.support.projects import commit


def on_disk(project):
    return {path.name: path.read_text() for path in project.root.iterdir() if path.is_file()}


async def test_some_files_are_applied_one_is_discarded_and_then_the_rest_applied(project):
    async with on_screen(project) as ui:
        await ui.send("!for name in .envrc a b c; do echo in $name > $name; done; echo two > notes.txt")
        await ui.press("ctrl+r")
        await ui.sees("5 changed files, +5 -1", "A! .envrc", "Look closely", "+in .envrc")
        await ui.press("down", " ", " ", "a")
        await ui.sees("+in c", "Press a again to write 2 files")
        assert on_disk(project) == {"notes.txt": "one\n"}
        await ui.press("a")
        await ui.sees("3 changed files")
        assert on_disk(project) == {"notes.txt": "one\n", "a": "in a\n", "b": "in b\n"}
        await ui.press("up", "up", "d", "d")
        await ui.sees("2 changed files")
        await ui.press("A", "A")
        await ui.sees("No changes.")
        await ui.press("escape")
        await ui.sees("0 unapplied", "Applied 2 changes")
    assert on_disk(project) == {"notes.txt": "two\n", "a": "in a\n", "b": "in b\n", "c": "in c\n"}


async def test_a_changed_test_is_marked_and_a_new_one_is_not(project):
    async with on_screen(project.write({"test_a.py": "assert False\n"})) as ui:
        await ui.send("!echo pass | tee test_a.py test_b.py")
        await ui.press("ctrl+r")
        await ui.sees("M! test_a.py", "A  test_b.py", "! Tests: it changes tests")


async def test_stray_typing_and_unseen_changes_write_nothing_and_a_turn_can_be_undone(project):
    async with on_screen(project) as ui:
        await ui.send("!echo two > notes.txt")
        await ui.enter("/diff")
        await ui.sees("+two")
        await ui.press(*"and a banana, dude")
        await ui.send("!echo unseen > notes.txt")
        await ui.press("A", "A")
        await ui.sees("Nothing was written", "+unseen")
        await ui.press("u", "u")
        await ui.sees("Undid turn 2", "+two")
    assert on_disk(project) == {"notes.txt": "one\n"}


async def test_the_review_screen_shows_the_agents_commits_and_begins_a_branch(project):
    commit(project.root, {"notes.txt": "one\n"})
    async with on_screen(project) as ui:
        await ui.send("!echo draft > notes.txt; git commit -qam 'Count on'; echo two > notes.txt; touch z")
        await ui.press("ctrl+r")
        await ui.sees("+two", "commit 1: notes.txt", "Count on", "+draft")
        await ui.press("space", "b", "b")
        await ui.sees("/apply notes.txt --branch")
        await ui.press(*"fix")
        await ui.sees("/apply notes.txt --branch fix")
        await ui.press("ctrl+r")
        await ui.sees("b branch")
        await ui.press("b", "b")
        await ui.sees("holds a draft")
        await ui.press("escape")
        await ui.loses("b branch")
        await ui.press("enter")
        await ui.sees("Made the branch fix")
    assert history(project.root, "fix") == [("Count on", "M notes.txt"), ("Update notes.txt", "M notes.txt")]
