"""The agent commits with real git in a real worker's workarea, and the commits come out on a branch."""

import shutil

import pytest

from llmfun.changes.collect import collect_garbage
from llmfun.changes.reviewing.render_series import series_comment
from llmfun.events import Notice
from tests.support.branches import agent_on, identity, refusal, to_branch  # noqa: F401
from tests.support.projects import commit, git, open_changes, step, write_tree

LINES = "".join(f"{number}\n" for number in range(9))
FIRST, SECOND = "echo 2 > a; c First; ", "echo 2 > b; c Second; "
BOTH = [("First", "M a"), ("Second", "M b")]


@pytest.fixture(autouse=True)
def checkout(root):
    commit(root, {"a": "1\n", "b": "1\n", "long": LINES, ".gitignore": "build\n"})


def shown(changes, *paths):
    return series_comment(changes.diff(paths).series).decode()


CASES = {
    "a last commit for the rest": (
        FIRST + SECOND + "echo 3 > b; touch n",
        [*BOTH, ("Update b, n", "M b A n")],
    ),
    "each kind of message and edit": (
        "echo 2 > a; c Título -m '#1 Why.'; git mv a c; chmod +x b; ln -s b l; c \"$(printf 'A\\033[2J')\"; "
        "rm long; mkdir long; touch long/x; c Nest; c Note --allow-empty",
        [
            ("Título\n\n#1 Why.", "M a"),
            ("A\\x1b[2J", "D a M b A c A l"),
            ("Nest", "D long A long/x"),
            ("Note", ""),
        ],
    ),
    "amend": ((FIRST, "echo 2 > b; c Better --amend"), [("Better", "M a M b")]),
    "soft reset": ((FIRST + SECOND, "git reset -q HEAD~"), [("First", "M a"), ("Update b", "M b")]),
    "hard reset": ((FIRST + SECOND, "git reset -q --hard HEAD~"), BOTH[:1]),
    "reset of all": ((FIRST, "git reset -q HEAD~"), [("Update a", "M a")]),
    "revert": (
        FIRST + "git revert -n HEAD; c Back; " + SECOND,
        [("First", "M a"), ("Back", "M a"), ("Second", "M b")],
    ),
    "a branch that is left": (("git checkout -qb side; " + FIRST, "git checkout -q -; " + SECOND), BOTH[1:]),
    "a branch that is returned to": (
        ("git checkout -qb side; " + FIRST, "git checkout -q -", "git checkout -q side; " + SECOND),
        BOTH,
    ),
    "a detached HEAD and packed refs": ((FIRST + "git gc -q", "git checkout -q --detach; " + SECOND), BOTH),
    "a merge": (
        "git branch side; " + FIRST + "git checkout -q side; " + SECOND + "git checkout -q -; "
        "git merge -q side -m Join",
        [*BOTH, ("Join", "")],
    ),
    "a merge of one file": (
        "git branch side; sed -i s/0/top/ long; c Top; git checkout -q side; sed -i s/8/end/ long; "
        + SECOND
        + "git checkout -q -; git merge -q side -m Join",
        [("Top", "M long"), ("Second", "M b"), ("Join", "M long")],
    ),
    "a rebase": (
        ("git branch side; " + SECOND, "git checkout -q side; " + FIRST + "git rebase -q side trunk"),
        BOTH,
    ),
    "what cannot be applied": (
        "mkdir build; touch build/x; git add -f build; ln -s /etc far; " + FIRST,
        BOTH[:1],
    ),
}


@pytest.mark.parametrize(("turns", "expected"), CASES.values(), ids=CASES)
async def test_the_branch_has_the_agents_commits_in_order(root, data_dir, turns, expected):
    async with agent_on(root, data_dir) as (changes, turn):
        for line in [turns] if isinstance(turns, str) else turns:
            await turn(line)
        patch = changes.diff().patch()
        assert to_branch(changes) == expected
    git(root, "apply", "--index", stdin=patch)
    assert git(root, "write-tree") == git(root, "rev-parse", "fix^{tree}")


