"""Sends the host a file or folder of the workarea that it asks for by name."""

import os
from collections.abc import Iterator

from llmfun_worker.protocol import (
    LEFT_OUT,
    SPECIAL,
    ExportReply,
    Refusal,
    TreeExportRequest,
)
from llmfun_worker.runtime.calls import Call
from llmfun_worker.tree.records import RecordSender, chunks_of, kind_of


@TreeExportRequest.handler
def tree_export(request: TreeExportRequest, call: Call) -> ExportReply:
    """Sends a file or folder, ignored or not, without touching the index."""
    top, records = os.path.normpath(request.path), RecordSender(call)
    if not os.path.lexists(top):
        raise Refusal(f"There is no {top} in the workarea.")
    is_folder = os.path.isdir(top)
    source = os.path.realpath(top)
    for path in _walk(source) if is_folder else [source]:
        name = os.path.relpath(path, source) if is_folder else os.path.basename(top)
        if kind := kind_of(found := os.lstat(path)):
            records.send_file(kind, name, chunks_of(path, found))
        else:
            records.send(LEFT_OUT, name, SPECIAL)
    records.flush()
    return ExportReply(is_folder=is_folder)


def _walk(top: str) -> Iterator[str]:
    pending = [top]
    while pending:
        for entry in [entry for entry in os.scandir(pending.pop()) if entry.name != ".git"]:
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            else:
                yield entry.path
