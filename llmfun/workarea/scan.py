"""The host's side of a scan: it decides which of the workarea's new paths count, and what may enter head."""

import os
from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import partial

from llmfun.aio import in_stoppable_thread
from llmfun.cancellation import stop_if_cancelled
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.collect import room_in_store
from llmfun.changes.snapshot import TreeEntry
from llmfun.changes.state import ChangeState
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import UsageError
from llmfun.project.paths import flaw, folders_of, link_escapes
from llmfun.sandbox.base import Sandbox
from llmfun.workarea.ignored import TOOL_FOLDERS, IgnoredFiles
from llmfun.workarea.receiver import FileReceiver
from llmfun.workarea.wire import ProtocolViolation, opened, read_records
from llmfun_worker.protocol import (
    IGNORED,
    IGNORED_PATHS,
    MAX_IGNORED_PATHS,
    NO_LONGER_LEFT_OUT,
    QUESTION,
    REFUSED,
    WANTED,
    Occasion,
    TreeScanRequest,
)

MAX_LEFT_OUT = 1000
_MAX_ASKED = 1024
_MAX_PATH = 4096
_MAX_IGNORED_BYTES = 32 * MEGABYTE


@dataclass
class ScanResult:
    delta: dict[str, TreeEntry | None] = field(default_factory=dict)
    left_out: dict[str, str | None] = field(default_factory=dict)  # None takes a path off the list.
    git_stamp: str = ""  # It changes when the workarea's HEAD moves.


class Scan:
    def __init__(self, changes: ChangeSet, ignored: IgnoredFiles, listed: Container[str]) -> None:
        """`listed` holds the paths that are on the list of those left out."""
        self._changes, self._max_files = changes, changes.config.workarea_config.max_files
        self._ignored, self._listed = ignored, listed
        self._ignored_paths: list[str] | None = None  # None if they are those of the last scan.
        self._ignored_bytes = 0
        self._left_out: dict[str, str] = {}
        self._withdrawn: set[str] = set()
        self._accepted = 0
        self._changed_folders: set[str] | None = None

    async def run(self, sandbox: Sandbox, occasion: Occasion, *, rejudge: bool) -> ScanResult | None:
        """Returns what changed, or None if the worker was replaced. `rejudge` rechecks ignored paths."""
        with FileReceiver(self._changes) as receiver:
            room = room_in_store(self._changes.blobs, self._changes.config)
            receiver.max_bytes = min(receiver.max_bytes, room)
            request = TreeScanRequest(
                rejudge=rejudge,
                occasion=occasion,
                tool_folders=TOOL_FOLDERS,
                max_file_bytes=receiver.max_file_bytes,
                max_bytes=receiver.max_bytes,
            )
            async with opened(sandbox, request) as channel:
                async for record in read_records(channel):
                    if record.kind == QUESTION:
                        await channel.send(await in_stoppable_thread(partial(self._answer, record.data)))
                    elif record.kind == IGNORED_PATHS:
                        self._take_ignored(record.data)
                    elif record.kind == NO_LONGER_LEFT_OUT:
                        self._withdrawn.update([record.path] if record.path in self._listed else [])
                    else:
                        receiver.take(record)
                receiver.end()
                if not (reply := await channel.reply()).adopted:
                    return None
            has_news = receiver or self._left_out or self._withdrawn or self._ignored_paths is not None
            if has_news or (self._ignored and (rejudge or occasion == "last")):
                found = await in_stoppable_thread(partial(self._keep, receiver))
                return replace(found, git_stamp=reply.git_stamp)
            return ScanResult(git_stamp=reply.git_stamp)

    def _take_ignored(self, data: bytes) -> None:
        self._ignored_paths = self._ignored_paths or []
        self._ignored_bytes += len(data)
        if self._ignored_bytes <= _MAX_IGNORED_BYTES:
            self._ignored_paths += [path[:_MAX_PATH] for path in os.fsdecode(data).split("\0") if path]
        elif self._ignored_paths[-1:] != ["./"]:
            self._ignored_paths.append("./")
        if len(self._ignored_paths) > MAX_IGNORED_PATHS:
            raise ProtocolViolation("too many ignored paths")

    def _answer(self, question: bytes) -> bytes:
        paths = os.fsdecode(question).split("\0")
        if len(paths) > _MAX_ASKED:
            raise ProtocolViolation("too many questions at once")
        with self._changes.state() as state:
            return bytes(self._judge(path, state) for path in paths)

    def _judge(self, path: str, state: ChangeState) -> int:
        if problem := flaw(path.removesuffix("/")):
            return self._leave_out(path, problem)
        if (answer := self._objection(path, state)) is not None:
            return answer
        if len(state.head) + self._accepted >= self._max_files and path not in state.base:
            return self._leave_out(path, "the workarea has more files than workareaConfig.maxFiles")
        self._accepted += not path.endswith("/")
        return WANTED

    def _objection(self, path: str, state: ChangeState) -> int | None:
        """Returns the answer for a path that the ignore rules keep out, or None if they do not."""
        stop_if_cancelled()
        try:
            if not self._changes.ignores(state, path):
                return None
        except UsageError:  # Raising would lose the step's other edits too.
            return self._leave_out(path, "the ignore files are past their limits")
        if self._changed_folders is None:
            self._changed_folders = {f"{folder}/" for folder in folders_of(state.changed)}
        return None if path in self._changed_folders else IGNORED

    def _leave_out(self, path: str, reason: str) -> int:
        if len(self._left_out) < MAX_LEFT_OUT:
            self._left_out[path[:_MAX_PATH]] = reason
        return REFUSED

    def _keep(self, receiver: FileReceiver) -> ScanResult:
        """Stores what arrived. It rechecks each path, as a worker can send files that were never approved."""
        with self._changes.state() as state:
            for path in receiver.paths:
                if self._objection(path, state) is not None:
                    receiver.drop(path)
            delta: dict[str, TreeEntry | None] = dict.fromkeys(receiver.removed)
            delta |= receiver.store(self._changes.blobs)
            for path, target in receiver.links.items():
                is_known = delta[path] in (state.base.get(path), state.head.get(path))
                if link_escapes(path, target) and not is_known:
                    del delta[path]
                    self._leave_out(path, "it is a link that leads outside the project")
            ignored = self._ignored.news(state, self._ignored_paths, delta)
        for path, reason in receiver.left_out.items():
            self._leave_out(path, reason)
        return ScanResult(delta, {**dict.fromkeys(self._withdrawn), **ignored, **self._left_out})
