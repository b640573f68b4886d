"""Takes the agent's commits out of a workarea at a checkpoint. What the worker sends is only data."""

import asyncio
from collections.abc import Awaitable
from contextlib import ExitStack

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.collect import room_in_store
from llmfun.changes.commits import MAX_COMMITS, AgentCommit, CommitRecord
from llmfun.changes.series import same_but_for_crlf
from llmfun.changes.snapshot import Edit, TreeEntry
from llmfun.changes.state import ChangeState
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import ToolError, WorkerLost
from llmfun.events import Emit, Notice
from llmfun.project.paths import flaw, link_escapes
from llmfun.sandbox.base import Sandbox
from llmfun.text import printable, shorten
from llmfun.workarea.receiver import FileReceiver
from llmfun.workarea.wire import ProtocolViolation, opened, read_records
from llmfun_worker.protocol import COMMIT, FileRecord, GitCommits, GitCommitsRequest, GitRewindRequest

MAX_MESSAGE_BYTES = 64 << 10
_MAX_KEY = 64
_DEADLINE_SECONDS = 120


class CommitSync:
    """Keeps the host's record of one workarea's commits up to date. A subagent hands back only files."""

    def __init__(self, changes: ChangeSet, sandbox: Sandbox, emit: Emit) -> None:
        self._changes, self._sandbox, self._emit = changes, sandbox, emit
        self._stamp = ""  # Stands for the HEAD that was last seen.
        self._newest: str | None = None  # The key of that commit, if the agent made it.

    async def take(self, stamp: str, *, leftover: bool) -> None:
        """Records the commits if a scan's `stamp` says that HEAD has moved. A failure only warns."""
        if stamp != self._stamp and (problem := await _attempt(self._take(stamp, leftover))):
            self._warn(
                f"The agent's latest commits were not recorded: {problem}. "
                "Its changes are kept, and `llmfun apply --branch` puts them in a last commit."
            )

    async def drop_unwanted(self) -> None:
        """Takes undone and discarded commits off the end of the workarea's branch. A failure only warns.

        Otherwise an ordinary `git checkout .` or `git stash` would bring their contents back as changes.
        """
        if self._newest and (problem := await _attempt(self._rewind())):
            self._warn(f"The workarea's git log keeps commits that were undone or discarded: {problem}.")

    def _warn(self, text: str) -> None:
        self._emit(Notice(text, "warning"))

    async def _rewind(self) -> str:
        unwanted = await asyncio.to_thread(self._unwanted)
        if self._newest in unwanted:
            self._newest = None
            await self._sandbox.call(GitRewindRequest(unwanted=sorted(unwanted), max_commits=MAX_COMMITS))
        return ""

    def _unwanted(self) -> set[str]:
        with self._changes.state() as state:
            return CommitRecord.load(self._changes.state_dir).unwanted(state.undone)

    async def _take(self, stamp: str, leftover: bool) -> str:
        is_wanted = await self._changes.look(lambda state: not state.forked and any(state.position))
        if not (is_wanted or self._changes.hands_back_commits):
            return ""
        self._stamp, self._newest = stamp, None
        try:
            reply, arrived = await self._receive()
            if reply.repository and not reply.problem:
                await asyncio.to_thread(
                    self._changes.record_commits, reply.repository, reply.keys, arrived, leftover=leftover
                )
                self._newest = reply.keys[-1] if reply.keys else None
        except BaseException as error:
            if not isinstance(error, ProtocolViolation):  # Only a violation would happen again.
                self._stamp = ""
            raise
        return reply.problem

    async def _receive(self) -> tuple[GitCommits, dict[str, AgentCommit]]:
        limits = self._changes.config.workarea_config
        room = room_in_store(self._changes.blobs, self._changes.config)
        known = await asyncio.to_thread(CommitRecord.load, self._changes.state_dir)
        request = GitCommitsRequest(
            known=[commit.key for commit in known.commits],
            max_commits=MAX_COMMITS,
            max_file_bytes=limits.max_file_mb * MEGABYTE,
            max_bytes=min(limits.max_project_mb * MEGABYTE, room),
        )
        arrived: dict[str, AgentCommit] = {}
        size = count = 0
        with ExitStack() as stack:
            current: tuple[FileRecord, FileReceiver] | None = None
            async with opened(self._sandbox, request) as channel:
                async for record in read_records(channel):
                    size, count = size + len(record.data) * (record.kind != COMMIT), count + 1
                    if size > request.max_bytes or count > limits.max_files + MAX_COMMITS:
                        raise ProtocolViolation("more than workareaConfig.maxFiles or maxProjectMb allows")
                    if record.kind == COMMIT:
                        if current:
                            arrived[current[0].path] = await asyncio.to_thread(self._keep, known, *current)
                            stack.close()
                        if (
                            len(arrived) >= MAX_COMMITS
                            or len(record.path) > _MAX_KEY
                            or record.path in arrived
                        ):
                            raise ProtocolViolation("too many commits, or a malformed one")
                        current = record, stack.enter_context(FileReceiver(self._changes))
                    elif not current:
                        raise ProtocolViolation("a file outside any commit")
                    elif not flaw(record.path):  # Git can commit a name that a scan leaves out.
                        current[1].take(record)
                reply = await channel.reply()
            if current and not reply.problem:
                arrived[current[0].path] = await asyncio.to_thread(self._keep, known, *current)
        keys = reply.keys
        if len(set(keys)) != len(keys) or len(keys) > MAX_COMMITS or any(len(k) > _MAX_KEY for k in keys):
            raise ProtocolViolation("too many commits, or a malformed one")
        return reply, arrived

    def _keep(self, known: CommitRecord, header: FileRecord, files: FileReceiver) -> AgentCommit:
        """Stores a commit's files, except those that could never be among the changes."""
        files.end()
        with self._changes.state() as state:
            for path in files.paths:
                is_unsafe = path in files.links and link_escapes(path, files.links[path])
                if is_unsafe or self._changes.ignores(state, path):
                    files.drop(path)
            versions = {**dict.fromkeys(files.removed), **files.store(self._changes.blobs)}
            edits = {path: self._edit(state, path, version) for path, version in versions.items()}
            commit = AgentCommit(header.path, _message(header.data), edits, is_marker=header.more)
            return known.carried_over(commit, state.base, state.head)

    def _edit(self, state: ChangeState, path: str, version: TreeEntry | None) -> Edit:
        """Returns no change for the project's own version, such as a user's edit that was swept up."""
        old = state.base.get(path)
        is_old = version != state.head.get(path) and same_but_for_crlf(version, old, self._changes.blobs)
        return Edit(old, old if is_old else version)


async def _attempt(work: Awaitable[str]) -> str:
    """Returns the problem that the work reports or runs into, or empty text. A lost worker is raised."""
    try:
        async with asyncio.timeout(_DEADLINE_SECONDS):
            problem = await work
    except TimeoutError:
        problem = f"git did not answer in {_DEADLINE_SECONDS} seconds"
    except ToolError as error:
        if isinstance(error, WorkerLost) and not isinstance(error, ProtocolViolation):
            raise
        problem = str(error)
    return shorten(problem, 300).removesuffix(".")


def _message(data: bytes) -> str:
    """Returns a message that is safe for a terminal, where `git log` will print it."""
    text = printable(data[:MAX_MESSAGE_BYTES].decode(errors="replace")).rstrip("\n")
    cut = f"\n\n[llmfun cut this message at {MAX_MESSAGE_BYTES >> 10} KB.]" * (len(data) > MAX_MESSAGE_BYTES)
    return f"{text}{cut}\n" if text else ""
