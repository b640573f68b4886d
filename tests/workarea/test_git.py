import errno
import io
import random
import shutil
import subprocess

import pytest

from llmfun.project.git.checkout import checkout_at
from llmfun.workarea.git.packer import HistoryPacker
from llmfun.workarea.git.scratch import _pack_request
from llmfun.workarea.git.selection import pack_history
from llmfun.workarea.git.view import CheckoutView
from tests.support.checkouts import age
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


@pytest.fixture
def large(monkeypatch):
    """Has every repository treated as a large one is."""
    monkeypatch.setattr("llmfun.workarea.git.scratch._SMALL_INDEXES_BYTES", 0)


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


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("packing", [None, "true", "false"])
async def test_a_file_stands_in_for_its_blob_only_if_it_is_the_same(
    history, run, monkeypatch, packing, is_edited
):
    monkeypatch.setattr("llmfun.workarea.git.objects._FEW_LOOSE", 0)
    monkeypatch.setattr("llmfun.workarea.git.objects._LARGE_OFFSET", 100)  # As in a pack of over 2 GB.
    text = (history / "a").read_text()
    write_tree(history, {"a": text + "canary in a stash\n"})
    git(history, "stash", "-q")
    if packing:
        git(history, "-c", f"repack.useDeltaBaseOffset={packing}", "repack", "-adfq")
        check = ["git", "cat-file", "--batch-check=%(deltabase)"]
        base = subprocess.check_output(check, input="HEAD:a", cwd=history, text=True)
        assert base == git(history, "rev-parse", "stash:a")
    if is_edited:
        write_tree(history, {"a": text.upper()})
    verify = "git fsck --no-dangling 2>&1; git cat-file --batch-all-objects --batch 2>&1 >/dev/null"
    output = await run(history, f"{verify}; git show HEAD:a; {ALL_OBJECTS}")
    assert output.startswith(text) and "canary" not in output and "LINE" not in output


async def test_a_wrong_reverse_index_lets_no_neighbouring_entry_in(history, run, large):
    git(history, "-c", "pack.writeReverseIndex=true", "repack", "-adq")
    [file] = (history / ".git/objects/pack").glob("*.rev")
    data = file.read_bytes()
    file.unlink()
    file.write_bytes(data[:16] + data[12:16] + data[20:])  # The first entry now seems to include the second.
    assert await run(history) == BASELINE


async def test_a_child_process_packs_a_large_history_and_finds_a_hidden_file_in_it(history, run, large):
    git(commit(history, {"key": "canary\n"}), "rm", "-q", "key")
    git(history, "commit", "-qm", "Removed")
    git(history, "gc", "-q")
    assert await run(history, "git fsck --no-dangling 2>&1; git show HEAD~:key") == "canary\n"
    assert "canary" not in await run(history, ALL_OBJECTS, hide="key")


async def test_the_child_imports_nothing_from_a_project_on_the_python_path(
    history, data_dir, large, monkeypatch
):
    marker = history / "marker"
    write_tree(history, dict.fromkeys(["sitecustomize.py", "heapq.py"], f"open({str(marker)!r}, 'w')\n"))
    monkeypatch.setenv("PYTHONPATH", str(history))
    monkeypatch.setattr("llmfun.workarea.git.packer.pack_history", None)  # No thread can stand in.
    async with open_workarea(open_changes(history, data_dir)) as workarea:
        assert await step(workarea, "git rev-parse HEAD") == git(history, "rev-parse", "HEAD")
    assert not marker.exists()


async def test_a_thread_packs_the_history_if_the_child_cannot_run(history, run, large, monkeypatch):
    monkeypatch.setattr(
        "llmfun.workarea.git.packer._CHILD", "import sys; sys.stdin.buffer.read(1); import x.y"
    )
    assert await run(history) == "Agent\nSecond\nFirst\n"


async def test_no_file_behind_a_link_stands_in_for_a_blob(history, run, monkeypatch, tmp_path):
    monkeypatch.setattr("llmfun.workarea.git.objects._FEW_LOOSE", 0)
    write_tree(tmp_path, {"outside/inner/key": "canary\n"})
    guess = git(history, "hash-object", tmp_path / "outside/inner/key").strip()
    git(history, "update-index", "--add", "--cacheinfo", f"100644,{guess},out/inner/key")
    write_tree(history, {"out": Link(str(tmp_path / "outside"))})
    assert "canary" not in await run(history, ALL_OBJECTS)


async def test_a_full_disk_is_not_blamed_on_the_repository(history, data_dir, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    git(history, "gc", "-q")
    monkeypatch.setattr("llmfun.workarea.git.objects.ObjectPacker._record", fail)
    async with open_workarea(open_changes(history, data_dir), events=(events := [])) as workarea:
        assert await step(workarea, WORK) == BASELINE
    assert "could not be copied (No space left on device)" in str(events)


async def test_a_file_that_is_too_large_to_copy_may_use_the_historys_limit(history, run):
    commit(history, {"large": random.Random(1).randbytes(3 << 20)})
    output = await run(history, "git rev-parse HEAD", max_file_mb=1, max_project_mb=1)
    assert output == git(history, "rev-parse", "HEAD")


def test_each_copy_of_the_first_history_is_sent_only_the_later_objects(history, data_dir):
    changes, checkout = open_changes(history, data_dir), checkout_at(history)
    changes.project.store_dir.mkdir(parents=True, exist_ok=True)

    def pack(already_sent):
        request = _pack_request(changes, checkout, CheckoutView.of(checkout), "", already_sent)
        return pack_history(request, io.BytesIO())

    first = pack("").name
    commit(history, {"a": "new\n"})
    assert [len(pack(first).files) for _ in range(2)] == [3, 3]  # A commit, its tree and a blob.


@pytest.mark.parametrize("commits_meanwhile", [False, True])
async def test_a_head_start_is_used_unless_the_checkout_has_moved_on(
    history, data_dir, large, monkeypatch, commits_meanwhile
):
    children, start = [], HistoryPacker._start_child
    monkeypatch.setattr(
        HistoryPacker, "_start_child", lambda *given: children.append(start(*given)) or children[-1]
    )
    async with open_workarea(open_changes(history, data_dir)) as workarea:
        await workarea.begin_turn(1)
        assert len(children) == 1
        if commits_meanwhile:
            git(history, "commit", "-qm", "Third", "--allow-empty")
        assert await step(workarea, "git rev-parse HEAD") == git(history, "rev-parse", "HEAD")
        assert [child.poll() is not None for child in children] == [True] * (1 + commits_meanwhile)


async def test_git_need_read_no_file_to_know_that_it_is_unchanged(history, run):
    age(history)
    assert (
        await run(history, "git diff-files --name-only; touch app/a; git diff-files --name-only") == "app/a\n"
    )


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


async def test_a_limit_of_zero_gives_a_baseline(history, run):
    assert await run(history, max_history_mb=0) == BASELINE


@pytest.mark.parametrize("pattern", ["keys/", "./keys/old", "KEYS", "keys/{old,new}"])
async def test_a_file_that_only_the_history_holds_stays_hidden(history, run, pattern):
    git(commit(history, {"keys/old": "canary\n"}), "rm", "-qr", "keys")
    git(history, "commit", "-qm", "Removed")
    assert "Removed" in await run(history, "git log", hide="other")
    output = await run(history, f"{WORK}; {ALL_OBJECTS}", hide=[pattern])
    assert output.startswith(BASELINE) and "canary" not in output


@pytest.mark.parametrize("is_indexed", [True, False])
async def test_heads_own_files_go_in_past_the_limit(history, run, is_indexed):
    git(commit(history, {"large": random.Random(1).randbytes(3 << 20)}), "gc", "-q")
    if not is_indexed:
        git(history, "rm", "-q", "large")
    line = "git fsck --no-dangling 2>&1; git rev-list HEAD; git show HEAD:large | wc -c"
    assert await run(history, line, max_history_mb=1) == git(history, "rev-list", "HEAD") + f"{3 << 20}\n"


async def test_commits_that_are_over_the_limit_are_cut_short_below_the_same_head(history, run, tmp_path):
    (tmp_path / "message").write_text(random.Random(1).randbytes(2 << 20).hex())
    git(history, "commit", "-qF", tmp_path / "message", "--allow-empty")
    for number in range(12):
        commit(history, {"a": f"{number}\n"})
    line = "git fsck --no-dangling 2>&1; git status -s; git rev-list HEAD"
    assert await run(history, line, max_history_mb=1) == git(history, "rev-list", "-11", "HEAD")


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
    monkeypatch.setattr("llmfun.workarea.git.selection._FEW_OBJECTS", 0)
    monkeypatch.setattr("llmfun.workarea.git.selection._RECENT_COMMITS", 0)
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
