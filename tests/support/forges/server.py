"""An HTTP server on loopback whose replies come from a function, and one that passes requests on."""

import json
from dataclasses import dataclass, field
from urllib.parse import parse_qs

import httpx

from tests.support.loopback import LoopbackServer, QuietHandler


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    content: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        """A name that ends in `[]` gets a list."""
        found = parse_qs(self.target.partition("?")[2])
        return {name: values if name.endswith("[]") else values[-1] for name, values in found.items()}

    @property
    def body(self):
        return json.loads(self.content)

    @property
    def writes(self):
        return self.method != "GET" and not self.path.endswith("/graphql")


@dataclass
class Reply(Exception):
    """A handler may return or raise it. A body that is not bytes is sent as JSON."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


class Server(LoopbackServer):
    def __init__(self, answer):
        super().__init__(_Handler)
        self.answer, self.requests = answer, []


class Relay(Server):
    """It stands before a forge. Set `answer` to put faults in, and call `forward` for the forge's reply."""

    def __init__(self, forge_url):
        self._client = httpx.Client(base_url=forge_url, trust_env=False, verify=False, timeout=120)
        super().__init__(self.forward)

    @property
    def writes(self):
        return [request for request in self.requests if request.writes]

    def forward(self, request):
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        reply = self._client.request(request.method, request.target, headers=headers, content=request.content)
        kept = {name: reply.headers[name] for name in ("link", "location") if name in reply.headers}
        return Reply(reply.status_code, reply.content, kept)

    def stop(self):
        super().stop()
        self._client.close()


class _Handler(QuietHandler):
    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        content = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.requests.append(request := Request(self.command, self.path, headers, content))
        try:
            reply = self.server.answer(request)
        except Reply as raised:
            reply = raised
        if reply is None:  # The connection is lost.
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.respond(reply.status, body, reply.headers)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET
