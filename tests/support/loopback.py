"""HTTP servers on loopback, for tests to give their own handlers to."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class QuickServer(ThreadingHTTPServer):
    def server_bind(self):
        # The base class looks the host's name up, which takes seconds on some machines.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()
        self.server_name, self.server_port = self.server_address


class LoopbackServer(QuickServer):
    """Serves on a free port, from when it is made until `stop` or the end of its `with` block."""

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.stop()


class QuietHandler(SimpleHTTPRequestHandler):
    def respond(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        """Keeps requests out of the test's output."""


@contextmanager
def serving(handler, tls=None):
    """Yields the server's port."""
    with LoopbackServer(handler, tls) as server:
        yield server.server_port


def serving_folder(folder, tls=None):
    return serving(partial(QuietHandler, directory=folder), tls)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def exchange(port, data=b""):
    """Sends the data to a port, and returns all that comes back."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(data)
    writer.write_eof()
    try:
        return await reader.read()
    finally:
        writer.close()
