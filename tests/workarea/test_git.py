import random
import shutil

import pytest

from tests.support.projects import Link, commit, git, open_changes, open_workarea, step, write_tree
from tests.support.sandboxes import BASE, HOST

WORK = "git fsck --no-dangling; git status -s; echo x >> a; git commit -qam Agent; git log --format=%s"
BASELINE = "Agent\nThe project as llmfun found it\n"
ALL_OBJECTS = "git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'"


@pytest.fixture
def run(data_dir):
    async def run_in(project, line=WORK, **settings):
        async with open_workarea(open_changes(project, data_dir, workarea_config=settings)) as workarea:
            return await step(workarea, line)

    return run_in


@pytest.fixture
def history(root):
    text = "".join(f"line {number}\n" for number in range(300))
    commit(root, {"a": text, "app/a": "inner\n"}, "First")
    return commit(root, {"a": text + "more\n"}, "Second")


@pytest.mark.parametrize("packing", [None, "true", "false"])
async def test_only_what_head_reaches_goes_in_and_no_config_or_hooks(history, run, tmp_path, packing):
    git(history, "checkout", "-qb", "private")
    commit(history, {"a": (history / "a").read_text() + "canary on a branch\n"})
    git(history, "tag", "-am", "canary tag", "canary")
    git(history, "remote", "add", "origin", "https://user:canary@127.0.0.1/repository")
    git(history, "checkout", "-q", "trunk")
    if packing:
        git(history, "-c", f"repack.useDeltaBaseOffset={packing}", "gc", "-q")
    marker = tmp_path / "marker"
    git(history, "config", "http.extraheader", "canary token")
    git(history, "config", "core.fsmonitor", f"touch {marker}")
    write_tree(history, {".git/hooks/pre-commit": "canary hook", "app/a": "uncommitted\n"})
    output = await run(history, f"{WORK}; git branch; {ALL_OBJECTS}; git tag; git config -l; ls .git")
    assert output.startswith(" M app/a\nAgent\nSecond\nFirst\n* trunk\n")
    assert "canary" not in output and "hooks" not in output
    assert not marker.exists()


async def test_a_linked_worktree_has_its_history(history, run, tmp_path):
    git(history, "worktree", "add", "-qb", "side", tmp_path / "linked", "HEAD~")
    assert await run(tmp_path / "linked", f"{WORK}; git branch") == "Agent\nFirst\n* side\n  trunk\n"


async def test_a_shallow_detached_checkout_has_its_one_commit(history, run, tmp_path):
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{history}", "ci")
    git(tmp_path / "ci", "checkout", "-q", "--detach")
    assert await run(tmp_path / "ci") == "Agent\nSecond\n"


async def test_a_submodule_has_its_own_history_and_its_files_are_changes(history, run, tmp_path, data_dir):
    git(history, "submodule", "add", "-q", commit(tmp_path / "library", {"a": "1\n"}, "Library"), "lib")
    git(history, "commit", "-qm", "Third")
    assert await run(history, f"{WORK} -2; cd lib; {WORK}") == "Agent\nThird\nAgent\nLibrary\n"
    assert open_changes(history, data_dir).changed_paths() == ("a", "lib/a")


async def test_a_subfolder_gets_a_baseline_without_the_files_outside_it(history, run):
    output = await run(history / "app", f"{WORK}; {ALL_OBJECTS}")
    assert output.startswith(BASELINE) and "line 1" not in output


async def test_a_hidden_tracked_file_is_not_in_the_history(history, run):
    output = await run(history, f"{WORK}; {ALL_OBJECTS}", hide="app")
    assert output.startswith(BASELINE) and "inner" not in output


async def test_history_past_the_limit_becomes_a_baseline(history, run):
    assert await run(history, max_history_mb=0) == BASELINE


@pytest.mark.parametrize("pattern", ["keys/", "./keys/old", "KEYS", "keys/{old,new}"])
async def test_a_file_that_only_the_history_holds_stays_hidden(history, run, pattern):
    git(commit(history, {"keys/old": "canary\n"}), "rm", "-qr", "keys")
    git(history, "commit", "-qm", "Removed")
    assert "Removed" in await run(history, "git log", hide="other")
    output = await run(history, f"{WORK}; {ALL_OBJECTS}", hide=[pattern])
    assert output.startswith(BASELINE) and "canary" not in output


