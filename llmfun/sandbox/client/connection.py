"""Multiplexes channels over the byte stream to one worker, and validates all that the worker sends."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, Generic, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema

from llmfun.errors import ToolError, WorkerLost
from llmfun_worker.protocol import (
    CONTROL,
    CREDIT,
    MAX_MESSAGE,
    WINDOW,
    Frame,
    FrameReader,
    Greeting,
    Kind,
    ProtocolError,
    ReplyT,
    WorkerReply,
    WorkerRequest,
    cost,
    encode,
    pieces,
    to_json,
)

MAX_DIAGNOSTICS = 4096


class WorkerChannel(Generic[ReplyT]):
    def __init__(self, connection: "Connection", number: int, reply_type: type[ReplyT]) -> None:
        self._connection = connection
        self._number = number
        self._reply_type: type = reply_type
        self._changed = asyncio.Event()
        self._received: deque[bytes] = deque()
        self._consumed = 0
        self._their_credit = self._our_credit = WINDOW
        self._outcome: bytes | ToolError | None = None

    @property
    def is_over(self) -> bool:
        return self._outcome is not None

    async def send(self, data: bytes) -> None:
        """Sends bytes, waiting for credit as needed. Once the operation has replied, they are dropped."""
        for piece in pieces(data):
            while self._our_credit < cost(piece) and not self.is_over:
                await self._change()
            if self.is_over:
                self._raise_any_failure()
                return
            self._our_credit -= cost(piece)
            self._send(Kind.DATA, piece)

    async def end_input(self) -> None:
        if not self.is_over:
            self._send(Kind.END)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._received or not self.is_over:
            if self._received:
                yield self._take()
            else:
                await self._change()
        self._raise_any_failure()

    async def reply(self) -> ReplyT:
        while not self.is_over:
            await self._change()
        self._raise_any_failure()
        assert isinstance(self._outcome, bytes)
        try:
            # pydantic's own parser refuses the escapes that stand for a file name that is not UTF-8.
            reply: ReplyT = _validator(self._reply_type)(json.loads(self._outcome))
        except (ValueError, RecursionError) as error:
            raise self._connection.drop("it sent a malformed reply") from error
        return reply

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

    def _send(self, kind: Kind, payload: bytes = b"") -> None:
        self._connection.write(encode(kind, self._number, payload))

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


@cache
def _validator(reply_type: type[WorkerReply]) -> Callable[[object], Any]:
    return SchemaValidator(_schema(reply_type)).validate_python


def _schema(hint: Any) -> Any:
    """Translates a reply's annotation into a core schema. Models would add about 4 ms to each start."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _schema(arguments[0]) | arguments[1]
    if origin is tuple:
        return core_schema.tuple_schema([_schema(arguments[0])], variadic_item_index=0)
    if not (isinstance(hint, type) and issubclass(hint, WorkerReply)):
        return TypeAdapter(hint).core_schema
    fields, defaults = {}, {}
    for name, each in get_type_hints(hint, include_extras=True).items():
        if hasattr(hint, name):
            defaults[name] = getattr(hint, name)
        fields[name] = core_schema.typed_dict_field(_schema(each), required=name not in defaults)
    checked = core_schema.typed_dict_schema(fields)
    return core_schema.no_info_after_validator_function(lambda valid: hint(**defaults | valid), checked)


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.lost: str | None = None  # Why the connection was lost, or None while it works.
        self.diagnostics = b""  # The end of the worker's standard error.
        self._transport: asyncio.Transport
        self._frames = FrameReader()
        self._last_number = CONTROL
        self.greeting = WorkerChannel(self, CONTROL, Greeting)
        self._channels: dict[int, WorkerChannel[Any]] = {CONTROL: self.greeting}
        self._heartbeat: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes | memoryview) -> None:
        try:
            for frame in () if self.lost else self._frames.feed(data):
                self._dispatch(frame)
        except ProtocolError as error:
            self.drop(f"it sent {error}")

    def connection_lost(self, exc: Exception | None) -> None:
        self.drop("its stream closed")

    def write(self, data: bytes) -> None:
        if not self.lost and not self._transport.is_closing():
            self._transport.write(data)

    def beat_every(self, seconds: float) -> None:
        if not self.lost:
            self.write(encode(Kind.PING, CONTROL))
            self._heartbeat = asyncio.get_running_loop().call_later(seconds, self.beat_every, seconds)

    @contextmanager
    def open(self, request: WorkerRequest[ReplyT]) -> Iterator[WorkerChannel[ReplyT]]:
        if self.lost:
            raise self._loss()
        payload = to_json({"operation": request.operation, "arguments": vars(request)}).encode()
        if len(payload) > MAX_MESSAGE:
            raise ToolError(f"The request is larger than {MAX_MESSAGE >> 20} MB. Send less at a time.")
        number = self._last_number = self._last_number + 1
        channel = self._channels[number] = WorkerChannel(self, number, request.reply_type)
        self.write(encode(Kind.OPEN, number, payload))
        try:
            yield channel
        finally:
            del self._channels[number]
            if not channel.is_over:
                self.write(encode(Kind.CANCEL, number))
                channel.end(ToolError(f"{request.operation} was cancelled."))

    def drop(self, reason: str) -> WorkerLost:
        """Closes the stream, which ends the worker, and fails every operation that is under way."""
        if not self.lost:
            self.lost = reason
            self._transport.abort()
            if self._heartbeat:
                self._heartbeat.cancel()
            for channel in self._channels.values():
                channel.end(self._loss())
        return self._loss()

    def _keep_diagnostics(self, data: bytes | memoryview) -> None:
        self.diagnostics = (self.diagnostics + data)[-MAX_DIAGNOSTICS:]

    def _dispatch(self, frame: Frame) -> None:
        if frame.channel > self._last_number:
            raise ProtocolError("a frame on a channel that was never opened")
        channel = self._channels.get(frame.channel)
        if channel and not channel.is_over:  # Otherwise it arrived after a cancellation.
            channel.receive(frame.kind, frame.payload)

    def _loss(self) -> WorkerLost:
        return WorkerLost(
            f"The sandbox's worker was lost: {self.lost}. The call was not repeated, and may have been done "
            "in part. The next call gets a new container with the same workarea, but without running "
            "processes or /tmp. Check the state of your files before you try again."
        )
