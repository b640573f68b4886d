"""Carries connections from a workarea's loopback to a service's. Both containers run this same relay.

All connections share one channel and two threads. A thread for each would count against the container's
limit on processes, and test suites open hundreds.
"""

import itertools
import os
import resource
import selectors
import socket
import struct
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import IntEnum

from llmfun_worker.net.tunnel import LOOPBACKS, connect_to_loopback
from llmfun_worker.protocol import (
    Done,
    Refusal,
    RelayAcceptRequest,
    RelayAwaitRequest,
    RelayCloseRequest,
    RelayConnectRequest,
    RelayListenRequest,
)
from llmfun_worker.runtime.calls import Call, Cancelled

MAX_CONNECTIONS = 4096  # For each service. Further ones are closed at once.
WINDOW = 256 << 10  # What a connection may send before the other side has delivered any of it.
READ_BYTES = 64 << 10
POLL_SECONDS = 0.02
_OPEN_FILES = 4 * MAX_CONNECTIONS
_HEADER = struct.Struct(">BII")  # A message's kind, its connection, and a number.


class Message(IntEnum):
    OPEN = 1  # The number is the port.
    DATA = 2  # That many bytes follow.
    DELIVERED = 3  # That many more bytes may be sent.
    END = 4  # This direction is over.
    RESET = 5


_listeners: dict[int, list[socket.socket]] = {}
_families: dict[int, socket.AddressFamily] = {}  # The loopback on which the service took each port.


@RelayListenRequest.handler
def relay_listen(request: RelayListenRequest, call: Call) -> Done:
    for port in request.ports:
        try:
            _listeners[port] = [_listen(socket.AF_INET, port)]
        except OSError as error:
            raise Refusal(f"port {port} cannot be used ({os.strerror(error.errno or 0)})") from None
        with suppress(OSError):  # The container may have no IPv6.
            _listeners[port].append(_listen(socket.AF_INET6, port))
    return Done()


@RelayAcceptRequest.handler
def relay_accept(request: RelayAcceptRequest, call: Call) -> Done:
    leads_to = dict.fromkeys(request.published, request.ports[0]) | {port: port for port in request.ports}
    return Relay(call, {each: far for port, far in leads_to.items() for each in _listeners[port]}, {}).run()


@RelayCloseRequest.handler
def relay_close(request: RelayCloseRequest, call: Call) -> Done:
    for port in request.ports:
        for listener in _listeners.pop(port, ()):
            listener.close()
    return Done()


@RelayAwaitRequest.handler
def relay_await(request: RelayAwaitRequest, call: Call) -> Done:
    cancelled = call.cancellation()
    for port in request.ports:
        while not (connection := connect_to_loopback(port)):
            if cancelled.wait(POLL_SECONDS):
                raise Cancelled("The operation was cancelled.")
        with connection:
            _families[port] = connection.family
    return Done()


@RelayConnectRequest.handler
def relay_connect(request: RelayConnectRequest, call: Call) -> Done:
    return Relay(call, {}, {port: _families[port] for port in request.ports}).run()


def _listen(family: socket.AddressFamily, port: int) -> socket.socket:
    listener = socket.create_server((LOOPBACKS[family], port), family=family, backlog=MAX_CONNECTIONS)
    listener.setblocking(False)
    return listener


