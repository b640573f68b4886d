"""Multiplexes channels over the byte stream to one worker, and trusts nothing that comes back."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager

from llmfun.chat import Json
from llmfun.errors import ToolError, WorkerLost
from llmfun.sandbox.client.channel import WorkerChannel
from llmfun_worker.protocol import CONTROL, MAX_MESSAGE, Frame, FrameReader, Kind, ProtocolError, encode

MAX_DIAGNOSTICS = 4096


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.lost: str | None = None  # Why the worker is of no more use.
        self.diagnostics = b""  # The end of the worker's standard error.
        self._transport: asyncio.Transport
        self._frames = FrameReader()
        self._last_number = CONTROL
        self.greeting = self._new_channel(CONTROL)
        self._channels = {CONTROL: self.greeting}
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
    def open(self, operation: str, arguments: Json) -> Iterator[WorkerChannel]:
        if self.lost:
            raise self._loss()
        request = json.dumps({"operation": operation, "arguments": dict(arguments)}).encode()
        if len(request) > MAX_MESSAGE:
            raise ToolError(f"The request is larger than {MAX_MESSAGE >> 20} MB. Send less at a time.")
        number = self._last_number = self._last_number + 1
        channel = self._channels[number] = self._new_channel(number)
        self.write(encode(Kind.OPEN, number, request))
        try:
            yield channel
        finally:
            del self._channels[number]
            if not channel.is_over:
                self.write(encode(Kind.CANCEL, number))
                channel.end(ToolError(f"{operation} was cancelled."))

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

    def _new_channel(self, number: int) -> WorkerChannel:
        return WorkerChannel(lambda kind, payload: self.write(encode(kind, number, payload)), self.drop)

    def _dispatch(self, frame: Frame) -> None:
        if frame.channel > self._last_number:
            raise ProtocolError("a frame on a channel that was never opened")
        channel = self._channels.get(frame.channel)
        if channel and not channel.is_over:  # Otherwise the frame crossed a cancellation.
            channel.receive(frame.kind, frame.payload)

    def _loss(self) -> WorkerLost:
        return WorkerLost(
            f"The sandbox's worker was lost: {self.lost}. The call was not repeated, and may have been done "
            "in part. The next call gets a new container with the same workarea, but without running "
            "processes or /tmp. Check the state of your files before you try again."
        )
