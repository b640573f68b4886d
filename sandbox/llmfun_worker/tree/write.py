"""Writes the host's files into the workarea, and stores a token by which the host recognises that state."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from llmfun_worker.protocol import (
    EXECUTABLE,
    LINK,
    REMOVED,
    AdoptionReply,
    Done,
    FileRecord,
    Refusal,
    TreeAdoptRequest,
    TreePlaceRequest,
    TreeStatus,
    TreeStatusRequest,
    TreeWriteRequest,
)
from llmfun_worker.runtime.calls import Call
from llmfun_worker.tree.index import INDEX, Status, settled, status_of
from llmfun_worker.tree.records import received_records


@TreeStatusRequest.handler
def tree_status(request: TreeStatusRequest, call: Call) -> TreeStatus:
    """Reports the token only if it is for this folder. It is kept in HOME, which can outlive the workarea."""
    try:
        with open(_token_file(call), "rb") as file:
            token, _, inode = file.read(100).decode("ascii", "replace").partition(" ")
    except OSError:
        token = inode = ""
    return TreeStatus(token=token if inode == str(os.stat(".").st_ino) else "", empty=not os.listdir("."))


@TreeAdoptRequest.handler
def tree_adopt(request: TreeAdoptRequest, call: Call) -> Done:
    with INDEX.lock:
        INDEX.clear()
        for record in received_records(call):
            INDEX.remember(record.path, record.kind.encode() + record.digest, None)
        INDEX.adopted = True
    return Done()


@TreeWriteRequest.handler
def tree_write(request: TreeWriteRequest, call: Call) -> AdoptionReply:
    """Applies the host's records and stores the new token. There is no token while the write is under way."""
    with INDEX.lock:
        adopted, INDEX.adopted = INDEX.adopted, False
        with suppress(FileNotFoundError):
            os.unlink(_token_file(call))
        for record, status in write_files(call):
            if record.kind == REMOVED:
                INDEX.forget(record.path)
            else:
                INDEX.remember(record.path, record.kind.encode() + record.digest, settled(status))
        os.makedirs(os.path.dirname(_token_file(call)), exist_ok=True)
        with open(_token_file(call), "w") as file:
            file.write(f"{request.token} {os.stat('.').st_ino}")
        INDEX.adopted = adopted
    return AdoptionReply(adopted=adopted)


@TreePlaceRequest.handler
def tree_place(request: TreePlaceRequest, call: Call) -> Done:
    write_files(call)
    return Done()


def write_files(call: Call, under: str = "") -> list[tuple[FileRecord, Status | None]]:
    """Writes or removes the files that the host sends. Returns each record, without data, and its status."""
    writer, stream, written = _Writer(), received_records(call), []
    for received in stream:
        record = received._replace(path=f"{under}/{received.path}") if under else received
        try:
            status = writer.remove(record.path) if record.kind == REMOVED else writer.write(record, stream)
        except OSError as error:
            raise Refusal(f"Cannot write {record.path} in the workarea: {error.strerror}.") from error
        written.append((FileRecord(record.kind, record.path, b"", False, record.digest), status))
    return written


def _token_file(call: Call) -> str:
    return os.path.join(call.home, ".llmfun", "tree-token")


class _Writer:
    """Writes and removes files. It replaces whatever is in the way, and never writes through a link."""

    def __init__(self) -> None:
        self._folders = {""}
        self._began_ns = time.time_ns()

    def write(self, record: FileRecord, stream: Iterator[FileRecord]) -> Status:
        self._make_folder(record.path.rpartition("/")[0])
        # A time below zero counts back from now, by this machine's clock, which build tools go by.
        modified_ns = record.modified_ns + (self._began_ns if record.modified_ns < 0 else 0)
        try:
            return _create(record, stream, modified_ns)
        except FileExistsError:
            delete(record.path)
            self._folders = {""}
            return _create(record, stream, modified_ns)

    def _make_folder(self, folder: str) -> None:
        if folder in self._folders:
            return
        self._make_folder(folder.rpartition("/")[0])
        try:
            os.mkdir(folder)
        except FileExistsError:
            if not _unlock_folder(folder):
                os.unlink(folder)
                os.mkdir(folder)
        self._folders.add(folder)

    def remove(self, path: str) -> Status | None:
        names = path.split("/")
        folders = ["/".join(names[:depth]) for depth in range(1, len(names))]
        if all(map(_unlock_folder, folders)) and os.path.lexists(path):
            delete(path)
            with suppress(OSError):
                for folder in reversed(folders):
                    os.rmdir(folder)
                    self._folders.discard(folder)
        return None


def _create(record: FileRecord, stream: Iterator[FileRecord], modified_ns: int) -> Status:
    if record.kind == LINK:
        os.symlink(record.data, os.fsencode(record.path))
        if modified_ns:
            os.utime(record.path, ns=(modified_ns, modified_ns), follow_symlinks=False)
        return status_of(os.lstat(record.path))
    mode = 0o777 if record.kind == EXECUTABLE else 0o666
    descriptor = os.open(record.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(descriptor, record.data)
        while record.more:
            record = next(stream)
            write_all(descriptor, record.data)
        if modified_ns:
            os.utime(descriptor, ns=(modified_ns, modified_ns))
        return status_of(os.fstat(descriptor))
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _unlock_folder(path: str) -> bool:
    """Returns True if `path` is a folder and not a link, and then makes it writable."""
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(path, mode | stat.S_IRWXU)
    return stat.S_ISDIR(mode)


def delete(path: str) -> None:
    """Removes a file or a folder. Inner folders are moved to the top first, so that no depth is too great."""
    if not _unlock_folder(path):
        os.unlink(path)
        return
    folders = [path]
    for folder in folders:  # It grows meanwhile.
        for inner in [f"{folder}/{name}" for name in os.listdir(folder)]:
            if _unlock_folder(inner):
                folders.append(_moved_into(path, inner))
            else:
                os.unlink(inner)
    for folder in reversed(folders):
        os.rmdir(folder)


def _moved_into(top: str, folder: str) -> str:
    """Returns where the folder is now. An overlay cannot move a lower folder that has a long path."""
    try:
        os.rename(folder, moved := f"{top}/{os.urandom(12).hex()}")
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return folder
    return moved