class Stream:
    """One connection's socket, and how far each of its two directions has got."""

    def __init__(self, number: int, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.number, self.socket = number, connection
        self.credit = WINDOW
        self.undelivered = bytearray()
        self.delivered = 0  # The other side has not been told of these bytes.
        self.watched = 0
        self.reading = self.writing = True
        self.is_ending = False  # Nothing will follow `undelivered`.
        self.is_reset = False  # The other side's socket has failed.

    @property
    def events(self) -> int:
        reads = self.reading and self.credit > 0 and not self.is_reset
        writes = self.undelivered or (self.is_ending and self.writing)
        return (selectors.EVENT_READ if reads else 0) | (selectors.EVENT_WRITE if writes else 0)


class Relay:
    """One end of a relay. Each listener leads to a port of the other end. It connects only to `targets`."""

    def __init__(
        self, call: Call, listeners: Mapping[socket.socket, int], targets: Mapping[int, socket.AddressFamily]
    ) -> None:
        self._call = call
        self._targets = targets
        self._streams: dict[int, Stream] = {}
        self._numbers = itertools.count(1)
        self._arrived: deque[bytes] = deque()
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._is_over = False
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._bell, selectors.EVENT_READ, self._take_messages)
        for listener, port in listeners.items():
            self._selector.register(listener, selectors.EVENT_READ, self._acceptor(listener, port))

    def run(self) -> Done:
        _allow_open_files()
        with self._selector, self._bell, self._ringer:
            self._call.supervisor.in_background(self._read_channel)
            try:
                while not self._is_over:
                    self._step()
            finally:
                for stream in self._streams.values():
                    stream.socket.close()
        return Done()

    def _read_channel(self) -> None:
        """Never waits for the loop, or two relays that both wait for credit would wait for ever."""
        data = b"-"
        while data:
            try:
                data = self._call.read()
            except Cancelled:
                data = b""
            self._arrived.append(data)
            with suppress(OSError):  # It has been rung already, or the loop has ended.
                self._ringer.send(b"!")

    def _step(self) -> None:
        for key, events in self._selector.select():
            if not isinstance(stream := key.data, Stream):
                key.data()
            elif stream.number in self._streams:
                self._advance(stream, readable=bool(events & selectors.EVENT_READ))
        outgoing, self._outgoing = self._outgoing, bytearray()
        self._call.write(bytes(outgoing))

    def _acceptor(self, listener: socket.socket, port: int) -> Callable[[], None]:
        def accept() -> None:
            with suppress(OSError):  # The client has gone already.
                connection, _ = listener.accept()
                if len(self._streams) >= MAX_CONNECTIONS:
                    connection.close()
                    return
                stream = Stream(next(self._numbers), connection)
                self._streams[stream.number] = stream
                self._send(Message.OPEN, stream.number, port)
                self._watch(stream)

        return accept

    def _take_messages(self) -> None:
        self._bell.recv(READ_BYTES)
        incoming = self._incoming
        while self._arrived:
            incoming += (data := self._arrived.popleft())
            self._is_over = not data
        while len(incoming) >= _HEADER.size:
            kind, number, value = _HEADER.unpack_from(incoming)
            end = _HEADER.size + (value if kind == Message.DATA else 0)
            if len(incoming) < end:
                return
            self._obey(kind, number, value, incoming[_HEADER.size : end])
            del incoming[:end]

    def _obey(self, kind: int, number: int, value: int, data: bytearray) -> None:
        if kind == Message.OPEN:
            self._connect(number, value)
        elif stream := self._streams.get(number):
            stream.undelivered += data
            stream.credit += value if kind == Message.DELIVERED else 0
            stream.is_ending |= kind in (Message.END, Message.RESET)
            stream.is_reset |= kind == Message.RESET
            self._advance(stream, readable=False)

    def _connect(self, number: int, port: int) -> None:
        try:
            family = self._targets[port]
            stream = self._streams[number] = Stream(number, socket.socket(family))
        except (KeyError, OSError):
            self._send(Message.RESET, number)
            return
        stream.socket.connect_ex((LOOPBACKS[family], port))  # A failure shows in the first read or write.
        self._watch(stream)

    def _advance(self, stream: Stream, *, readable: bool) -> None:
        try:
            self._deliver(stream)
            if readable and stream.events & selectors.EVENT_READ:
                self._collect(stream)
        except OSError:
            self._abort(stream)
        self._watch(stream)

    def _deliver(self, stream: Stream) -> None:
        with suppress(BlockingIOError):
            if stream.undelivered:
                sent = stream.socket.send(stream.undelivered)
                del stream.undelivered[:sent]
                stream.delivered += sent
            if stream.is_ending and stream.writing and not stream.undelivered:
                stream.socket.send(b"")  # Raises while it is still connecting, which a shutdown would abort.
                stream.socket.shutdown(socket.SHUT_WR)
                stream.writing = False
        if stream.delivered >= WINDOW // 2:
            self._send(Message.DELIVERED, stream.number, stream.delivered)
            stream.delivered = 0

    def _collect(self, stream: Stream) -> None:
        with suppress(BlockingIOError):
            data = stream.socket.recv(min(READ_BYTES, stream.credit))
            stream.credit -= len(data)
            stream.reading = bool(data)
            self._send(Message.DATA if data else Message.END, stream.number, len(data), data)

    def _abort(self, stream: Stream) -> None:
        """Gives up a failed socket, after passing on its last words, which often say why it hung up."""
        with suppress(OSError):
            while stream.reading and (data := stream.socket.recv(READ_BYTES)):
                self._send(Message.DATA, stream.number, len(data), data)
        self._send(Message.RESET, stream.number)
        stream.undelivered.clear()
        stream.reading = stream.writing = False

    def _watch(self, stream: Stream) -> None:
        if stream.watched != stream.events:
            if stream.watched:
                self._selector.unregister(stream.socket)
            if stream.events:
                self._selector.register(stream.socket, stream.events, stream)
            stream.watched = stream.events
        if not stream.writing and (stream.is_reset or not stream.reading):
            del self._streams[stream.number]
            stream.socket.close()

    def _send(self, kind: Message, number: int, value: int = 0, data: bytes = b"") -> None:
        self._outgoing += _HEADER.pack(kind, number, value) + data


def _allow_open_files() -> None:
    """Raises the soft limit, which some engines set to 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard)
        )
