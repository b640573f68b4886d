"""Serves a folder on loopback: its repositories through the real `git http-backend`, and its plain files."""

import os
import ssl
import subprocess
from pathlib import Path

from tests.support.loopback import LoopbackServer, QuietHandler

_GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitServer(LoopbackServer):
    def __init__(self, root: Path, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(_Handler, tls)
        self.root = root
        self.requests: list[dict[str, str]] = []  # The headers of each.
        self.redirects: dict[str, str] = {}  # From the start of a path to what replaces it.
        self.authorization: str | None = None  # If set, each request must bring it.
        self.old_protocol = False


class _Handler(QuietHandler):
    server: GitServer

    def do_GET(self) -> None:
        self.server.requests.append(dict(self.headers))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        start = next((start for start in self.server.redirects if path.startswith(start)), None)
        if start:
            self.respond(302, headers={"Location": self.server.redirects[start] + self.path[len(start) :]})
        elif self.server.authorization not in (None, self.headers["Authorization"]):
            self.respond(401, headers={"WWW-Authenticate": "Basic"})
        elif (file := self.server.root / path[1:]).is_file():
            self.respond(200, file.read_bytes())
        else:
            self._run_git(path, query, body)

    do_HEAD = do_POST = do_GET

    def _run_git(self, path: str, query: str, body: bytes) -> None:
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": "" if self.server.old_protocol else self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], env=_GIT_ENV | variables, input=body, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self.respond(int(headers.pop("Status", "200")[:3]), content, headers)
