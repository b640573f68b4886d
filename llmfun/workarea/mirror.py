"""Keeps one image's workarea and head in step: checkpoints one way, and pushes the other."""

import asyncio
import hashlib
import secrets
from collections.abc import Iterator

from llmfun.environments.sandbox import Sandbox
from llmfun.errors import WorkerLost
from llmfun.events import Emit, Notice
from llmfun.workarea.arrivals import Limits
from llmfun.workarea.changes import Changes
from llmfun.workarea.paths import listed
from llmfun.workarea.scan import MAX_LEFT_OUT, Adoption, Findings, Scan
from llmfun.workarea.snapshot import Delta, Edit, Entry, update
from llmfun.workarea.state import Match, State, Step
from llmfun.workarea.wire import Reply, delta_records, file_records, upload

_NOT_STORED = Entry("f", bytes(32))


class _Status(Reply):
    token: str
    empty: bool


class Mirror:
    """The workarea holds head as of `_version`, with `_overlay` on top. One call at a time.

    A call that fails or is cancelled leaves it detached, and the next one finds out what the workarea holds.
    """

    def __init__(self, changes: Changes, sandbox: Sandbox, image: str, emit: Emit) -> None:
        self.sandbox = sandbox
        self._changes, self._image, self._emit = changes, image, emit
        self._history, self._ledger = changes.history, changes.history.ledger
        self._limits = Limits.of(changes.config.workarea_config)
        self._generation: int | None = None
        self._state = State()
        self._version = 0
        self._overlay: dict[str, Entry | None] = {}
        self._owner = hashlib.sha256(bytes(changes.state_dir)).hexdigest()[:8]
        self._token = ""
        self._was_used = False
        self._judged_by = (0, 0)

    @property
    def is_attached(self) -> bool:
        return self._generation == self.sandbox.generation

    @property
    def is_at_head(self) -> bool:
        state = self._ledger.peek()
        return (
            self.is_attached and state is self._state and state.version == self._version and not self._overlay
        )

    async def checkpoint(self) -> None:
        if self.is_attached and (self._ledger.peek() or await asyncio.to_thread(self._reload)) is self._state:
            generation, self._generation = self._generation, None
            if (findings := await self._scan()) is not None:
                await self._take(findings)
                self._generation = generation
                return
        await self._attach()

    async def push(self, *, base: bool = False) -> None:
        """Brings the workarea to head, or to base. Call it right after a checkpoint."""
        generation, self._generation = self._generation, None
        delta = await asyncio.to_thread(self._plan, base)
        if delta or not self._token:
            self._token = self._owner + secrets.token_hex(8)
            records = delta_records(delta, self._changes.contents)
            if not (
                await upload(self.sandbox, "tree_write", {"token": self._token}, records, Adoption)
            ).adopted:
                raise WorkerLost("The worker was replaced while its workarea was being filled.")
        await asyncio.to_thread(self._record_match)
        self._generation, self._was_used = generation, True

    async def _attach(self) -> None:
        """Edits that no checkpoint saw are kept if the workarea proves that it is the one last matched."""
        self._generation = None
        status = await self.sandbox.call("tree_status", {}, _Status)
        generation = self.sandbox.generation
        believed = await asyncio.to_thread(self._recall, status)
        await upload(self.sandbox, "tree_adopt", {}, self._manifest(believed), Reply)
        if not status.empty:
            if (findings := await self._scan()) is None:
                raise WorkerLost("The worker was replaced while its workarea was being checked.")
            if self._token:
                await self._take(findings)
            elif status.token.startswith(self._owner) and self._image not in self._state.tracked:
                await asyncio.to_thread(self._salvage, findings)
            else:
                self._overlay.update(findings.delta)
        self._generation = generation

    def _salvage(self, findings: Findings) -> None:
        """The log has lost checkpoints that the workarea holds, and with them the ancestor to merge by."""
        if changed := sorted(self._merge(findings).head):
            with self._ledger.writing():
                self._ledger.record(Step(conflicts=dict.fromkeys(changed, "")))
            self._emit(
                Notice(
                    f"The record of changes was damaged, so {listed(changed)} came back from the workarea. "
                    "That may undo later edits of yours: check `llmfun diff`, then `llmfun apply --markers`.",
                    "warning",
                )
            )

    def _reload(self) -> State:
        with self._ledger.reading() as state:
            return state

    def _recall(self, status: _Status) -> dict[str, Entry]:
        """What the workarea should hold."""
        self._changes.contents.refresh()
        with self._ledger.writing() as state:
            match = state.matches.get(self._image)
            known = match if match and match.token == status.token and not status.empty else None
            self._state = state
            self._token, self._version = known or ("", state.version)
            self._overlay = dict.fromkeys(state.head) if status.empty else {}
            if state.left_out:
                self._ledger.record(Step(left_out=dict.fromkeys(state.left_out)))
            if status.empty:
                return {}
            believed = dict(state.head)
            update(believed, self._differences(state))
            return believed

    def _manifest(self, believed: dict[str, Entry]) -> Iterator[bytes]:
        """A file whose contents the store has lost is misnamed, so that the worker sends it again."""
        contents, changed = self._changes.contents, self._state.changed
        for path, entry in believed.items():
            stored = entry.digest in contents and (path not in changed or contents.is_intact(entry.digest))
            kind, digest = entry if stored else _NOT_STORED
            yield from file_records(kind, path, digest=digest)

    async def _scan(self) -> Findings | None:
        judged_by, self._judged_by = self._judged_by, (self._state.base_version, len(self._state.private))
        return await Scan(self._changes, self._limits).run(self.sandbox, rejudge=judged_by != self._judged_by)

    async def _take(self, findings: Findings) -> None:
        known = self._state.left_out
        findings.left_out = {
            path: reason
            for path, reason in findings.left_out.items()
            if known.get(path) != reason and (not reason or len(known) < MAX_LEFT_OUT)
        }
        if not (findings.delta or findings.left_out):
            return
        step = await asyncio.to_thread(self._merge, findings)
        if news := [f"{path} ({reason})" for path, reason in findings.left_out.items() if reason]:
            self._emit(Notice(f"Left out of the changes: {listed(news, 4)}.", "warning"))
        if conflicts := step.new_conflicts:
            self._emit(conflict_notice(conflicts))

    def _merge(self, findings: Findings) -> Step:
        with self._ledger.writing() as state:
            held = self._differences(state)
            edits = {p: Edit(held.get(p, state.head.get(p)), new) for p, new in findings.delta.items()}
            edits = {path: edit for path, edit in edits.items() if edit.old != edit.new}
            step = self._history.checkpoint_step(state, edits, leftover=not self._was_used)
            held = {path: state.head.get(path) for path in step.head} | held | findings.delta
            overlay = {p: entry for p, entry in held.items() if entry != step.head.get(p, state.head.get(p))}
            version = state.version + bool(step.head)
            step.matches = {self._image: Match(self._token, version) if self._token and not overlay else None}
            step.left_out = dict.fromkeys(state.left_out.keys() & findings.delta.keys()) | findings.left_out
            self._ledger.record(step)
            self._version, self._overlay = version, overlay
            return step

    def _plan(self, base: bool) -> Delta:
        """What to write. From here on the mirror describes the workarea as it will be afterwards."""
        with self._ledger.writing() as state:
            overlay = {path: state.base.get(path) for path in state.changed} if base else {}
            held, head = self._differences(state), state.head
            delta = {path: head.get(path) for path in held}
            delta.update(overlay)
            for path in [path for path, entry in delta.items() if held.get(path, head.get(path)) == entry]:
                del delta[path]
            self._version, self._overlay = state.version, overlay
            if self._image not in state.tracked:
                self._ledger.record(Step(tracked={self._image: True}))
            return delta

    def _record_match(self) -> None:
        match = None if self._overlay else Match(self._token, self._version)
        with self._ledger.writing() as state:
            if state.matches.get(self._image) != match:
                self._ledger.record(Step(matches={self._image: match}))

    def _differences(self, state: State) -> dict[str, Entry | None]:
        """What the workarea holds, at every path where that may not be what head holds."""
        earlier = state.at(self._version)
        return earlier | self._overlay if earlier else self._overlay


def conflict_notice(paths: tuple[str, ...]) -> Notice:
    return Notice(
        f"Edits to {listed(paths)} conflict. Both versions are kept. `llmfun apply` waits until the agent "
        "resolves that, or you run `llmfun discard PATH` or `llmfun apply --markers`.",
        "warning",
    )