async def test_squash_joins_the_messages_and_a_message_replaces_them(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn(FIRST + SECOND + "touch n")
    assert to_branch(changes, "one", squash=True) == [("First\n\nSecond", "M a M b A n")]
    assert to_branch(changes, "two", message="Mine\n\nWhy.") == [("Mine\n\nWhy.", "M a M b A n")]
    assert to_branch(changes, "three", paths=["b", "n"]) == [("Second", "M b"), ("Add n", "A n")]


async def test_the_diff_shows_what_only_an_earlier_commit_holds_until_that_is_discarded(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("echo token > secret; echo debug > a; c Try -m 'a\u200bb'; rm secret; " + FIRST)
        text = shown(changes)
        assert all(part in text for part in ("#     Try", "#     First", "+token", "+debug", "a\\u200bb"))
        assert "+2" not in text and "token" not in shown(changes, "a")
        assert to_branch(changes) == [("Try\n\na\u200bb", "M a A secret"), ("First", "M a D secret")]
        assert changes.discard(["secret"]) == ("secret",)
        assert to_branch(changes, "without") == [("Try\n\na\u200bb", "M a"), ("First", "M a")]
        await turn(SECOND)
        assert "token" not in shown(changes)


async def test_commits_that_changed_after_the_diff_need_a_new_one(root, data_dir):
    lines = (
        "c Other --amend",
        "touch x; c Add; rm x; c Remove",
        "c Note --allow-empty",
        "git reset -q HEAD~4",
    )
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("echo 2 > a")
        for line in ("c First", *lines):
            changes.diff()
            await turn(line)
            assert "did not show the agent's commits" in refusal(changes), line
            assert "did not show the agent's commits" in refusal(changes, squash=True), line
    assert to_branch(changes, "own", message="Mine") == [("Mine", "M a")]
    changes.diff()
    assert to_branch(changes)


async def test_undo_takes_back_a_turns_commits_and_its_amending(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn(FIRST)
        await turn("echo 3 > a; c Amended --amend; touch n; c More")
        changes.undo(2)
        assert to_branch(changes) == BOTH[:1]
        await turn("echo 2 > b; git commit -qm Second b")
        assert to_branch(changes, "later") == BOTH


@pytest.mark.parametrize("how", ["undo", "discard"])
async def test_commits_that_were_taken_back_leave_the_workareas_branch(root, data_dir, how):
    git(write_tree(root, {"long": "staged\n"}), "add", "long")
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("echo 2 > a; git commit -qm First a")
        await turn("echo 3 > b; git commit -qm Bad b; touch n; git add n; git commit -qm Worse n")
        changes.undo(2) if how == "undo" else changes.discard(["b", "n"])
        seen = await turn(
            "git log --format=%s; git status --short; git checkout -q HEAD -- b; git checkout ."
        )
        assert seen.splitlines()[:3] == ["First", "Work", "M  long"] and changes.changed_paths() == ("a",)
        await turn("echo 2 > b; git commit -qm Second b")
        assert to_branch(changes) == BOTH
        changes.apply()
        assert await turn("git log --format=%s") == "Second\nFirst\nWork\n"


async def test_undoing_a_return_to_a_branch_leaves_its_earlier_commits(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        for line in ("git checkout -qb side; " + FIRST, "git checkout -q trunk", "git checkout -q side"):
            await turn(line)
        changes.undo(3)
        assert await turn("git log --format=%s side") == "First\nWork\n"


async def test_discarded_and_applied_commits_do_not_come_back(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("echo 3 > a; c Dropped; c Note --allow-empty")
        changes.discard()
        await turn("echo 0 > long; c Applied; " + SECOND)
        changes.apply(["long"])
        git(root, "checkout", "long")
        assert to_branch(changes) == BOTH[1:]


async def test_the_users_uncommitted_edits_that_the_agent_swept_up_stay_out(root, data_dir):
    write_tree(root, {"b": "mine\n", "notes": "mine\n"})
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("c Sweep; " + FIRST)
        write_tree(root, {"b": "mine again\n"})
        assert to_branch(changes) == BOTH[:1]
        await turn("echo x >> notes; c Touch; echo mine > notes; c Back")
    assert "--squash" in refusal(changes, "other")


async def test_each_commit_is_lifted_off_uncommitted_edits_of_other_lines(root, data_dir):
    write_tree(root, {"long": LINES.replace("8", "mine")})
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("git stash -q; sed -i s/0/draft/ long; c Draft; git stash pop -q")
        await turn("sed -i s/draft/top/ long; c Top; sed -i s/4/mid/ long")
    assert to_branch(changes) == [("Draft", "M long"), ("Top", "M long"), ("Update long", "M long")]
    assert git(root, "show", "fix~2:long") == LINES.replace("0", "draft")
    assert "mine" not in git(root, "log", "-p", "fix")


async def test_commits_move_onto_the_users_later_ones(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("sed -i s/0/draft/ long; c Draft; sed -i s/draft/top/ long; c Top")
        commit(root, {"long": LINES.replace("8", "mine")})
        assert to_branch(changes) == [("Draft", "M long"), ("Top", "M long")]
        assert git(root, "show", "fix^:long") == LINES.replace("8", "mine").replace("0", "draft")
        await turn(SECOND)
        assert to_branch(changes, "later") == [("Draft", "M long"), ("Top", "M long"), ("Second", "M b")]


@pytest.mark.parametrize("how", [("--ff-only",), ("--squash",)])
async def test_after_the_branch_is_merged_only_newer_commits_come_out(root, data_dir, how):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("touch x; echo 3 > a; c Try; " + FIRST + "rm x; c Tidy")
        before = to_branch(changes)
        git(root, "checkout", "-q", "fix")
        assert shown(changes) == ""
        git(root, "checkout", "-q", "trunk")
        assert shown(changes) and to_branch(changes, "again") == before
        git(root, "merge", "-q", *how, "fix")
        git(root, "commit", "-qm", "Merged", "--allow-empty")
        await turn(SECOND)
        changes.diff()
        assert to_branch(changes, "next") == BOTH[1:]


async def test_a_crlf_checkout_shows_no_extra_content_and_commits_lf(root, data_dir):
    commit(root, {".gitattributes": "*.bat eol=crlf\n", "run.bat": "one\r\n"})
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("printf 'two\\r\\n' >> run.bat; c Two")
    assert "holds content" not in shown(changes)
    assert to_branch(changes) == [("Two", "M run.bat")]
    assert git(root, "show", "fix:run.bat") == "one\ntwo\n"


async def test_a_subfolders_commits_land_in_that_folder(root, data_dir):
    commit(root, {"sub/a": "1\n"})
    async with agent_on(root / "sub", data_dir) as (changes, turn):
        await turn(FIRST)
    assert to_branch(changes) == [("First", "M sub/a")]


async def test_commits_outlive_prune_and_the_workarea(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        folder = await turn("echo draft > a; c Draft; " + FIRST + "pwd")
    shutil.rmtree(folder.strip())
    changes.close()
    collect_garbage(data_dir)
    async with agent_on(root, data_dir, first_turn=2) as (_, turn):
        await turn("echo 2 > b; git commit -qm Second b")
    assert to_branch(open_changes(root, data_dir)) == [("Draft", "M a"), *BOTH]
    assert git(root, "show", "fix~2:a") == "draft\n"


async def test_commits_are_asked_for_only_when_head_has_moved(root, data_dir):
    async with agent_on(root, data_dir) as (_, turn):
        await turn(FIRST)
        sandbox, asked = await turn.workarea.sandbox(), []
        honest = sandbox.open
        sandbox.open = lambda request: asked.append(request.operation) or honest(request)
        await step(turn.workarea, "echo 3 > a; git add a")
        assert asked == ["tree_scan"]
        await turn("c Next")
        assert asked.count("git_commits") == 1


async def test_too_many_commits_give_one_warning_and_lose_no_change(root, data_dir, monkeypatch):
    monkeypatch.setattr("llmfun.workarea.commits.MAX_COMMITS", 1)
    events = []
    async with agent_on(root, data_dir, events) as (changes, turn):
        await turn(FIRST + SECOND)
        await turn("true")
    assert len([e for e in events if isinstance(e, Notice) and "more than 1 of them" in e.text]) == 1
    assert to_branch(changes) == [("Update a, b", "M a M b")]


async def test_content_of_an_earlier_commit_needs_a_diff_once_the_user_has_asked_for_one(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("echo 2 > b")
        changes.diff()
        changes.discard()
        await turn("echo token > a; c Try; " + FIRST)
    assert "did not show the agent's commits" in refusal(changes)


async def test_commits_come_out_of_a_checkout_that_has_none_yet(tmp_path, data_dir):
    git(root := write_tree(tmp_path / "new", {}), "init", "-q")
    async with agent_on(root, data_dir) as (changes, turn):
        await turn(FIRST + SECOND)
    assert to_branch(changes) == [("First", "A a"), ("Second", "A b")]


async def test_a_commit_whose_contents_are_lost_costs_no_change(root, data_dir):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("echo a-lost-draft > a; c Draft; " + FIRST)
    pack = changes.project.store_dir / "contents/pack"
    pack.write_bytes(pack.read_bytes().replace(b"a-lost-draft", b"damaged-here"))
    assert to_branch(changes) == BOTH[:1]


@pytest.mark.parametrize("how", ["merged", "discarded"])
async def test_content_that_is_dealt_with_stays_out_when_commits_move_onto_the_users(root, data_dir, how):
    async with agent_on(root, data_dir) as (changes, turn):
        await turn("echo token > secret; sed -i s/0/top/ long; c Try; rm secret; " + FIRST)
    if how == "merged":
        to_branch(changes)
        git(root, "merge", "-q", "fix")
    else:
        changes.discard(["secret"])
        commit(root, {"long": LINES.replace("8", "mine")})
    async with agent_on(root, data_dir, first_turn=2) as (changes, turn):
        await turn("echo 2 > b; git commit -qm Second b")
    assert "token" not in shown(changes)
    assert to_branch(changes, "next") == (BOTH[1:] if how == "merged" else [("Try", "M long"), *BOTH])
