"""The sandbox that the rest of llmfun holds: it replaces a lost worker, and never repeats a call."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError
from llmfun.sandbox.base import Channel, Command, CommandResult, OnOutput
from llmfun.sandbox.client.worker import Worker
from llmfun_worker.protocol import ReplyT, WorkerRequest

StartWorker = Callable[[int], Awaitable[Worker]]

# Set for `equip` and the tasks that it starts. They serve one worker, and must never start another.
_pinned: ContextVar[tuple["ResidentSandbox", Worker] | None] = ContextVar("pinned", default=None)


async def _nothing(*_: object) -> None:
    return None


class ResidentSandbox:
    def __init__(
        self,
        environment: Environment,
        start_worker: StartWorker,
        equip: Callable[[Worker], Awaitable[None]] = _nothing,
        take_notes: Callable[[], Sequence[str]] = tuple,
        after_close: Callable[[], Awaitable[None]] = _nothing,
        image_id: str = "",
    ) -> None:
        """`start_worker` gets a generation, and `equip` the new worker before any call reaches it."""
        self.environment = environment
        self.image_id = image_id
        self._start_worker = start_worker
        self._equip = equip
        self._take_notes = take_notes
        self._after_close = after_close
        self._worker: Worker | None = None
        self._starting: asyncio.Task[Worker] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._notes: list[str] = []

    @property
    def generation(self) -> int:
        """Counts the workers. A lost one counts as replaced already, so nobody relies on what it held."""
        if self._worker is None:
            return 1
        return self._worker.generation + bool(self._worker.lost)

    async def start(self) -> Worker:
        """Returns a live worker. The start outlives a cancelled caller, so no container is stranded."""
        if (pinned := _pinned.get()) and pinned[0] is self:
            return pinned[1]
        if self._closing:
            raise SandboxError("The sandbox is closed. Open another.")
        if self._worker and not self._worker.lost:
            return self._worker
        if self._starting is None or self._starting.done():
            self._starting = asyncio.create_task(self._replace_worker())
        return await asyncio.shield(self._starting)

    # SHIM: `| str` and `*old`, here and in `open`. Without them, this returns `ReplyT`.
    async def call(self, request: WorkerRequest[ReplyT] | str, *old: Any, timeout: float = 60) -> Any:
        return await (await self.start()).call(request, *old, timeout=timeout)

    @asynccontextmanager
    async def open(self, request: WorkerRequest[ReplyT] | str, *old: Any) -> AsyncIterator[Channel[ReplyT]]:
        async with (await self.start()).open(request, *old) as channel:
            yield channel

    async def run(self, command: Command, on_output: OnOutput | None = None) -> CommandResult:
        result = await (await self.start()).run(command, on_output)
        notes, self._notes = (*self._notes, *self._take_notes()), []
        return replace(result, notes=(*result.notes, *notes)) if notes else result

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _replace_worker(self) -> Worker:
        if old := self._worker:
            await old.close()
            self._notes = [
                f"The container was replaced before this command, because {old.lost}. "
                "The workarea is the same, but background processes and /tmp are gone."
            ]
        worker = await self._start_worker(self.generation)
        _pinned.set((self, worker))
        try:
            await self._equip(worker)
        except BaseException:
            await worker.close()
            raise
        self._worker = worker
        return worker

    async def _close(self) -> None:
        if self._starting:
            # A failure to start belongs to the call that asked for the start.
            await asyncio.gather(self._starting, return_exceptions=True)
        if self._worker:
            await self._worker.close()
        await self._after_close()
