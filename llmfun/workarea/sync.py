"""Keeps one image's workarea and head in step. A checkpoint brings edits out, and a push sends head in."""

import asyncio
import hashlib
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.log import ChangeState, LogRecord, Match
from llmfun.changes.snapshot import Delta, Edit, Edits, Snapshot, TreeEntry, update
from llmfun.errors import WorkerLost
from llmfun.events import Emit, Notice
from llmfun.project.paths import listed
from llmfun.sandbox.base import Sandbox
from llmfun.workarea.scan import MAX_LEFT_OUT, Adoption, Scan, ScanResult, SizeLimits
from llmfun.workarea.wire import Reply, delta_records, file_records, upload

_NOT_STORED = TreeEntry("f", bytes(32))


@dataclass(frozen=True)
class SyncState:
    """Head as it was at `version`, with `overlay` on top.

    The version falls behind when head moves without the workarea: by a flow-in, an undo or another image.
    There is an overlay when the workarea never equalled any version: it is empty, or a checkpoint had to
    merge. A push ends both.
    """

    version: int = 0
    overlay: Delta = field(default_factory=dict)

    @classmethod
    def of_nothing(cls, state: ChangeState) -> "SyncState":
        return cls(state.version, dict.fromkeys(state.head))

    @classmethod
    def of_head(cls, state: ChangeState) -> "SyncState":
        return cls(state.version)

    @classmethod
    def of_base(cls, state: ChangeState) -> "SyncState":
        return cls(state.version, {path: state.base.get(path) for path in state.changed})

    def is_head(self, state: ChangeState) -> bool:
        return self.version == state.version and not self.overlay

    def files(self, state: ChangeState) -> Snapshot:
        files = dict(state.head)
        update(files, self._from_head(state))
        return files

    def plus(self, found: Delta) -> "SyncState":
        return SyncState(self.version, {**self.overlay, **found})

    def edits(self, state: ChangeState, found: Delta) -> Edits:
        """What a scan found, as edits to what was held. That is the ancestor when they merge into head."""
        held = self._from_head(state)
        edits = {path: Edit(held.get(path, state.head.get(path)), new) for path, new in found.items()}
        return {path: edit for path, edit in edits.items() if edit.old != edit.new}

    def after_move(self, state: ChangeState, move: Delta) -> "SyncState":
        """The same files, told from the head that `move` is about to make."""
        held = {**{path: state.head.get(path) for path in move}, **self._from_head(state)}
        overlay = {
            path: entry for path, entry in held.items() if entry != move.get(path, state.head.get(path))
        }
        return SyncState(state.version + 1 if move else state.version, overlay)

    def delta_to(self, target: "SyncState", state: ChangeState) -> Delta:
        """What must be written for the workarea to hold `target`."""
        held, wanted, head = self._from_head(state), target._from_head(state), state.head
        return {
            path: entry
            for path in chain(held, wanted)
            if (entry := wanted.get(path, head.get(path))) != held.get(path, head.get(path))
        }

    def _from_head(self, state: ChangeState) -> Delta:
        """What is held, at every path where that may not be what head has now."""
        earlier = state.back_to(self.version)
        return {**earlier, **self.overlay} if earlier else self.overlay


class _Status(Reply):
    token: str
    empty: bool


