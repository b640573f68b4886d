"""An image registry of a test's own, on loopback."""

import gzip
import hashlib
import io
import json
import secrets
import socket
import tarfile
from contextlib import contextmanager
from random import Random

from llmfun.sandbox.docker.engine import Engine
from tests.support.loopback import QuietHandler, serving

MEDIA = "application/vnd.docker"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@contextmanager
def serving_image(architecture=None):
    """Serves `tiny:latest`, and yields the registry's address. With `architecture`, it is for no other."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        member = tarfile.TarInfo(secrets.token_hex(4))
        member.size = 1 << 20
        archive.addfile(member, io.BytesIO(Random(0).randbytes(member.size)))
    root = {"type": "layers", "diff_ids": [digest(layer.getvalue())]}
    config = json.dumps(
        {"architecture": architecture or Engine().client.version()["Arch"], "os": "linux", "rootfs": root}
    ).encode()
    blobs = {
        "container.image.v1+json": config,
        "image.rootfs.diff.tar.gzip": gzip.compress(layer.getvalue(), 1),
    }
    first, *rest = (
        {"mediaType": f"{MEDIA}.{k}", "size": len(b), "digest": digest(b)} for k, b in blobs.items()
    )
    kind = f"{MEDIA}.distribution.manifest.v2+json"
    manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, "config": first, "layers": rest}).encode()
    pages = {
        "/v2/": b"{}",
        **{f"/v2/tiny/manifests/{name}": manifest for name in ("latest", digest(manifest))},
    }
    pages |= {f"/v2/tiny/blobs/{digest(blob)}": blob for blob in blobs.values()}
    list_kind, listing = f"{MEDIA}.distribution.manifest.list.v2+json", None
    if architecture:
        entry = {"mediaType": kind, "size": len(manifest), "digest": digest(manifest)}
        entry["platform"] = {"architecture": architecture, "os": "linux"}
        listing = json.dumps({"schemaVersion": 2, "mediaType": list_kind, "manifests": [entry]}).encode()
        pages |= {f"/v2/tiny/manifests/{name}": listing for name in ("latest", digest(listing))}
    kinds = {manifest: kind, listing: list_kind}

    class Handler(QuietHandler):
        def do_GET(self):
            missing = b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
            body = pages.get(self.path, missing)
            headers = {
                "Content-Type": kinds.get(body, "application/json"),
                "Docker-Content-Digest": digest(body),
            }
            self.respond(200 if self.path in pages else 404, body, headers)

        do_HEAD = do_GET

        def handle(self):
            if self.connection.recv(1, socket.MSG_PEEK).isalpha():  # The engine tries TLS first.
                super().handle()

    with serving(Handler) as port:
        yield f"127.0.0.1:{port}"
