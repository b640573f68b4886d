"""Serves a folder on loopback: its repositories through the real `git http-backend`, and its plain files."""

import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder: Path, *arguments: str, stdin: str = "") -> str:
    command = ["git", "-c", "user.name=Author", "-c", "user.email=author@example.org", *arguments]
    done = subprocess.run(command, cwd=folder, env=_GIT_ENV, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit_all(folder: Path) -> str:
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


class GitServer(ThreadingHTTPServer):
    def __init__(self, root: Path, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.root = root
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"https://{self.host}" if tls else f"http://{self.host}"
        self.requests: list[dict[str, str]] = []  # The headers of each.
        self.redirects: dict[str, str] = {}  # From the start of a path to what replaces it.
        self.authorization: str | None = None  # If set, each request must bring it.
        self.old_protocol = False

    def __enter__(self) -> "GitServer":
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: GitServer

    def do_GET(self) -> None:
        self.server.requests.append(dict(self.headers))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        start = next((start for start in self.server.redirects if path.startswith(start)), None)
        if start:
            self._reply(302, {"Location": self.server.redirects[start] + self.path[len(start) :]})
        elif self.server.authorization not in (None, self.headers["Authorization"]):
            self._reply(401, {"WWW-Authenticate": "Basic"})
        elif (file := self.server.root / path[1:]).is_file():
            self._reply(200, {}, file.read_bytes())
        else:
            self._run_git(path, query, body)

    do_POST = do_GET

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
        self._reply(int(headers.pop("Status", "200")[:3]), headers, content)

    def _reply(self, status: int, headers: dict[str, str], content: bytes = b"") -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: object) -> None:
        pass
