"""The scratch `.git` follows the user's later work, and the copy keeps the times that build tools go by."""

import asyncio
import os

import pytest

from llmfun.sandbox.base import Command
from tests.support.projects import commit, git, open_changes, open_workarea, step, write_tree
from tests.support.sandboxes import BASE, remove_leftovers

LINES = "".join(f"{number}\n" for number in range(20))
STATE = "git log --format=%s; git status --short --branch"


@pytest.fixture
async def workarea(root, data_dir):
    commit(root, {"a": LINES, "b": "old\n"}, "First")
    async with open_workarea(open_changes(root, data_dir)) as opened:
        await opened.begin_turn(1)
        yield opened


async def test_a_commit_that_changes_no_file_arrives_with_the_next_turn(workarea, root):
    await step(workarea, "true")
    git(root, "commit", "-qm", "Second", "--allow-empty")
    git(root, "tag", "v2")
    await workarea.begin_turn(2)
    assert await step(workarea, f"{STATE}; git describe --tags; git fsck") == "Second\nFirst\n## trunk\nv2\n"


@pytest.mark.parametrize(("switch", "branch"), [("true", "other"), ("git checkout -qb mine", "mine")])
async def test_the_agents_commits_and_staged_files_move_onto_the_users_commit(workarea, root, switch, branch):
    await step(workarea, f"{switch}; echo end >> a; git commit -qam Agent; echo 1 > new; git add new")
    git(root, "checkout", "-qb", "other")
    commit(root, {"a": f"start\n{LINES}", "b": "the user's\n"}, "Second")
    await workarea.begin_turn(2)
    assert await step(workarea, STATE) == f"Agent\nSecond\nFirst\n## {branch}\nA  new\n"
    await step(workarea, "git reset --hard")
    assert workarea.changes.changed_paths() == ("a",)
    assert workarea.changes.read("a") == f"start\n{LINES}end\n".encode()


async def test_the_default_branch_stays_when_the_user_leaves_it(workarea, root):
    await step(workarea, "echo end >> a; git commit -qam Agent")
    git(root, "checkout", "-qb", "topic")
    commit(root, {"b": "the user's\n"}, "Second")
    await workarea.begin_turn(2)
    assert await step(workarea, "git log --format=%s trunk..topic; git branch") == (
        "Agent\nSecond\n* topic\n  trunk\n"
    )


async def test_commits_that_the_user_applied_and_committed_are_not_repeated(workarea, root):
    await step(workarea, "for n in 1 2; do echo $n > b; git commit -qam Agent; done")
    workarea.changes.apply()
    git(root, "commit", "-qam", "Taken")
    await workarea.begin_turn(2)
    assert await step(workarea, STATE) == "Taken\nFirst\n## trunk\n"


@pytest.mark.parametrize("keeping", ["git add -A", "git add -A; git commit -qm Agent"])
@pytest.mark.parametrize("fate", ["discarded", "undone", "applied on another branch"])
async def test_a_checkout_does_not_bring_back_work_that_is_gone(workarea, root, keeping, fate):
    await step(workarea, f"echo end >> a; rm b; echo 1 > new; {keeping}")
    if fate == "discarded":
        workarea.changes.discard()
    elif fate == "undone":
        workarea.changes.undo(1)
    else:
        workarea.changes.apply()
        for line in ("checkout -qb topic", "add -A", "commit -qm Taken", "checkout -q trunk"):
            git(root, *line.split())
    await workarea.begin_turn(2)
    assert await step(workarea, f"{STATE}; git checkout -- .; git reset -q --hard") == "First\n## trunk\n"
    assert workarea.changes.changed_paths() == ()


async def test_an_amended_commit_does_not_reach_a_new_workarea(workarea, root, data_dir):
    commit(root, {"b": "canary\n"}, "Mistake")
    await workarea.begin_turn(2)
    await step(workarea, "true")
    git(write_tree(root, {"b": "fine\n"}), "commit", "-qa", "--amend", "-m", "Second")
    async with open_workarea(open_changes(root, data_dir, "two"), name="two") as other:
        objects = await step(other, "git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")
    assert "fine" in objects and "canary" not in objects


async def test_a_baseline_follows_the_users_edits_without_the_agents(root, data_dir):
    commit(root, {"a": "1\n", "b": "old\n", "gone": ""})
    changes = open_changes(root, data_dir, workarea_config={"max_history_mb": 0})
    async with open_workarea(changes) as workarea:
        await step(workarea, "echo 1 > new; git add new; git commit -qm Agent; echo slip >> a")
        write_tree(root, {"b": "the user's\n", "gone": None})
        await workarea.begin_turn(2)
        assert await step(workarea, STATE) == "Agent\nThe project as llmfun found it\n## trunk\n M a\n"
        await step(workarea, "git checkout -- .")
        assert changes.changed_paths() == ("new",)


async def test_a_git_that_the_first_release_made_keeps_the_agents_commits(workarea, root):
    earlier = "git update-ref -d HEAD; rm -rf .git/logs .git/llmfun; git update-ref HEAD $first"
    await step(workarea, f"first=$(git rev-parse HEAD); {earlier}; echo end >> a; git commit -qam Agent")
    commit(root, {"b": "new\n"}, "Second")
    await workarea.begin_turn(2)
    assert await step(workarea, STATE) == "Agent\nSecond\nFirst\n## trunk\n"


async def test_a_file_that_was_too_large_to_copy_is_not_checked_out(root, data_dir):
    commit(root, {"a": "", "large": bytes(2 << 20)})
    async with open_workarea(open_changes(root, data_dir, workarea_config={"max_file_mb": 1})) as workarea:
        assert await step(workarea, "git status --short; git reset -q --hard; ls") == "a\n"


async def test_the_copy_has_the_projects_times_and_later_files_are_newer_than_what_was_built(workarea, root):
    os.utime(root / "a", ns=(0, 1_500_000_000_123_456_789))
    await workarea.begin_turn(2)
    assert await step(workarea, "stat -c %.9Y a; touch built.pyc") == "1500000000.123456789\n"
    write_tree(root, {"a": "generated\n", "b": "source\n"})
    os.utime(root / "a", (2000, 2000))
    os.utime(root / "b", (1000, 1000))
    await workarea.begin_turn(3)
    assert await step(workarea, "ls -tr") == "built.pyc\nb\na\n"


@pytest.mark.usefixtures("no_leftovers")
async def test_removed_volumes_are_rebuilt_with_their_git_and_the_model_is_told(root, data_dir):
    commit(root, {"a": "", "b": "old\n"}, "First")
    async with open_workarea(open_changes(root, data_dir), BASE) as workarea:
        await step(workarea, "echo kept > b")
        await asyncio.to_thread(remove_leftovers, data_dir)
        await workarea.checkpoint()
        result = await (await workarea.sandbox()).run(Command(STATE))
    assert result.stdout == "First\n## trunk\n M b\n"
    assert "has been rebuilt" in " ".join(result.notes)
