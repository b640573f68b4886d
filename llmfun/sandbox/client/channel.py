"""The host's end of one operation: two byte streams under flow control, and then a reply."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Callable

from llmfun.errors import ToolError, WorkerLost
from llmfun.sandbox.base import ReplyT
from llmfun_worker.protocol import CREDIT, WINDOW, Kind, ProtocolError, cost, pieces


class WorkerChannel:
    def __init__(self, send: Callable[[Kind, bytes], None], reject: Callable[[str], WorkerLost]) -> None:
        self._send = send
        self._reject = reject
        self._changed = asyncio.Event()
        self._received: deque[bytes] = deque()
        self._consumed = 0
        self._their_credit = self._our_credit = WINDOW
        self._outcome: bytes | ToolError | None = None

    @property
    def is_over(self) -> bool:
        return self._outcome is not None

    async def send(self, data: bytes) -> None:
        """What is sent after the operation has replied is dropped."""
        for piece in pieces(data):
            while self._our_credit < cost(piece) and not self.is_over:
                await self._change()
            if self.is_over:
                return self._raise_any_failure()
            self._our_credit -= cost(piece)
            self._send(Kind.DATA, piece)
        return None

    async def end_input(self) -> None:
        if not self.is_over:
            self._send(Kind.END, b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._received or not self.is_over:
            if self._received:
                yield self._take()
            else:
                await self._change()
        self._raise_any_failure()

    async def reply(self, shape: type[ReplyT]) -> ReplyT:
        while not self.is_over:
            await self._change()
        self._raise_any_failure()
        assert isinstance(self._outcome, bytes)
        try:
            # pydantic's own parser refuses the escapes that stand for a file name that is not UTF-8.
            return shape.model_validate(json.loads(self._outcome))
        except (ValueError, RecursionError) as error:
            raise self._reject("it sent a malformed reply") from error

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == Kind.DATA:
            self._their_credit -= cost(payload)
            if self._their_credit < 0 or not payload:
                raise ProtocolError("data beyond its credit, or an empty data frame")
            self._received.append(payload)
        elif kind == Kind.CREDIT and len(payload) == CREDIT.size:
            self._our_credit += CREDIT.unpack(payload)[0]
            if self._our_credit > WINDOW:
                raise ProtocolError("credit for data that it never got")
        elif kind == Kind.REPLY:
            self.end(payload)
        elif kind == Kind.REFUSAL:
            self.end(ToolError(payload.decode(errors="replace")))
        else:
            raise ProtocolError(f"a misplaced frame of kind {kind}")
        self._changed.set()

    def end(self, outcome: bytes | ToolError) -> None:
        if not self.is_over:
            self._outcome = outcome
            self._changed.set()

    def _take(self) -> bytes:
        data = self._received.popleft()
        self._consumed += cost(data)
        if self._consumed >= WINDOW // 4 and not self.is_over:
            self._send(Kind.CREDIT, CREDIT.pack(self._consumed))
            self._their_credit += self._consumed
            self._consumed = 0
        return data

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _raise_any_failure(self) -> None:
        if isinstance(self._outcome, ToolError):
            raise self._outcome
