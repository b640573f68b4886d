"""Judges patches against a project's base. Each run gets a new workarea, which no agent has touched."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from llmfun.aio import Background, stop_all, to_the_end
from llmfun.changes.snapshot import Edits, Snapshot, delta_between, edits_to, encode, update
from llmfun.check.clean import clean_workarea
from llmfun.check.patterns import protected_patterns, unmatched_patterns
from llmfun.check.plugins import installed_plugins, switch_off
from llmfun.check.protection import Protection, protect
from llmfun.check.run import CheckRun, run_check
from llmfun.check.startup import what_is_missing
from llmfun.check.status import ending_that_cannot_fail
from llmfun.check.verdict import Verdict
from llmfun.errors import UsageError
from llmfun.events import Checked, Emit, Notice, progress, without_file_changes
from llmfun.project.paths import listed
from llmfun.sandbox.base import OnOutput
from llmfun.workarea.base import Workarea

T = TypeVar("T")


class Checker:
    """One workarea's check. A run on base, and any run that passed, is not repeated on the same files."""

    def __init__(
        self,
        command: str,
        workarea: Workarea,
        scratch_folder: Callable[[], AbstractContextManager[Path]],
        emit: Emit,
        mask: Callable[[str], str],
    ) -> None:
        """Nothing runs in `workarea`. It gives base, the environment and the setup plan."""
        self.command = command
        self.settings = workarea.changes.config.agent
        self.latest: Verdict | None = None  # The latest of this turn.
        self._workarea, self._scratch_folder, self._emit, self._mask = workarea, scratch_folder, emit, mask
        self._runs: dict[bytes, asyncio.Task[CheckRun]] = {}
        self._before: CheckRun | None = None
        self._warned: set[str] = set()
        self._removals = Background()  # A verdict does not wait for its workarea to be removed.

    @property
    def before(self) -> CheckRun | None:
        """This turn's run on base, once it has ended and shown that the command can start."""
        return self._before

    async def supervise(self, turn: Awaitable[T]) -> T:
        """Runs the command on base beside a turn. If it cannot start, the turn stops with `UsageError`."""
        self.latest = self._before = None
        self._warned.clear()
        has_base = asyncio.Event()

        async def watch() -> None:
            await has_base.wait()
            await self.require_start()

        self._workarea.on_turn_begun = has_base.set
        working, watching = asyncio.ensure_future(turn), asyncio.create_task(watch())
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                watching.result()
            return await asyncio.shield(working)
        finally:
            self._workarea.on_turn_begun = None
            await stop_all([working, watching])
            await self.close()

    async def require_start(self) -> None:
        """Waits for the run on base. Raises `UsageError` if the command cannot start there."""
        base = await asyncio.to_thread(self._workarea.changes.base)
        before = await self._run(base, base)
        if missing := await self._missing(before):
            self._runs.pop(self._key(base, base), None)
            raise UsageError(f"The check `{self.command}` cannot start. {missing}")
        self._before = before

    def patch_of(self, workarea: Workarea) -> Edits:
        """Returns what a workarea, or a fork of it, would deliver. It waits for a lock."""
        base = self._workarea.changes.base()
        with workarea.changes.state() as state:
            delta, conflicts = delta_between(base, state.head), {*state.conflicts, *state.conflicts.values()}
        return edits_to(base, {path: delta[path] for path in sorted(delta.keys() - conflicts)})

    async def judge(
        self, edits: Edits, *, emit: Emit | None = None, on_output: OnOutput | None = None
    ) -> Verdict:
        """Runs the command on base plus the edits, and again with base's tests if they differ.

        It emits `Checked`, unless the latest verdict was a pass of the same patch.
        """
        base, emit = await asyncio.to_thread(self._workarea.changes.base), emit or self._emit
        if self.latest and self.latest.passed and (self.latest.base, self.latest.edits) == (base, edits):
            return self.latest
        if self.latest and self.latest.passed:  # It must not vouch for this patch, if this run is stopped.
            self.latest = None
        with progress(emit, "Checking", f"$ {self.command}"):
            self.latest = verdict = await self._judge(base, edits, emit, on_output)
        if unprotected := verdict.protection.unprotected:
            text = f"Some tests inside {listed(unprotected)}, such as doctests, cannot be put back."
            emit(Notice(f"{text} Review the changes to them.", "warning"))
        if verdict.passed and (ending := ending_that_cannot_fail(self.command)):
            self._warn(f"The check ends with `{ending}`, which hides a failure before it. Leave that out.")
        emit(Checked(verdict.summary()))
        return verdict

    async def close(self) -> None:
        """Stops the runs that are under way, and removes all workareas. The checker can still be used."""
        try:
            await stop_all([task for task in self._runs.values() if not task.done()])
        finally:
            await to_the_end(self._removals.idle())

    async def _judge(self, base: Snapshot, edits: Edits, emit: Emit, on_output: OnOutput | None) -> Verdict:
        head, allowed = dict(base), self.settings.allow_test_changes
        update(head, {path: edit.new for path, edit in edits.items()})
        protection = Protection()
        if edits:
            self._start(base, base)
            protection, unmatched = await asyncio.to_thread(self._protect, base, edits)
            if unmatched:
                text = f"--protect {listed(unmatched)} matches no file, so it protects nothing."
                emit(Notice(f"{text} Check its spelling.", "warning"))
        delivered = await self._run(base, head, on_output)
        before = await self._run(base, base)
        missing = await self._missing(before)
        if not allowed:
            protection = replace(protection, plugins=tuple(sorted(delivered.plugins - before.plugins)))
        verdict = Verdict(self.command, base, edits, before, delivered, None, protection, missing, allowed)
        if not (verdict.passed and protection.taken_back):
            return verdict
        emit(Notice(f"Checking again, without {protection.taken_back}."))
        with_base_tests = dict(head)
        update(with_base_tests, protection.restored)
        return replace(
            verdict, protected=await self._run(base, with_base_tests, on_output, protection.plugins)
        )

    def _protect(self, base: Snapshot, edits: Edits) -> tuple[Protection, list[str]]:
        """Also returns the user's patterns that match nothing."""
        changes, written = self._workarea.changes, self.settings.protect
        patterns, allowed = (
            protected_patterns(written, changes.project.root),
            self.settings.allow_test_changes,
        )
        protection = protect(base, edits, changes.blobs, self.command, patterns, only_patterns=allowed)
        return protection, unmatched_patterns(written, changes.project.root, {*base, *edits})

    async def _missing(self, before: CheckRun) -> str:
        return await asyncio.to_thread(what_is_missing, before, self.command, self._workarea)

    async def _run(
        self, base: Snapshot, head: Snapshot, on_output: OnOutput | None = None, off: tuple[str, ...] = ()
    ) -> CheckRun:
        return await asyncio.shield(self._start(base, head, on_output, off))  # Attempts can share a run.

    def _start(
        self, base: Snapshot, head: Snapshot, on_output: OnOutput | None = None, off: tuple[str, ...] = ()
    ) -> asyncio.Task[CheckRun]:
        """`off` names the plugins that the run does without."""
        key = self._key(base, head) + " ".join(off).encode()
        if not (task := self._runs.get(key)) or (task.done() and not _still_holds(task, head == base)):
            task = self._runs[key] = asyncio.create_task(self._run_clean(base, head, on_output, off))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Waiters report it.
        return task

    async def _run_clean(
        self, base: Snapshot, head: Snapshot, on_output: OnOutput | None, off: tuple[str, ...]
    ) -> CheckRun:
        removal = AsyncExitStack()
        try:
            clean = await self._clean_workarea(removal.enter_context(self._scratch_folder()), base, head)
            removal.push_async_callback(clean.close)
            if on_output:  # Somebody is watching, and may want its ports.
                clean.on_open = self._workarea.on_open
            sandbox = await clean.sandbox()
            if clean.provisioner and not clean.any_setup_failure:
                for text in await clean.provisioner.stale_parts(clean, sandbox):
                    self._warn(text)
            plugins = await installed_plugins(sandbox) if clean.provisioner else frozenset()
            if found := plugins.intersection(off):
                await switch_off(sandbox, found)
            run = await run_check(clean, self.command, self.settings.check_timeout, on_output)
            run = replace(run, image_id=sandbox.image_id, plugins=plugins)
        finally:
            self._removals.spawn(removal.aclose())
        report = replace(run.report, failures=tuple(map(self._mask, run.report.failures)))
        setup_error = run.setup_error and self._mask(run.setup_error)
        return replace(run, output=self._mask(run.output), report=report, setup_error=setup_error)

    async def _clean_workarea(self, folder: Path, base: Snapshot, head: Snapshot) -> Workarea:
        clean = await clean_workarea(self._workarea, folder, base, head, without_file_changes(self._emit))
        environment = clean.current
        if clean.after_own_setup:
            self._warn(
                f"The setup of {environment.tag} can reach the network, so it runs without the patch. If the "
                "tests use what it builds, build that again in the test command. For new dependencies, "
                "add --setup."
            )
        return clean

    def _warn(self, text: str) -> None:
        """Warns once in a turn, however many runs it holds for."""
        if text not in self._warned:
            self._warned.add(text)
            self._emit(Notice(text, "warning"))

    def _key(self, base: Snapshot, head: Snapshot) -> bytes:
        delta = dict(sorted(delta_between(base, head).items()))
        return hashlib.sha256(encode(base) + encode(delta) + self._workarea.current.tag.encode()).digest()


def _still_holds(task: asyncio.Task[CheckRun], is_base: bool) -> bool:
    return not task.cancelled() and not task.exception() and (is_base or task.result().passed)
