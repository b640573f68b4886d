"""A model hub on loopback, with the part of Hugging Face's interface that its client uses to download."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REVISION = "1" * 40


class HubServer(ThreadingHTTPServer):
    """`repositories` maps each name to its files. Any other name gets a 403."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories: dict[str, dict[str, bytes]] = {}
        self.downloads: list[str] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner, name, *rest = self.path.partition("?")[0].removeprefix("/api/models").split("/")[1:]
        files = self.server.repositories.get(f"{owner}/{name}")
        if files is None:
            self._send(403, b"{}")
        elif not rest:
            self._send(200, json.dumps({"id": f"{owner}/{name}", "sha": REVISION}).encode())
        elif rest[0] == "tree":
            rows = [{"type": "file", "path": p, "size": len(data), "oid": "0"} for p, data in files.items()]
            self._send(200, json.dumps(rows).encode())
        else:
            path = "/".join(rest[2:])
            if self.command == "GET":
                self.server.downloads.append(path)
            self._send(200, files[path])

    do_HEAD = do_GET

    def _send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", REVISION)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        """Keeps requests out of the test's output."""
