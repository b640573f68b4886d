"""A model hub on loopback, with the part of Hugging Face's interface that its client uses to download."""

import hashlib
import json

from tests.support.loopback import LoopbackServer, QuietHandler

REVISION = "1" * 40


class HubServer(LoopbackServer):
    """`repositories` maps each name to its files. Any other name gets a 403."""

    def __init__(self):
        super().__init__(_Handler)
        self.repositories: dict[str, dict[str, bytes]] = {}
        self.downloads: list[str] = []


class _Handler(QuietHandler):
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
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        self.respond(status, body, {"ETag": etag, "X-Repo-Commit": REVISION})