async def test_a_history_over_the_limit_keeps_its_commits_and_tags(history, run):
    git(commit(history, {"large": random.Random(1).randbytes(2 << 20)}), "tag", "-am", "Old", "v1")
    for number in range(2):
        commit(history, {"large": f"{number}\n"})
    output = await run(history, "git describe; git rev-list --count HEAD; git status -s", max_history_mb=1)
    assert output == git(history, "describe") + "5\n"


@pytest.mark.parametrize("where", [HOST, pytest.param(BASE, marks=pytest.mark.slow)], ids=["host", "image"])
async def test_git_takes_a_cut_history_for_a_partial_clone_and_says_why(history, data_dir, where):
    for contents in (random.Random(1).randbytes(2 << 20), "0\n", "1\n"):
        commit(history, {"large": contents})
    changes = open_changes(history, data_dir, workarea_config={"max_history_mb": 1})
    upkeep = (
        "git gc -q --prune=now && git fsck --no-dangling && git clone -q . ~/again && git reset -q --hard"
    )
    async with open_workarea(changes, where, throwaway=True) as workarea:
        assert await step(workarea, f"({upkeep}) 2>&1; cat ~/again/large; rm -rf ~/again") == "1\n"
        assert "over\nllmfun: workareaConfig.maxHistoryMb" in await step(
            workarea, "git blame large 2>&1; true"
        )
        await step(workarea, "echo 1 > new; git add new; git commit -qm Agent")
        commit(history, {"large": "2\n"})
        await workarea.begin_turn(2)
        assert await step(workarea, f"({upkeep}) 2>&1; cat large new; git rev-list --count @") == "2\n1\n7\n"


async def test_a_history_of_many_objects_is_whole_if_it_is_within_the_limit(history, run, monkeypatch):
    monkeypatch.setattr("llmfun.workarea.git_selection._FEW_OBJECTS", 0)
    monkeypatch.setattr("llmfun.workarea.git_selection._RECENT_COMMITS", 0)
    git(history, "gc", "-q")
    assert "line 0" in await run(history, "git show HEAD~:a")


async def test_git_clean_deletes_no_included_file_from_the_project(root, data_dir):
    commit(root, {".gitignore": "*.cfg\ndata/\n", "tracked.cfg": "1\n"})
    write_tree(root, {"local.cfg": "mine\n", "data/rows": "1\n"})
    settings = {"workarea_config": {"include": ["*.cfg", "data/"]}}
    changes = open_changes(root, data_dir, **settings)
    async with open_workarea(changes) as workarea:
        await step(workarea, "echo edited > local.cfg")
        await step(workarea, "git clean -qfdx; rm tracked.cfg")
        assert changes.changed_paths() == ("tracked.cfg",)
        assert (await workarea.newly_left_out()).keys() == {"local.cfg", "data/rows"}
    changes = open_changes(root, data_dir, **settings)
    async with open_workarea(changes) as workarea:
        await step(workarea, "echo again > local.cfg")
        assert changes.changed_paths() == ("local.cfg", "tracked.cfg")
        assert (await workarea.newly_left_out()).keys() == {"data/rows"}


@pytest.mark.parametrize("way", ["alternates", "link"])
async def test_objects_of_another_repository_are_never_read(history, run, tmp_path, way):
    git(tmp_path, "clone", "-q", "--shared", history, "borrower")
    if way == "link":
        shutil.rmtree(tmp_path / "borrower/.git/objects")
        write_tree(tmp_path / "borrower", {".git/objects": Link(str(history / ".git/objects"))})
    assert await run(tmp_path / "borrower") == BASELINE


async def test_a_plain_folder_gets_no_git(run, tmp_path):
    assert await run(write_tree(tmp_path / "plain", {"a": ""}), "ls -A") == "a\n"


async def test_the_agents_commits_outlast_a_restart(history, run):
    await run(history)
    assert await run(history, "git log -1 --format=%s; git status --short") == "Agent\n"