class WorkareaSync:
    """Takes one call at a time.

    The mirror is *attached* while it and the running worker agree on what the workarea holds, so that a scan
    need report only what differs. A call that fails, is cancelled or loses its worker leaves it detached,
    and the next checkpoint attaches again.

    Each push leaves a random *token* in the workarea and in the ledger. If the two agree on attaching,
    whatever differs is the agent's work, not yet checkpointed. If not, the workarea is of unknown origin:
    what differs never enters head, and the next push overwrites it.
    """

    def __init__(self, changes: ChangeSet, sandbox: Sandbox, emit: Emit) -> None:
        self.sandbox = sandbox
        self._changes, self._ledger, self._emit = changes, changes.timeline.ledger, emit
        self._image = sandbox.environment.workarea_key
        self._limits = SizeLimits.of(changes.config.workarea_config)
        self._attached_to: int | None = None  # The worker's generation.
        self._state = (
            ChangeState()
        )  # A ledger that starts over makes a new one, whose versions mean other things.
        self._holding = SyncState()
        self._token = ""  # Empty for a workarea of unknown origin.
        self._token_prefix = hashlib.sha256(bytes(changes.state_dir)).hexdigest()[:8]
        self._has_pushed = False  # Until it has, any edits are an earlier run's.
        self._rules_version = (0, 0)  # That of the ignore rules at the last scan.

    @property
    def is_attached(self) -> bool:
        return self._attached_to == self.sandbox.generation

    @property
    def is_at_head(self) -> bool:
        """It costs one `stat`, as every tool call asks."""
        return self.is_attached and self._ledger.peek() is self._state and self._holding.is_head(self._state)

    async def checkpoint(self) -> None:
        if self.is_attached and await self._current_state() is self._state:
            generation = self._detach()
            if (findings := await self._scan()) is not None:
                await self._take(findings)
                self._attached_to = generation
                return
        await self._attach()

    async def push(self, target: Callable[[ChangeState], SyncState] = SyncState.of_head) -> None:
        """Call it right after a checkpoint, since it overwrites."""
        generation = self._detach()
        delta = await asyncio.to_thread(self._begin_push, target)
        if delta or not self._token:
            await self._write(delta)
        await asyncio.to_thread(self._record_match)
        self._attached_to, self._has_pushed = generation, True

    def _detach(self) -> int | None:
        generation, self._attached_to = self._attached_to, None
        return generation

    async def _current_state(self) -> ChangeState:
        def reload() -> ChangeState:
            with self._ledger.reading() as state:
                return state

        return self._ledger.peek() or await asyncio.to_thread(reload)

    async def _attach(self) -> None:
        """Tells the worker what the workarea should hold, and deals with whatever it holds besides."""
        self._detach()
        status = await self.sandbox.call("tree_status", {}, _Status)
        generation = self.sandbox.generation
        expected = await asyncio.to_thread(self._recall, status)
        await upload(self.sandbox, "tree_adopt", {}, self._manifest(expected), Reply)
        if not status.empty:
            await self._reconcile(status.token)
        self._attached_to = generation

    def _recall(self, status: _Status) -> Snapshot:
        """Looks the workarea up in the ledger, and returns the files that it should hold."""
        self._changes.contents.refresh()
        with self._ledger.writing() as state:
            self._state, match = state, state.matches.get(self._image)
            if status.empty:
                self._token, self._holding = "", SyncState.of_nothing(state)
            elif match and match.token == status.token:
                self._token, self._holding = match.token, SyncState(match.version)
            else:
                self._token, self._holding = "", SyncState.of_head(state)
            if state.left_out:  # The scan that follows lists them afresh.
                self._ledger.record(LogRecord(left_out=dict.fromkeys(state.left_out)))
            return {} if status.empty else self._holding.files(state)

    def _manifest(self, expected: Snapshot) -> Iterator[bytes]:
        """A file whose contents the store has lost gets a wrong hash, so that the worker sends it again."""
        contents, changed = self._changes.contents, self._state.changed
        for path, entry in expected.items():
            stored = entry.digest in contents and (path not in changed or contents.is_intact(entry.digest))
            kind, digest = entry if stored else _NOT_STORED
            yield from file_records(kind, path, digest=digest)

    async def _reconcile(self, found_token: str) -> None:
        if (findings := await self._scan()) is None:
            raise WorkerLost("The worker was replaced while its workarea was being checked.")
        if self._token:
            await self._take(findings)
        elif found_token.startswith(self._token_prefix) and self._image not in self._state.on_record:
            await asyncio.to_thread(self._salvage, findings)
        else:
            self._holding = self._holding.plus(findings.delta)

    def _salvage(self, findings: ScanResult) -> None:
        """The workarea is ours, but the ledger has lost its checkpoints, and so the ancestor to merge by."""
        if changed := sorted(self._merge(findings).head):
            with self._ledger.writing():
                self._ledger.record(LogRecord(conflicts=dict.fromkeys(changed, "")))
            self._emit(_salvage_notice(changed))

    async def _scan(self) -> ScanResult | None:
        """The worker skips the paths that it was told to ignore, until the rules may have changed."""
        before, self._rules_version = self._rules_version, self._state.rules_version
        scan = Scan(self._changes, self._limits)
        return await scan.run(self.sandbox, rejudge=before != self._rules_version)

    async def _take(self, findings: ScanResult) -> None:
        findings.left_out = _news(findings.left_out, self._state.left_out)
        if not (findings.delta or findings.left_out):
            return
        step = await asyncio.to_thread(self._merge, findings)
        if left_out := [f"{path} ({reason})" for path, reason in findings.left_out.items() if reason]:
            self._emit(Notice(f"Left out of the changes: {listed(left_out, 4)}.", "warning"))
        if conflicts := step.new_conflicts:
            self._emit(conflict_notice(conflicts))

    def _merge(self, findings: ScanResult) -> LogRecord:
        with self._ledger.writing() as state:
            edits = self._holding.edits(state, findings.delta)
            step = self._changes.timeline.checkpoint_step(state, edits, leftover=not self._has_pushed)
            holding = self._holding.plus(findings.delta).after_move(state, step.head)
            step.matches = {self._image: self._match(holding)}
            step.left_out = dict.fromkeys(state.left_out.keys() & findings.delta.keys()) | findings.left_out
            self._ledger.record(step)
            self._holding = holding
            return step

    def _begin_push(self, target: Callable[[ChangeState], SyncState]) -> Delta:
        """What to write. From here on the mirror describes the workarea as it will be afterwards."""
        with self._ledger.writing() as state:
            held, self._holding = self._holding, target(state)
            delta = held.delta_to(self._holding, state)
            if self._image not in state.on_record:
                self._ledger.record(LogRecord(on_record={self._image: True}))
            return delta

    async def _write(self, delta: Delta) -> None:
        self._token = self._token_prefix + secrets.token_hex(8)
        records = delta_records(delta, self._changes.contents)
        reply = await upload(self.sandbox, "tree_write", {"token": self._token}, records, Adoption)
        if not reply.adopted:
            raise WorkerLost("The worker was replaced while its workarea was being filled.")

    def _record_match(self) -> None:
        match = self._match(self._holding)
        with self._ledger.writing() as state:
            if state.matches.get(self._image) != match:
                self._ledger.record(LogRecord(matches={self._image: match}))

    def _match(self, holding: SyncState) -> Match | None:
        """An overlay is not stored, so a later run could not tell it from the agent's edits."""
        return Match(self._token, holding.version) if self._token and not holding.overlay else None


def _news(left_out: dict[str, str | None], known: dict[str, str]) -> dict[str, str | None]:
    """What changes the list of left-out paths. A full list only gets shorter."""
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
