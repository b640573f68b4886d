"""One trial run of a skill's script, for its author: what it printed, how it ended and what it changed."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from llmfun.changes.applying.disk import OTHER, Disk
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.snapshot import Edit
from llmfun.egress.gateway import EgressGateway
from llmfun.errors import UsageError
from llmfun.safefs import locate
from llmfun.sandbox.base import CommandResult, OnOutput
from llmfun.skills.activity import Activity, Observer
from llmfun.skills.scripts import ScriptCall, environment_for, run_script
from llmfun.skills.skill import Skill
from llmfun.workarea.base import Workarea


@dataclass(frozen=True)
class Bench:
    """A throwaway workarea in which to try or test a skill. The caller supplies it."""

    workarea: Workarea
    egress: EgressGateway


@dataclass(frozen=True)
class Trial:
    result: CommandResult
    activity: Activity


async def try_script(
    skill: Skill, call: ScriptCall, bench: Bench, out: Path | None, on_output: OnOutput | None = None
) -> Trial:
    """Runs a script, and copies the files that it added or modified to `out`, even if it failed."""
    workarea = bench.workarea
    workarea.select(environment_for(skill, workarea).tag)
    observer = await Observer.start(workarea, bench.egress)
    result = await run_script(skill, call, workarea, on_output)
    activity = await observer.activity()
    if out:
        files = (await asyncio.to_thread(workarea.changes.diff)).files
        await asyncio.to_thread(_copy_out, workarea.changes, files, out)
    return Trial(result, activity)


def check_folders(source: Path, out: Path | None, project: Path) -> None:
    for folder in filter(None, (source, out)):
        locate(folder, project)
    if not source.is_dir():
        raise UsageError(f"{source} is not a folder. Give --input a folder that exists.")
    if out and out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a folder. Give --out a folder, or a new name.")
    if out and source.resolve().is_relative_to(out.resolve()):
        raise UsageError(f"{out} holds the script's input, which --out could overwrite. Name another folder.")


def _copy_out(changes: ChangeSet, files: Sequence[FileDiff], out: Path) -> None:
    """Copies changed files to `out` by the journal, which never writes through a link or into .git."""
    out.mkdir(parents=True, exist_ok=True)
    root = out.resolve()
    with changes.journal.project_lock():
        disk = Disk(root)
        there = {file.path: (disk.entry(file.path), file.edit.new) for file in files if file.edit.new}
        edits = {
            path: Edit(None if old == OTHER else old, new) for path, (old, new) in there.items() if old != new
        }
        changes.journal.write(root, edits)
        changes.journal.done()
