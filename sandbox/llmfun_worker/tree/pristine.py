"""Seals a pristine copy, and lets a new workarea that lies over one start without reading its files."""

import hashlib
import os
import stat

from llmfun_worker.protocol import AdoptionReply, Seal, TreeInheritRequest, TreeSealRequest
from llmfun_worker.runtime.calls import Call
from llmfun_worker.tree.index import INDEX, Status, settled, status_of
from llmfun_worker.tree.records import received_records

_sealed: dict[str, Status | None] = {}  # Each file's status when the seal was taken.


@TreeSealRequest.handler
def tree_seal(request: TreeSealRequest, call: Call) -> Seal:
    """Hashes the name and status of everything, `.git` included. No write can leave a ctime as it was."""
    _sealed.clear()
    digest, pending = hashlib.sha256(), [""]
    while pending:
        prefix = pending.pop()
        folder = os.open(prefix or ".", os.O_RDONLY | os.O_DIRECTORY)
        try:
            rows = []
            for name in sorted(os.listdir(folder)):
                found = os.lstat(name, dir_fd=folder)
                if stat.S_ISDIR(found.st_mode):
                    pending.append(f"{prefix}{name}/")
                    rows.append(f"{name}/{found.st_mode}")
                else:
                    _sealed[prefix + name] = settled(status_of(found))
                    rows.append(f"{name}/{found.st_mode} {found.st_ctime_ns} {found.st_size}")
        finally:
            os.close(folder)
        digest.update(os.fsencode("\0".join([prefix, *rows, "\0"])))
    return Seal(digest=digest.hexdigest())


@TreeInheritRequest.handler
def tree_inherit(request: TreeInheritRequest, call: Call) -> AdoptionReply:
    has_seal = bool(_sealed)
    with INDEX.lock:
        INDEX.clear()
        for record in received_records(call):
            INDEX.remember(record.path, record.kind.encode() + record.digest, _sealed.get(record.path))
        _sealed.clear()
        INDEX.adopted = has_seal
    return AdoptionReply(adopted=has_seal)
