"""Reads the host's frames, and runs each operation on a thread of its own."""

import json
import os
import threading
import traceback
from typing import Any

from llmfun_worker.protocol import (
    CONTROL,
    CREDIT,
    HANDLERS,
    MAX_DATA,
    MAX_MESSAGE,
    Frame,
    FrameReader,
    Greeting,
    Kind,
    Refusal,
    encode,
    to_json,
)
from llmfun_worker.runtime.calls import Call, Cancelled
from llmfun_worker.runtime.supervisor import Supervisor


class Server:
    def __init__(self, reader: int, writer: int, supervisor: Supervisor) -> None:
        self.heard = 0  # Grows whenever the host sends anything.
        self._reader = reader
        self._writer = writer
        self._supervisor = supervisor
        self._writing = threading.Lock()
        self._calls: dict[int, Call] = {}

    def serve(self, greeting: Greeting) -> None:
        """Greets the host, and handles its frames until it closes the stream."""
        self._send(Kind.REPLY, CONTROL, to_json(greeting).encode())
        frames, buffer = FrameReader(), memoryview(bytearray(MAX_DATA))
        while count := os.readv(self._reader, [buffer]):
            self.heard += 1
            for frame in frames.feed(buffer[:count]):
                self._dispatch(frame)

    def _dispatch(self, frame: Frame) -> None:
        if frame.kind == Kind.OPEN:
            self._open(frame.channel, json.loads(frame.payload))
        elif (call := self._calls.get(frame.channel)) is None:
            return  # A heartbeat, or a frame that arrived after its operation ended.
        elif frame.kind in (Kind.DATA, Kind.END):
            call.receive(frame.payload)
        elif frame.kind == Kind.CREDIT:
            call.grant(CREDIT.unpack(frame.payload)[0])
        elif frame.kind == Kind.CANCEL:
            call.cancel()

    def _open(self, channel: int, request: dict[str, Any]) -> None:
        def send(kind: Kind, payload: bytes) -> None:
            self._send(kind, channel, payload)

        def perform() -> None:
            kind, payload = _outcome(request["operation"], request["arguments"], call)
            del self._calls[channel]
            call.finish()
            send(kind, payload)

        call = self._calls[channel] = Call(self._supervisor, send)
        self._supervisor.in_background(perform)

    def _send(self, kind: Kind, channel: int, payload: bytes) -> None:
        data = memoryview(encode(kind, channel, payload))
        with self._writing:
            while data:
                data = data[os.write(self._writer, data) :]


def _outcome(name: str, arguments: dict[str, Any], call: Call) -> tuple[Kind, bytes]:
    try:
        if name not in HANDLERS:
            raise Refusal(f"The worker has no operation named {name}.")
        reply = to_json(HANDLERS[name](arguments, call)).encode()
        if len(reply) > MAX_MESSAGE:
            raise Refusal(f"The result is larger than {MAX_MESSAGE >> 20} MB. Ask for less at a time.")
        return Kind.REPLY, reply
    except (Refusal, Cancelled) as refusal:
        reason = str(refusal)
    except OSError as error:
        reason = f"{name} failed: {error}."
    except Exception as error:
        traceback.print_exc()
        reason = f"{name} failed inside the worker ({type(error).__name__}: {error}). Try another way."
    return Kind.REFUSAL, reason.encode(errors="backslashreplace")[:MAX_DATA]
