"""Reads and writes any file in the container byte for byte, for a program. A failure is its errno."""

import errno
import os
import stat
from collections.abc import Callable

from llmfun_worker.protocol import MAX_DATA, CheckFolderRequest, DownloadRequest, PathReply, UploadRequest
from llmfun_worker.runtime.calls import Call


@DownloadRequest.handler
def download(request: DownloadRequest, call: Call) -> PathReply:
    def send() -> None:
        with open(request.path, "rb", opener=_open_regular) as file:
            if os.fstat(file.fileno()).st_size > request.limit:
                raise OSError(errno.EFBIG, "It is too large")
            while chunk := file.read(MAX_DATA):
                call.write(chunk)

    return _outcome(send)


@UploadRequest.handler
def upload(request: UploadRequest, call: Call) -> PathReply:
    def receive() -> None:
        try:
            os.stat(request.path)
        except FileNotFoundError:  # Only then, or a file in the way would count as one that exists.
            os.makedirs(os.path.dirname(request.path) or ".", exist_ok=True)
        with open(request.path, "wb", opener=_open_regular) as file:
            while chunk := call.read():
                file.write(chunk)

    return _outcome(receive)


@CheckFolderRequest.handler
def check_folder(request: CheckFolderRequest, call: Call) -> PathReply:
    """Fails as `chdir` would, which cannot be tried, since all threads share the current folder."""
    return _outcome(lambda: os.stat(request.path and f"{request.path}/."))


def _open_regular(path: str, flags: int) -> int:
    """Opens a file without waiting on a pipe. `open` itself refuses a folder."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    if stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
        return descriptor
    os.close(descriptor)
    raise OSError(errno.ENXIO, "It is not a regular file")  # As for a socket, or a pipe that nobody reads.


def _outcome(work: Callable[[], object]) -> PathReply:
    try:
        work()
    except OSError as error:
        return PathReply(error=errno.errorcode.get(error.errno or 0, "EIO"))
    return PathReply(error="")
