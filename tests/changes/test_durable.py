"""What `apply` has synced at each point at which the power may fail."""

import errno
import os
import subprocess
import time

import pytest

from llmfun.changes.applying import durable
from llmfun.changes.applying.apply import ApplyJournal
from llmfun.errors import ApplyRefused
from tests.support.projects import agent_edits, read_tree

BEFORE = {f"folder{number}/file": b"old" for number in range(durable.MANY_FILES)}
AFTER = dict.fromkeys([*BEFORE, "new/deep/file"], b"new")


@pytest.fixture
def changes(start):
    agent_edits(changes := start(BEFORE), AFTER)
    return changes


@pytest.mark.parametrize("has_syncfs", [False, True])
def test_contents_are_synced_before_the_first_rename_and_folders_before_the_journal_goes(
    changes, root, monkeypatch, has_syncfs
):
    synced, unsynced, calls = set(), [], []
    fsync, replace, done = os.fsync, os.replace, ApplyJournal.done

    def on_fsync(descriptor):
        fsync(descriptor)
        calls.append(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    def on_replace(source, target):
        if str(target).startswith(f"{root}/"):
            unsynced.extend({os.lstat(source).st_ino} - synced)
            synced.discard(os.lstat(os.path.dirname(target)).st_ino)
        replace(source, target)

    def on_done(journal):
        unsynced.extend({path.stat().st_ino for path in (root, *root.rglob("*"))} - synced)
        done(journal)

    def on_syncfs(_):
        synced.update(path.stat().st_ino for path in (root, *root.rglob("*")))

    monkeypatch.setattr(durable, "has_syncfs", lambda _: has_syncfs)
    monkeypatch.setattr(durable, "_syncfs", on_syncfs)
    monkeypatch.setattr(os, "fsync", on_fsync)
    monkeypatch.setattr(os, "replace", on_replace)
    monkeypatch.setattr(ApplyJournal, "done", on_done)
    changes.apply()
    assert (read_tree(root), unsynced) == (AFTER, [])
    assert (len(calls) < 10) == has_syncfs


def test_many_files_are_applied_with_the_real_calls(changes, root):
    changes.apply()
    assert read_tree(root) == AFTER


def test_a_sync_that_fails_leaves_the_project_alone(changes, root, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(durable, "has_syncfs", lambda _: True)
    monkeypatch.setattr(durable, "_syncfs", fail)
    with pytest.raises(ApplyRefused, match="Nothing was written: Input/output error"):
        changes.apply()
    assert read_tree(root) == BEFORE


def test_an_edit_during_the_sync_is_seen_though_it_keeps_the_size_and_the_time(changes, root, monkeypatch):
    def edit(_):
        status = (file := root / "folder0/file").stat()
        file.write_bytes(b"own")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    time.sleep(0.1)  # The hash of a newer file is not kept.
    monkeypatch.setattr(durable, "has_syncfs", lambda _: True)
    monkeypatch.setattr(durable, "_syncfs", edit)
    with pytest.raises(ApplyRefused, match="folder0/file: it has changed"):
        changes.apply()
    assert read_tree(root) == BEFORE | {"folder0/file": b"own"}


def test_a_last_sync_that_fails_names_the_project_and_the_next_command_finishes(changes, root, monkeypatch):
    def fail_after_the_renames(_):
        if (root / "new").exists():
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch, pytest.raises(ApplyRefused) as refusal:
        patch.setattr(durable, "has_syncfs", lambda _: True)
        patch.setattr(durable, "_syncfs", fail_after_the_renames)
        changes.apply()
    assert f"stopped part way: Input/output error ({root})" in str(refusal.value)
    assert (changes.diff().files, changes.changed_paths(), read_tree(root)) == ((), (), AFTER)


@pytest.mark.slow
def test_each_file_is_synced_on_an_overlay_mount_where_syncfs_hides_failed_writes(tmp_path):
    lower, upper, work, merged = (tmp_path / name for name in ("lower", "upper", "work", "merged"))
    for folder in (lower, upper, work, merged):
        folder.mkdir()
    options = f"lowerdir={lower},upperdir={upper},workdir={work}"
    subprocess.run(["mount", "-t", "overlay", "-o", options, "none", merged], check=True)
    try:
        with (merged / "file").open("wb") as file:
            assert not durable.has_syncfs(file.fileno())
    finally:
        subprocess.run(["umount", merged], check=True)
