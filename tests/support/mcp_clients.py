"""Helpers for the tests of the MCP client."""

import json
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support.model_server import ModelServer, say

SOURCE = Path(__file__).with_name("small_mcp_server.py").read_text()
IN_PROJECT = {"command": "python3", "args": ["server.py"]}
INLINE = {"command": "python3", "args": ["-c", SOURCE], "notSecret": ["-c"]}
TOKEN = "hunter2-hunter2"


class Run:
    """One run of the real program, whose model makes the given calls."""

    def __init__(self, bench, steps, *flags, **options):
        with ModelServer([*steps, say("Done.")]) as model:
            bench.use(model)
            self.process = bench.run("-p", "Go.", "--json", *flags, **options)
        assert model.rejections == []
        self.requests = model.requests
        self.events = [json.loads(line) for line in self.process.stdout.splitlines()]
        self.results = [each for each in self.events if each["type"] == "tool_finished"]
        self.texts = [each["text"] for each in self.results]
        self.notices = "\n".join(each["text"] for each in self.events if each["type"] == "notice")

    def offered(self, number):
        return [each["function"]["name"] for each in self.requests[number]["tools"]]


def seen(text):
    """Returns what the small server's `look` reported."""
    return json.loads(text.partition("\n")[2])


@contextmanager
def sdk_server(kind):
    """Runs the official SDK's server on loopback. Yields its URL, and the headers of each request."""
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    server, requests = MCPServer("calculator", log_level="CRITICAL"), []

    @server.tool()
    def add(a: int, b: int) -> int:
        """Adds two numbers."""
        return a + b

    @server.tool(annotations={"readOnlyHint": True})
    def whoami() -> str:
        return f"You are {requests[-1].get('authorization', 'nobody').split()[-1]}."

    inner = server.sse_app() if kind == "sse" else server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            requests.append({name.decode(): value.decode() for name, value in scope["headers"]})
        await inner(scope, receive, send)

    runner = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=runner.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield (
                f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if kind == 'sse' else 'mcp'}",
                requests,
            )
        finally:
            runner.should_exit = True
            thread.join()
