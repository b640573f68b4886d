import json
import random
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from llmfun.changes.applying import apply
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.collect import collect_garbage
from llmfun.changes.log import LOG_NAME
from llmfun.changes.storage import framed
from llmfun.errors import ApplyRefused, StoreError
from tests.support.projects import (
    Link,
    Script,
    agent_edits,
    open_changes,
    open_workarea,
    read_tree,
    step,
    write_tree,
)

BEFORE = {"edit": b"old", "gone/deep/x": b"x", "file": b"f", "folder/a": b"a", "mode": b"m", "kept": b"k"}
AFTER = {
    "edit": b"new" * 9000,
    "file/a": b"a",
    "folder": b"f",
    "mode": Script(b"m"),
    "kept": b"k",
    "new/deep/link": Link("x"),
}
EDITS = dict.fromkeys(BEFORE) | AFTER


@contextmanager
def faulty_process():
    command = [sys.executable, "-m", "tests.changes.faulty_process"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:
        yield process


def send(process, changes, action, **fault):
    where = {"root": str(changes.project.root), "data_dir": str(changes.project.data_dir)}
    print(json.dumps({**where, "action": action, **fault}), file=process.stdin, flush=True)


@pytest.fixture(scope="module")
def attempt():
    with faulty_process() as process:

        def run(changes, action, **fault):
            send(process, changes, action, **fault)
            return json.loads(process.stdout.readline())

        yield run


def pending(folder):
    changes = open_changes(write_tree(folder / "project", BEFORE), folder / "data")
    changes.begin_work(1)
    agent_edits(changes, EDITS)
    return changes


def reopened(changes):
    return open_changes(changes.project.root, changes.project.data_dir)


@pytest.mark.parametrize("points", [6, pytest.param(100, marks=pytest.mark.slow)])
def test_a_killed_apply_ends_as_all_or_nothing(attempt, tmp_path, points):
    calls = attempt(pending(tmp_path / "whole"), "apply")
    endings = set()
    # The margin allows for calls that depend on the clock, such as caching a file's status.
    for point in [1, calls - 20, *random.Random(points).sample(range(2, calls - 20), points)]:
        changes = pending(tmp_path / str(point))
        assert attempt(changes, "apply", kill_at=point) == "killed"
        following = reopened(changes)
        found = following.diff()
        tree = read_tree(changes.project.root)
        assert (tree, bool(found.files)) in ((BEFORE, True), (AFTER, False)), point
        endings.add(tree == AFTER)
        following.apply()
        assert read_tree(changes.project.root) == AFTER
    assert endings == {False, True}


def interrupted_apply(changes, monkeypatch):
    """Stops it after the commit, and before the first write."""
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(apply, "_remove", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        changes.apply()


def test_finishing_an_interrupted_apply_leaves_what_the_user_has_edited_since(tmp_path, monkeypatch):
    changes = pending(tmp_path)
    interrupted_apply(changes, monkeypatch)
    root = write_tree(changes.project.root, {"edit": "mine"})
    assert set(reopened(changes).diff().conflicts) == {"edit"}
    assert read_tree(root) == AFTER | {"edit": b"mine"}


def test_changes_whose_staged_files_were_cleaned_away_can_still_be_applied(tmp_path, monkeypatch):
    changes = pending(tmp_path)
    interrupted_apply(changes, monkeypatch)
    for staged in list(changes.project.root.rglob(".llmfun-*")):
        staged.unlink()
    reopened(changes).apply()
    assert read_tree(changes.project.root) == AFTER


def test_a_killed_checkpoint_is_whole_or_absent(attempt, tmp_path):
    calls = attempt(pending(tmp_path / "whole"), "late")
    for point in [*random.Random(0).sample(range(1, calls), 6), *range(calls - 8, calls + 1)]:
        changes = pending(tmp_path / f"{point}-{len(list(tmp_path.iterdir()))}")
        assert attempt(changes, "late", kill_at=point) == "killed"
        reopened(changes).apply()
        tree = read_tree(changes.project.root)
        assert tree.items() >= AFTER.items() and len(tree) - len(AFTER) in (0, 20)


def test_a_full_disk_stops_apply_before_it_changes_anything(attempt, tmp_path):
    changes = pending(tmp_path)
    assert "Nothing was written" in attempt(changes, "apply", max_file_bytes=10_000)
    assert read_tree(changes.project.root) == BEFORE
    changes.apply()
    assert read_tree(changes.project.root) == AFTER


@pytest.mark.parametrize("limit", [100, 1000, 2000, 3000, 4000])
def test_a_full_disk_fails_a_checkpoint_clearly_and_keeps_the_earlier_ones(attempt, start, limit):
    changes = start({})
    agent_edits(changes, {"early": "kept"})
    padding = {f"padding{number}": "" for number in range(40)}
    agent_edits(changes, padding)
    assert "Free some space" in attempt(changes, "late", max_file_bytes=limit)
    following = reopened(changes)
    agent_edits(following, {"next": "works"})
    assert {file.path for file in following.apply()} == {"early", "next", *padding}


def test_two_processes_checkpoint_and_apply_at_once(start):
    changes = start({})
    with faulty_process() as first, faulty_process() as second:
        for number in range(2):
            for name, process in (("a", first), ("b", second)):
                send(process, changes, f"{name}{number}")
                send(process, changes, "apply")
        outcomes = [json.loads(process.stdout.readline()) for process in (first, second) for _ in range(4)]
    assert all(isinstance(outcome, int) for outcome in outcomes), outcomes
    assert len(read_tree(changes.project.root)) == 80
    assert changes.diff().files == ()


def damage(path, how):
    data = path.read_bytes()
    middle = len(data) // 2
    if how == "removed":
        path.unlink()
    else:
        flipped = data[:middle] + bytes([data[middle] ^ 0xFF]) + data[middle + 1 :]
        path.write_bytes(
            {"torn": data[:-5], "flipped": flipped, "zeroed": bytes(len(data)), "empty": b""}[how]
        )


@pytest.mark.parametrize("how", ["torn", "flipped", "zeroed", "empty", "removed"])
@pytest.mark.parametrize("name", ["contents/index", "file-status.cache", "shown.record"])
def test_damage_to_a_derived_file_loses_nothing(tmp_path, monkeypatch, name, how):
    monkeypatch.setattr("llmfun.changes.capture.is_settled", lambda *_: True)
    changes = pending(tmp_path)
    patch = changes.diff().patch()
    damage(changes.project.store_dir / name, how)
    following = reopened(changes)
    assert following.diff().patch() == patch
    following.apply()
    assert read_tree(changes.project.root) == AFTER


def test_a_damaged_record_of_the_diff_makes_apply_wait_for_another(tmp_path):
    changes = pending(tmp_path)
    changes.diff()
    damage(changes.project.store_dir / "shown.record", "flipped")
    for _ in range(2):
        with pytest.raises(ApplyRefused, match="llmfun diff"):
            changes.apply()


@pytest.mark.parametrize("how", ["torn", "flipped", "zeroed", "empty", "removed"])
@pytest.mark.parametrize("name", ["contents/pack", f"chat/one/workarea/{LOG_NAME}"])
async def test_what_a_damaged_store_lost_comes_back_from_the_project_and_the_workarea(start, root, name, how):
    changes = start({"a": "old\n"})
    async with open_workarea(changes) as workarea:
        await step(workarea, "seq 999 > a")
    damage(changes.project.store_dir / name, how)
    following = reopened(changes)
    async with open_workarea(following) as workarea:
        await workarea.sandbox()
    if LOG_NAME in name and how != "torn":
        with pytest.raises(ApplyRefused, match="--markers"):
            following.apply()
    following.apply(markers=True)
    assert (root / "a").read_text().split() == [str(number) for number in range(1, 1000)]


async def test_damaged_originals_are_read_again_while_a_workarea_is_filled(start, monkeypatch):
    monkeypatch.setattr("llmfun.changes.capture.is_settled", lambda *_: True)
    changes = start({"a": "original" * 99})
    damage(changes.project.store_dir / "contents/pack", "flipped")
    async with open_workarea(changes) as workarea:
        assert await step(workarea, "cat a") == "original" * 99


def test_a_damaged_log_is_kept_aside_and_its_earlier_steps_survive(tmp_path):
    changes = pending(tmp_path)
    agent_edits(changes, {"last": "x"})
    log = changes.state_dir / LOG_NAME
    damaged = log.read_bytes()[:-1] + b"?"
    log.write_bytes(damaged)
    reopened(changes).apply()
    assert read_tree(changes.project.root) == AFTER
    assert log.with_name(f"{LOG_NAME}.corrupt").read_bytes() == damaged


@pytest.mark.parametrize("payload", [b"", b"{}\n", b'{"matches": {}}\n', b"[]\n"])
def test_a_step_with_a_good_checksum_that_cannot_be_read_counts_as_damage(tmp_path, payload):
    changes = pending(tmp_path)
    log = changes.state_dir / LOG_NAME
    log.write_bytes(damaged := log.read_bytes() + framed(payload))
    reopened(changes).apply()
    assert read_tree(changes.project.root) == AFTER
    assert log.with_name(f"{LOG_NAME}.corrupt").read_bytes() == damaged


def test_damaged_contents_are_never_applied_and_discard_gets_past_them(tmp_path):
    changes = pending(tmp_path)
    damage(changes.project.store_dir / "contents/pack", "flipped")
    following = reopened(changes)
    with pytest.raises(StoreError, match=r"edit: .*llmfun discard"):
        following.apply()
    assert read_tree(changes.project.root) == BEFORE
    following.discard(["edit"])
    following.apply()
    assert read_tree(changes.project.root) == AFTER | {"edit": b"old"}


@pytest.mark.parametrize("name", ["contents/pack", "contents/index", f"chat/one/workarea/{LOG_NAME}"])
def test_a_newer_format_is_refused_and_left_alone(tmp_path, name):
    changes = pending(tmp_path)
    path = changes.project.store_dir / name
    path.write_bytes(newer := path.read_bytes().replace(b"\n", b"0\n", 1))
    with pytest.raises(StoreError, match="newer llmfun"):
        reopened(changes).diff()
    assert path.read_bytes() == newer


def test_prune_frees_only_what_no_chat_session_needs_and_never_a_store_in_use(tmp_path):
    changes, data_dir = pending(tmp_path), tmp_path / "data"
    replaced = len(changes.read("edit"))  # Within its turn, so that not even undo needs it.
    agent_edits(changes, {"edit": "later"})
    child = changes.fork(changes.state_dir.parent / "agents" / "child")
    agent_edits(child, {"own": "the child's"})
    deleted = open_changes(changes.project.root, data_dir, "deleted")
    agent_edits(deleted, {"large": bytes(3_000_000)})
    shutil.rmtree(deleted.state_dir.parent)
    deleted.close()
    assert collect_garbage(data_dir) == 0
    changes.close()
    assert 3_000_000 < collect_garbage(data_dir) - replaced < 3_001_000
    assert collect_garbage(data_dir) == 0
    following = reopened(changes)
    assert ChangeSet(changes.project, child.state_dir, changes.config).read("own") == b"the child's"
    following.apply()
    following.undo(1)
    following.apply()
    assert read_tree(changes.project.root) == BEFORE
