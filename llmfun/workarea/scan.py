"""The host's side of a scan: it decides which of the workarea's new paths count, and what may enter head."""

import asyncio
import os
from dataclasses import dataclass, field

from llmfun.changes.changeset import Changes
from llmfun.changes.snapshot import Entry
from llmfun.changes.state import State
from llmfun.project.ignore import IgnoreRules
from llmfun.project.paths import flaw, folders_of, link_escapes
from llmfun.sandbox.base import Sandbox
from llmfun.workarea.arrivals import Arrivals, Limits
from llmfun.workarea.wire import (
    IGNORED,
    NO_LONGER_LEFT_OUT,
    QUESTION,
    REFUSED,
    WANTED,
    Nonsense,
    Reply,
    opened,
    read_records,
)

MAX_LEFT_OUT = 1000
_MAX_ASKED = 1024
_MAX_PATH = 4096


class Adoption(Reply):
    adopted: bool


@dataclass
class Findings:
    delta: dict[str, Entry | None] = field(default_factory=dict)
    left_out: dict[str, str | None] = field(default_factory=dict)  # None takes a path off the list.


class Scan:
    def __init__(self, changes: Changes, limits: Limits) -> None:
        self._changes = changes
        self._limits = limits
        self._left_out: dict[str, str | None] = {}
        self._accepted = 0
        self._changed_folders: set[str] | None = None

    async def run(self, sandbox: Sandbox, *, rejudge: bool) -> Findings | None:
        """None if the worker has not adopted the workarea. `rejudge` has it ask again about ignored paths."""
        limits = self._limits
        arguments = {"rejudge": rejudge, "max_file_bytes": limits.file_bytes, "max_bytes": limits.total_bytes}
        with Arrivals(self._changes.project.store_dir, limits) as arrivals:
            async with opened(sandbox, "tree_scan", arguments) as channel:
                async for record in read_records(channel):
                    if record.kind == QUESTION:
                        await channel.send(await asyncio.to_thread(self._answer, record.data))
                    elif record.kind == NO_LONGER_LEFT_OUT:
                        self._leave_out(record.path, None)
                    else:
                        arrivals.take(record)
                arrivals.end()
                if not (await channel.reply(Adoption)).adopted:
                    return None
            return await asyncio.to_thread(self._keep, arrivals) if arrivals or self._left_out else Findings()

    def _answer(self, question: bytes) -> bytes:
        paths = os.fsdecode(question).split("\0")
        if len(paths) > _MAX_ASKED:
            raise Nonsense("too many questions at once")
        with self._changes.state() as state:
            rules = self._changes.timeline.rules(state)
            return bytes(self._judge(path, state, rules) for path in paths)

    def _judge(self, path: str, state: State, rules: IgnoreRules) -> int:
        if problem := flaw(path.removesuffix("/")):
            return self._leave_out(path, problem)
        if self._is_ignored(path, state, rules):
            return IGNORED
        if len(state.head) + self._accepted >= self._limits.files and path not in state.base:
            return self._leave_out(path, "the workarea has more files than workareaConfig.maxFiles")
        self._accepted += not path.endswith("/")
        return WANTED

    def _is_ignored(self, path: str, state: State, rules: IgnoreRules) -> bool:
        if path in state.head or path in state.base or not rules.ignores(path):
            return False
        if self._changed_folders is None:
            self._changed_folders = {f"{folder}/" for folder in folders_of(state.changed)}
        return path not in self._changed_folders

    def _leave_out(self, path: str, reason: str | None) -> int:
        if len(self._left_out) < MAX_LEFT_OUT:
            self._left_out[path[:_MAX_PATH]] = reason
        return REFUSED

    def _keep(self, arrivals: Arrivals) -> Findings:
        """Judges every path again, since a worker can send what it never asked about."""
        with self._changes.state() as state:
            rules = self._changes.timeline.rules(state)
            for path in arrivals.paths:
                if self._is_ignored(path, state, rules):
                    arrivals.drop(path)
            delta: dict[str, Entry | None] = dict.fromkeys(arrivals.removed)
            delta |= arrivals.store(self._changes.contents)
            for path, target in arrivals.links.items():
                if link_escapes(path, target) and delta[path] not in (
                    state.base.get(path),
                    state.head.get(path),
                ):
                    del delta[path]
                    self._leave_out(path, "it is a link that leads outside the project")
        for path, reason in arrivals.left_out.items():
            self._leave_out(path, reason)
        return Findings(delta, self._left_out)
