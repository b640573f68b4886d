"""Copies files out of a workarea, such as ignored build output, under the same checks as `apply`."""

import asyncio
import os
import posixpath
from dataclasses import dataclass
from pathlib import Path

from llmfun.changes.applying.disk import OTHER, Disk
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.merging.merge import Merger
from llmfun.changes.reviewing.review import Diff, file_diffs
from llmfun.changes.snapshot import Edit, TreeEntry, clashes
from llmfun.environments.environment import in_workarea
from llmfun.errors import ApplyRefused, ToolError, UsageError, WorkerLost
from llmfun.project.paths import flaw, link_escapes, listed, shown
from llmfun.safefs import names_git
from llmfun.sandbox.base import Sandbox
from llmfun.workarea.base import Workarea
from llmfun.workarea.receiver import FileReceiver
from llmfun.workarea.wire import ProtocolViolation, opened, read_records
from llmfun_worker.protocol import TreeExportRequest


@dataclass(frozen=True)
class _Target:
    root: Path  # A folder that exists.
    path: str  # What the copy is called, below the root.


async def copy_out(workarea: Workarea, path: str, dest: Path, *, overwrite: bool = False) -> Diff:
    """Copies a path as `cp -R` would. Returns what was written and what was left out."""
    changes, source = workarea.changes, in_workarea(path)
    if problem := flaw(source):
        raise UsageError(f"Cannot copy {shown(path)}: {problem}. Name a file or folder in the workarea.")
    # Opening a workarea would start new work, and `diff` would no longer show the last turn's changes.
    if await changes.look(lambda state: state.in_place):
        raise UsageError(
            "Nothing was copied: the last turn ran with --in-place, so its files are in the project. "
            "Copy them from there."
        )
    target = _target(changes, dest / posixpath.basename(source) if dest.is_dir() else dest)
    with FileReceiver(changes) as receiver:
        is_folder = await _receive(await workarea.sandbox(), source, receiver)
        return await asyncio.to_thread(_write, changes, receiver, target, is_folder, overwrite)


async def _receive(sandbox: Sandbox, source: str, receiver: FileReceiver) -> bool:
    """Fetches `source` from the worker. Returns True if it is a folder."""
    try:
        async with opened(sandbox, TreeExportRequest(path=source)) as channel:
            async for record in read_records(channel):
                receiver.take(record)
            receiver.end()
            return (await channel.reply()).is_folder
    except WorkerLost as error:
        raise ApplyRefused(f"Nothing was copied. {error}") from error
    except ToolError as error:
        raise UsageError(
            f"Nothing was copied from the environment {sandbox.environment.tag}. {error} Ignored files stay "
            "with the environment that made them: name another with --env or --image."
        ) from error


def _target(changes: ChangeSet, dest: Path) -> _Target:
    """Resolves the destination. The user chose it, so links above it are followed, but none below it."""
    dest = Path(os.path.abspath(dest))
    dest = dest.parent.resolve() / dest.name
    if names_git(str(dest)) or dest.is_relative_to(changes.project.data_dir):
        raise ApplyRefused(f"Nothing was copied: {shown(str(dest))} is in .git or in llmfun's data.")
    in_project = changes.project.root in dest.parents
    root = changes.project.root if in_project else next(filter(Path.is_dir, dest.parents))
    return _Target(root, str(dest.relative_to(root)))


def _write(
    changes: ChangeSet, receiver: FileReceiver, target: _Target, is_folder: bool, overwrite: bool
) -> Diff:
    left_out = dict(receiver.left_out)
    for name in [name for name, link in receiver.links.items() if link_escapes(name, link)]:
        receiver.drop(name)
        left_out[name] = "it is a link that leads outside what was copied"
    stored = receiver.store(changes.blobs)
    if clashes({}, stored) or (len(stored) > 1 and not is_folder):
        raise ApplyRefused(str(ProtocolViolation("files that cannot exist together")))
    entries = {f"{target.path}/{name}" if is_folder else target.path: entry for name, entry in stored.items()}
    _check_markers(changes, entries)
    with changes.journal.project_lock():
        edits = _edits(Disk(target.root), entries, overwrite)
        changes.journal.write(target.root, edits)
        changes.journal.done()
    # The overwritten contents were never stored, so each copy is reported as a new file.
    added = {path: Edit(None, edit.new) for path, edit in edits.items()}
    return Diff(
        file_diffs(added, changes.blobs.read), conflicts={}, left_out=left_out, withheld={}, in_place=False
    )


def _check_markers(changes: ChangeSet, entries: dict[str, TreeEntry]) -> None:
    """Raises `ApplyRefused` if a file holds the markers of a conflict, other than the project's own files."""
    with changes.state() as state:
        if not state.had_conflicts:
            return
        own = {entry.digest for entry in state.base.values()}
    merger = Merger(changes.blobs.read)
    if marked := [
        path for path, entry in entries.items() if entry.digest not in own and merger.markers(entry)
    ]:
        raise ApplyRefused(
            f"Nothing was copied: {listed(sorted(marked))} would hold conflict markers. Ask the agent to "
            "resolve the conflict, or write both versions with `llmfun apply --markers`."
        )


def _edits(disk: Disk, entries: dict[str, TreeEntry], overwrite: bool) -> dict[str, Edit]:
    present = {path: disk.entry(path) for path in sorted(entries)}
    edits = {
        p: Edit(None if old == OTHER else old, entries[p]) for p, old in present.items() if old != entries[p]
    }
    if not overwrite and (taken := [path for path, edit in edits.items() if edit.old]):
        raise ApplyRefused(
            f"Nothing was copied: that would overwrite {listed(taken)}. Remove that, or pass --force."
        )
    return edits
