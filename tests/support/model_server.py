"""A scripted model behind a real chat-completions server on loopback, which refuses what real ones refuse."""

import itertools
import json
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler
from typing import Any, Self

from tests.support.history_rules import find_fault
from tests.support.loopback import QuickServer

Body = dict[str, Any]
MODEL = "scripted"
CHARACTERS_PER_TOKEN = 4
IMAGE_TOKENS = 256


@dataclass(frozen=True)
class Scripted:
    """One reply. With `events` or `body` set, those are sent as they are."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    finish: str | None = None
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    events: tuple[Any, ...] | None = None
    cut: bool = False
    delay: float = 0.0


def say(text: str, *, reasoning: str = "", finish: str | None = None) -> Scripted:
    return Scripted(text, reasoning, finish=finish)


def raw_call(name: str, text: str, *, finish: str | None = None) -> Scripted:
    return Scripted(calls=((name, text),), finish=finish)


def call(name: str, /, **arguments: Any) -> Scripted:
    return raw_call(name, json.dumps(arguments))


def calls(*parts: Scripted) -> Scripted:
    """One reply made of several `call`s, and of `say`s for the text beside them."""
    return Scripted(
        "".join(part.text for part in parts),
        "".join(part.reasoning for part in parts),
        tuple(one for part in parts for one in part.calls),
    )


def fail(status: int, body: Any = None, headers: Mapping[str, str] | None = None) -> Scripted:
    """Without `headers`, it asks for the retry to come at once."""
    body = {"error": {"message": f"scripted failure {status}"}} if body is None else body
    return Scripted(status=status, body=body, headers={"retry-after-ms": "0"} if headers is None else headers)


def cut_stream(reply: Scripted | None = None) -> Scripted:
    """The connection drops before the reply ends."""
    return replace(reply or say("This reply was cut"), cut=True)


def overflow(window: int | None = None) -> Scripted:
    limit = f"This model's maximum context length is {window} tokens." if window else "The input is too long."
    return fail(400, {"error": {"message": limit, "code": "context_length_exceeded"}})


def slow(seconds: float, reply: Scripted) -> Scripted:
    return replace(reply, delay=seconds)


def stream(*events: Any) -> Scripted:
    """An exact event stream: bytes go as they are, a float is a pause, and the rest become `data:` lines."""
    return Scripted(events=events)


def whole(body: Any) -> Scripted:
    """A reply that is not streamed."""
    return Scripted(body=body)


@dataclass(frozen=True)
class Visit:
    method: str
    path: str
    headers: Mapping[str, str]
    content: bytes
    client_port: int


class ModelServer:
    """`requests` holds the body of every POST, and `rejections` the faults found in them.

    A malformed or overflowing request uses up no reply; `overflows` counts the second kind. `pages` maps
    paths to fixed replies, and replaces the model list. `strict` demands what Mistral's templates do.
    """

    def __init__(
        self,
        script: Iterable[Scripted] | Callable[[Body], Scripted],
        window: int | None = None,
        *,
        pages: Mapping[str, Any] | None = None,
        strict: bool = False,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.window = window
        self.requests: list[Body] = []
        self.rejections: list[str] = []
        self.overflows = 0
        self.visits: list[Visit] = []
        self.closing = threading.Event()
        self.connections: set[socket.socket] = set()
        self._script = script if callable(script) else _in_order(script)
        self._pages = pages
        self._strict = strict
        self._call_numbers = itertools.count(1)
        self._previous: Body = {}
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self._thread = threading.Thread(target=self._serve, daemon=True)
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.root}/v1"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        with suppress(ConnectionError):  # Wakes the accepting thread, which spares polling.
            socket.create_connection(self._http.server_address).close()
        self._thread.join()
        self._http.server_close()
        self.drop_connections()

    @property
    def last_messages(self) -> list[Any]:
        """The content of each request's last message."""
        return [body["messages"][-1]["content"] for body in self.requests]

    def _serve(self) -> None:
        while not self.closing.is_set():
            self._http.handle_request()

    def drop_connections(self) -> None:
        for connection in tuple(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, visit: Visit) -> Scripted:
        self.visits.append(visit)
        path = visit.path.partition("?")[0]
        listing = {"/v1/models": {"object": "list", "data": [{"id": MODEL, "max_model_len": self.window}]}}
        page = (listing if self._pages is None else self._pages).get(path)
        if page is not None:
            page = page() if callable(page) else page
            return page if isinstance(page, Scripted) else whole(page)
        if visit.method == "GET":
            return fail(404)
        body = json.loads(visit.content)
        self.requests.append(body)
        return self._chat(body) if path.endswith("/chat/completions") else self._script(body)

    def _chat(self, body: Body) -> Scripted:
        if fault := find_fault(body, strict=self._strict):
            self.rejections.append(fault)
            return fail(400, {"error": {"message": fault, "type": "invalid_request_error"}})
        size = count_tokens(body)
        reserve = body.get("max_tokens") or body.get("max_completion_tokens") or 0
        if self.window and size + reserve > self.window:
            self.overflows += 1
            return overflow(self.window)
        reply = self._script(body)
        if reply.body is not None or reply.events is not None:
            return reply
        written = len(reply.text + reply.reasoning + "".join(map("".join, reply.calls)))
        output = written // CHARACTERS_PER_TOKEN + 1
        usage = {"prompt_tokens": size, "completion_tokens": output, "total_tokens": size + output}
        usage_details = {**usage, "prompt_tokens_details": {"cached_tokens": self._cached(body)}}
        return self._completion(reply, body, usage_details)

    def _cached(self, body: Body) -> int:
        previous, self._previous = self._previous, body
        known = previous.get("messages", [])
        extends = previous.get("tools") == body.get("tools") and body["messages"][: len(known)] == known
        return count_tokens(previous) if known and extends else 0

    def _completion(self, reply: Scripted, body: Body, usage: Body) -> Scripted:
        made = [(f"call{next(self._call_numbers):05}", name, text) for name, text in reply.calls]
        finish = reply.finish or ("tool_calls" if made else "stop")
        head = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
        if not body.get("stream"):
            listed = [_wire_call(*one) for one in made]
            message = {"role": "assistant", "content": reply.text, "tool_calls": listed or None}
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            return replace(
                reply, body={**head, "object": "chat.completion", "choices": choices, "usage": usage}
            )
        head["object"] = "chat.completion.chunk"
        events: list[Any] = [
            {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
            for delta in _deltas(reply, made)
        ]
        if not reply.cut:
            events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
            events += [{**head, "choices": [], "usage": usage}] if body.get("stream_options") else []
            events.append("[DONE]")
        return replace(reply, events=tuple(events))


def count_tokens(body: Body) -> int:
    """The size of a request, as this server counts it."""
    characters = len(json.dumps(body["tools"], separators=(",", ":"))) if body.get("tools") else 0
    tokens = 0
    for message in body["messages"]:
        content = message.get("content") or ""
        parts = [{"text": content}] if isinstance(content, str) else content
        characters += sum(len(part.get("text", "")) for part in parts)
        characters += sum(len("".join(one["function"].values())) for one in message.get("tool_calls", ()))
        tokens += 3 + IMAGE_TOKENS * sum("image_url" in part for part in parts)
    return tokens + characters // CHARACTERS_PER_TOKEN


def _in_order(script: Iterable[Scripted]) -> Callable[[Body], Scripted]:
    replies = iter(script)
    return lambda _: next(replies, fail(400, {"error": {"message": "the script has no more replies"}}))


def _wire_call(call_id: str, name: str, arguments: str) -> Body:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _deltas(reply: Scripted, made: list[tuple[str, str, str]]) -> list[Body]:
    deltas: list[Body] = [{"role": "assistant"}]
    deltas += [{"reasoning_content": half} for half in _halves(reply.reasoning)]
    deltas += [{"content": half} for half in _halves(reply.text)]
    for index, (call_id, name, text) in enumerate(made):
        deltas.append({"tool_calls": [{"index": index, **_wire_call(call_id, name, "")}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in _halves(text)
        ]
    return deltas


def _encode(event: Any) -> bytes:
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


class _Listener(QuickServer):
    request_queue_size = 128
    model: ModelServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        self.server.model.connections.add(self.connection)
        try:
            with suppress(ConnectionError):  # An interrupted client hangs up.
                super().handle()
        finally:
            self.server.model.connections.discard(self.connection)

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.model.answer(
            Visit(self.command, self.path, headers, content, self.client_address[1])
        )
        self._pause(reply.delay)
        if reply.events is None:
            self._send_whole(reply)
        else:
            self._send_stream(reply, reply.events)

    do_GET = do_POST

    def _pause(self, seconds: float) -> None:
        if seconds and self.server.model.closing.wait(seconds):
            raise ConnectionAbortedError

    def _head(self, reply: Scripted, headers: Mapping[str, str]) -> bytes:
        lines = "".join(f"{name}: {value}\r\n" for name, value in {**headers, **reply.headers}.items())
        return f"HTTP/1.1 {reply.status} Scripted\r\n{lines}\r\n".encode()

    def _send_whole(self, reply: Scripted) -> None:
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        headers = {"content-type": "application/json", "content-length": str(len(content))}
        self.wfile.write(self._head(reply, headers) + content)

    def _send_stream(self, reply: Scripted, events: tuple[Any, ...]) -> None:
        pending = self._head(reply, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for is_pause, group in itertools.groupby(events, lambda event: isinstance(event, float)):
            if is_pause:
                self.wfile.write(pending)
                pending = b""
                self._pause(sum(group))
            else:
                data = b"".join(map(_encode, group))
                pending += b"%x\r\n%s\r\n" % (len(data), data)
        self.wfile.write(pending if reply.cut else pending + b"0\r\n\r\n")
        self.close_connection = reply.cut

    def log_message(self, *_: Any) -> None:
        pass


def results_of(body: Body) -> list[str]:
    """The results of calls that a request holds."""
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def system_of(body: Body) -> str:
    return body["messages"][0]["content"]


def task_of(body: Body) -> str:
    return body["messages"][1]["content"]


def tool_names(body: Body) -> list[str]:
    """The tools that a request offers, in order."""
    return [tool["function"]["name"] for tool in body.get("tools", ())]
