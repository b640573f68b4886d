"""Keeps one image's workarea and head in step. A checkpoint brings edits out, and a push sends head in."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import chain

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.left_out import IGNORED_DELETION, with_reasons
from llmfun.changes.snapshot import Delta, Snapshot, TreeEntry, delta_between
from llmfun.changes.state import ChangeState, LogRecord
from llmfun.changes.sync_state import SyncState
from llmfun.errors import WorkerLost
from llmfun.events import Emit, Notice
from llmfun.project.paths import listed
from llmfun.sandbox.base import Sandbox
from llmfun.workarea.commits import CommitSync
from llmfun.workarea.git.side_effects import ignored_deletions, without_lost_modes
from llmfun.workarea.ignored import IgnoredFiles
from llmfun.workarea.pristine_copy import Inheritance
from llmfun.workarea.scan import MAX_LEFT_OUT, Scan, ScanResult
from llmfun.workarea.times import times_in_new_copy, times_in_used_copy
from llmfun.workarea.wire import delta_records, file_records, upload
from llmfun_worker.protocol import (
    Occasion,
    TreeAdoptRequest,
    TreeInheritRequest,
    TreeStatus,
    TreeStatusRequest,
    TreeWriteRequest,
)

_NOT_STORED = TreeEntry("f", bytes(32))
_MAX_LISTED_DELETIONS = 100  # The list must keep room for rejected paths.


class WorkareaSync:
    """Moves files between head and one copy. Calls must not overlap.

    It is *attached* while it and the running worker agree on what the workarea holds, so that a scan
    need report only what differs. A call that fails, is cancelled or loses its worker leaves it detached,
    and the next checkpoint attaches again.

    Each push leaves a random *token* in the workarea and in the change log. If the two agree on attaching,
    whatever differs is the agent's work, not yet checkpointed. If not, the workarea is of unknown origin:
    what differs never enters head, and the next push overwrites it.
    """

    def __init__(self, changes: ChangeSet, sandbox: Sandbox, emit: Emit, found_in: dict[str, str]) -> None:
        """`found_in` is shared by an agent's copies. It gives the key of the one that has a left-out path."""
        self.sandbox, self._found_in, self._ignored = sandbox, found_in, IgnoredFiles(changes)
        self._changes, self._emit = changes, emit
        self._commits = CommitSync(changes, sandbox, emit)
        self._key = sandbox.environment.workarea_key
        self._attached_to: int | None = None  # The worker's generation.
        self._state = ChangeState()  # A log that starts over has a new one, and its versions differ.
        self._held = SyncState()
        self._token_prefix = hashlib.sha256(bytes(changes.state_dir)).hexdigest()[:8]
        self._has_pushed = False  # Edits found before the first push come from an earlier run.
        self._is_unused = False  # Nothing can have been built in the copy.
        self.was_lost = False  # The copy was found empty after a push. Its owner resets this.
        self._rules_version = (0, 0)  # The ignore rules' version at the last scan.

    @property
    def is_attached(self) -> bool:
        return self._attached_to == self.sandbox.generation

    @property
    def is_at_head(self) -> bool:
        """True if the copy holds head. It costs one `stat`, since every tool call asks."""
        return self.is_attached and self._changes.peek() is self._state and self._held.is_head(self._state)

    async def inherit(self, inheritance: Inheritance) -> bool:
        """Attaches to a new copy that lies over a pristine one. Returns False if its worker was replaced."""
        generation, files = self.sandbox.generation, inheritance.files
        records = (file_records(kind, path, digest=digest) for path, (kind, digest) in files.items())
        if not (await upload(self.sandbox, TreeInheritRequest(), chain.from_iterable(records))).adopted:
            return False
        await asyncio.to_thread(self._hold, inheritance)
        self._attached_to, self._is_unused = generation, True
        return True

    async def checkpoint(self, occasion: Occasion = "step") -> None:
        with self._changes.blobs.pinned():  # What a scan stores is in no log until it is merged.
            await self._checkpoint(occasion)

    async def push(self) -> None:
        """Writes head into the copy. It overwrites, so call it right after a checkpoint."""
        generation = self._detach()
        delta = await asyncio.to_thread(self._begin_push)
        if delta or not self._held.token:
            await self._write(delta)
        await asyncio.to_thread(self._changes.record_match, self._key, self._held.match)
        self._attached_to, self._has_pushed = generation, True
        await self._commits.drop_unwanted()

    @asynccontextmanager
    async def unrecorded(self, spare: Callable[[Delta], None]) -> AsyncIterator[None]:
        """Keeps what is written during the block out of head. Call it right after a push.

        Afterwards the copy holds head again, and those new files that `spare` has made private. Until then it
        is of unknown origin, so that a run that is killed does not pass those writes off as the agent's.
        """
        self._detach()
        await asyncio.to_thread(self._changes.record_match, self._key, None)
        try:
            yield
        finally:
            if not (task := asyncio.current_task()) or not task.cancelling():
                if found := await self._scan("setup"):
                    await asyncio.to_thread(spare, found.delta)
                await self._attach()
                await self.push()

    async def _checkpoint(self, occasion: Occasion) -> None:
        if self.is_attached and await self._changes.look(lambda state: state) is self._state:
            generation = self._detach()
            if (found := await self._scan(occasion)) is not None:
                await self._take(found)
                self._attached_to = generation
                return
        await self._attach()

    def _detach(self) -> int | None:
        generation, self._attached_to = self._attached_to, None
        return generation

    async def _attach(self) -> None:
        """Tells the worker which files to expect, and then handles any differences that it finds."""
        self._detach()
        status = await self.sandbox.call(TreeStatusRequest())
        generation = self.sandbox.generation
        self._is_unused = status.empty
        self.was_lost |= status.empty and self._has_pushed and not status.token
        expected = await asyncio.to_thread(self._recall, status)
        await upload(self.sandbox, TreeAdoptRequest(), self._manifest(expected))
        if not status.empty:
            await self._reconcile(status.token)
        self._attached_to = generation

    def _recall(self, status: TreeStatus) -> Snapshot:
        """Looks the copy up in the change log, and returns the files that it should hold."""
        self._changes.blobs.refresh()
        elsewhere = [path for path, key in self._found_in.items() if key != self._key]
        self._changes.forget_left_out(but=elsewhere)  # The scan that follows lists them afresh.
        self._ignored = IgnoredFiles(self._changes)
        with self._changes.state() as state:
            self._state, match = state, state.matches.get(self._key)
            if status.empty:
                self._held = SyncState.of_nothing(state)
            elif match and match.token == status.token:
                self._held = SyncState(match.version, token=match.token)
            else:
                self._held = SyncState.of_head(state)
            return {} if status.empty else self._held.files(state)

    def _hold(self, inheritance: Inheritance) -> None:
        self._changes.blobs.refresh()
        with self._changes.state() as state:
            differing = delta_between(state.head, inheritance.files)
            self._state = state
            self._held = SyncState(
                state.version, differing | dict.fromkeys(inheritance.misdated, _NOT_STORED)
            )

    def _manifest(self, expected: Snapshot) -> Iterator[bytes]:
        """Lists the expected files. A lost blob's file gets a wrong hash, so the worker sends it again."""
        blobs, changed = self._changes.blobs, self._state.changed
        for path, entry in expected.items():
            stored = entry.digest in blobs and (path not in changed or blobs.is_intact(entry.digest))
            kind, digest = entry if stored else _NOT_STORED
            yield from file_records(kind, path, digest=digest)

    async def _reconcile(self, found_token: str) -> None:
        if (found := await self._scan()) is None:
            raise WorkerLost("The worker was replaced while its workarea was being checked.")
        if self._held.token:
            await self._take(found)
        elif found_token.startswith(self._token_prefix) and self._key not in self._state.on_record:
            await asyncio.to_thread(self._salvage, found)
        else:
            # The push must also restore a file that a rejected one has replaced.
            replaced = {path: _NOT_STORED for path in found.left_out if path in self._state.head}
            self._held = self._held.plus({**found.delta, **replaced})
            staying = {path: reason for path, reason in found.left_out.items() if path not in replaced}
            await self._take(ScanResult(left_out=staying, git_stamp=found.git_stamp))

    def _salvage(self, found: ScanResult) -> None:
        """Recovers edits from a copy whose checkpoints the log lost. With no ancestor, all are conflicts."""
        if changed := sorted(self._merge(found).head):
            self._changes.record_conflicts(changed)
            self._emit(_salvage_notice(changed))

    async def _scan(self, occasion: Occasion = "step") -> ScanResult | None:
        """Scans the copy. The worker skips the paths that it was told to ignore, until the rules change."""
        before, self._rules_version = self._rules_version, self._state.rules_version
        scan = Scan(self._changes, self._ignored, self._state.left_out)
        return await scan.run(self.sandbox, occasion, rejudge=before != self._rules_version)

    async def _take(self, found: ScanResult) -> None:
        await self._take_files(found)
        await self._commits.take(found.git_stamp, leftover=not self._has_pushed)

    async def _take_files(self, found: ScanResult) -> None:
        found.left_out = _news(found.left_out, self._state.left_out)
        if None in found.delta.values():
            kept = await asyncio.to_thread(ignored_deletions, self._changes, found.delta)
            found.delta |= kept
            found.left_out |= dict.fromkeys(sorted(kept)[:_MAX_LISTED_DELETIONS], IGNORED_DELETION)
        if not (found.delta or found.left_out):
            return
        record = await asyncio.to_thread(self._merge, found)
        if left_out := {path: reason for path, reason in found.left_out.items() if reason}:
            self._found_in.update(dict.fromkeys(left_out, self._key))
            self._emit(Notice(f"Left out of the changes: {listed(with_reasons(left_out), 4)}.", "warning"))
        if conflicts := record.new_conflicts:
            self._emit(conflict_notice(conflicts))

    def _merge(self, found: ScanResult) -> LogRecord:
        delta = without_lost_modes(self._changes, found.delta)
        record, self._held = self._changes.record_checkpoint(
            self._key, self._held, delta, found.left_out, leftover=not self._has_pushed
        )
        return record

    def _begin_push(self) -> Delta:
        """Returns what to write. From here on, `_held` describes the workarea as it will be afterwards."""
        self._changes.record_first_push(self._key)
        with self._changes.state() as state:
            before, self._held = self._held, replace(SyncState.of_head(state), token=self._held.token)
            return before.delta_to(self._held, state)

    async def _write(self, delta: Delta) -> None:
        self._held = replace(self._held, token=self._token_prefix + secrets.token_hex(8))
        choose_times = times_in_new_copy if self._is_unused else times_in_used_copy
        times, self._is_unused = await asyncio.to_thread(choose_times, self._changes.listing, delta), False
        records = delta_records(delta, self._changes.blobs, times)
        reply = await upload(self.sandbox, TreeWriteRequest(token=self._held.token), records)
        if not reply.adopted:
            raise WorkerLost("The worker was replaced while its workarea was being filled.")


def _news(left_out: dict[str, str | None], known: dict[str, str]) -> dict[str, str | None]:
    """Returns the updates to the list of left-out paths. Once the list is full, only removals count."""
    has_room = len(known) < MAX_LEFT_OUT
    return {
        path: reason
        for path, reason in left_out.items()
        if reason != known.get(path) and (has_room or not reason)
    }


def _salvage_notice(paths: list[str]) -> Notice:
    return Notice(
        f"The record of changes was damaged, so {listed(paths)} came back from the workarea. "
        "That may undo later edits of yours: check `llmfun diff`, then `llmfun apply --markers`.",
        "warning",
    )


def conflict_notice(paths: tuple[str, ...]) -> Notice:
    return Notice(
        f"Edits to {listed(paths)} conflict. Both versions are kept. `llmfun apply` waits until the agent "
        "resolves that, or you run `llmfun discard PATH` or `llmfun apply --markers`.",
        "warning",
    )
