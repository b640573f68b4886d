"""Builds what a worker that was taken over could send."""

from llmfun.workarea.wire import file_records


def sent(path, *chunks, kind="f"):
    return b"".join(file_records(kind, path, chunks or [b"x"]))
