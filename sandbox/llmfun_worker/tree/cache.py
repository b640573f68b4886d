"""Packs what setup added to the workarea and HOME, and unpacks it into new ones."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from llmfun_worker.protocol import (
    MAX_DATA,
    CacheBeginRequest,
    CachePackRequest,
    CacheUnpackRequest,
    Done,
    PackReply,
    Refusal,
    SetupMarkRequest,
    SetupState,
    SetupStateRequest,
)
from llmfun_worker.runtime.calls import Call
from llmfun_worker.tree.write import delete

if TYPE_CHECKING:  # Importing it would slow every worker's start.
    from tarfile import TarFile, TarInfo

_MARKER = "home/.llmfun-"  # Followed by its name.
_LEFT_OUT = {"workarea/.git", "home/.cache/pip", "home/.npm/_cacache", "home/.npm/_logs"}
_SIGNS_OF_USE = (f"{_MARKER}setup", "home/.local/lib", "workarea/.venv", "workarea/node_modules")

_before: list[set[str]] = []  # The names that were there when setup began.


@SetupStateRequest.handler
def setup_state(request: SetupStateRequest, call: Call) -> SetupState:
    marker = _path(call, _MARKER + request.name)
    done = os.readlink(marker) if os.path.islink(marker) else ""
    return SetupState(done=done, fresh=not any(os.path.lexists(_path(call, name)) for name in _SIGNS_OF_USE))


@SetupMarkRequest.handler
def setup_mark(request: SetupMarkRequest, call: Call) -> Done:
    """Writes the marker as a link, since a link is written atomically and reading one never blocks."""
    marker = _path(call, _MARKER + request.name)
    if os.path.lexists(marker):
        os.unlink(marker)
    os.symlink(request.done, marker)
    return Done()


@CacheBeginRequest.handler
def cache_begin(request: CacheBeginRequest, call: Call) -> Done:
    _before[:] = [set(_names(call))]
    return Done()


@CachePackRequest.handler
def cache_pack(request: CachePackRequest, call: Call) -> PackReply:
    import tarfile

    if request.added and not _before:
        raise Refusal("The container was replaced during setup.")
    before, added = _before.pop() if request.added else None, False
    whole = tuple(f"{name}/" for name in request.whole)
    leading = {name[:end] for name in whole for end, letter in enumerate(name) if letter == "/"}
    first_names: dict[tuple[int, int], str] = {}
    with tarfile.open(fileobj=_CallFile(call), mode="w|", bufsize=MAX_DATA) as archive:
        for name in _names(call):
            is_named = name in leading or name.startswith(whole)
            if is_named or (before is not None and name not in before):
                _add(archive, name, _path(call, name), first_names)
                added |= not is_named
    return PackReply(added=added)


@CacheUnpackRequest.handler
def cache_unpack(request: CacheUnpackRequest, call: Call) -> Done:
    """Unpacks the archive. It replaces no file unasked, since the project's own are newer than the cache."""
    import tarfile

    folders = {"workarea", "home"}
    stream = _CallFile(call)
    with tarfile.open(fileobj=stream, mode="r:") as archive:  # `r|` copies its buffer at every read.
        for member in archive:
            path, folder = _path(call, member.name), os.path.dirname(member.name)
            if folder not in folders:
                continue
            is_replaced = folder in request.replacing or (request.overwrite and not os.path.isdir(path))
            if is_replaced and os.path.lexists(path):
                delete(path)
            with suppress(FileExistsError):
                _extract(stream, member, path, call)
            if member.isdir() and _is_folder(path):
                folders.add(member.name)
    while call.read():  # The archive's padding.
        pass
    return Done()


def _path(call: Call, name: str) -> str:
    top, _, rest = name.partition("/")
    return os.path.join(call.root if top == "workarea" else call.home, rest)


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _names(call: Call) -> Iterator[str]:
    """Yields the archive name of everything in the workarea and HOME, each folder before what it holds."""
    folders = ["workarea", "home"]
    while folders:
        folder = folders.pop()
        with os.scandir(_path(call, folder)) as entries:
            for entry in entries:
                if (name := f"{folder}/{entry.name}") not in _LEFT_OUT and not name.startswith(_MARKER):
                    yield name
                    folders += [name] if entry.is_dir(follow_symlinks=False) else []


def _add(archive: "TarFile", name: str, path: str, first_names: dict[tuple[int, int], str]) -> None:
    """Adds one entry. A file that has several names, as in uv's and pnpm's stores, is packed once."""
    import tarfile

    status, member = os.lstat(path), tarfile.TarInfo(name)
    member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISREG(status.st_mode):
        first = first_names.setdefault((status.st_dev, status.st_ino), name) if status.st_nlink > 1 else name
        if first != name:
            member.type, member.linkname = tarfile.LNKTYPE, first
            archive.addfile(member)
            return
        member.size = status.st_size
        with open(path, "rb") as file:
            archive.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        archive.addfile(member)
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)


def _extract(stream: "_CallFile", member: "TarInfo", path: str, call: Call) -> None:
    """Raises `FileExistsError` if the path is taken."""
    if member.isdir():
        os.mkdir(path, member.mode | 0o700)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif member.islnk():
        with suppress(FileNotFoundError):  # Its first name lay in a folder that is now a file.
            os.link(_path(call, member.linkname), path, follow_symlinks=False)
    elif member.isreg():
        with open(path, "xb", buffering=0) as file:
            try:
                for piece in stream.pieces(member.size):
                    while piece:
                        piece = piece[file.write(piece) :]
            except Exception:
                os.unlink(path)  # A partial file would be mistaken for a complete one.
                raise
            os.fchmod(file.fileno(), member.mode)
            os.utime(file.fileno(), (member.mtime, member.mtime))


class _CallFile(io.RawIOBase):
    """Adapts a call's input and output streams to the file interface that `tarfile` needs."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._unread = memoryview(b"")
        self._position = 0

    def pieces(self, size: int) -> Iterator[memoryview]:
        """Yields the next `size` bytes of input without copying them. Raises `Refusal` if it ends first."""
        while size > 0:
            if not (unread := self._unread or memoryview(self._call.read())):
                raise Refusal("The archive ends too soon.")
            piece, self._unread = unread[:size], unread[size:]
            size -= len(piece)
            self._position += len(piece)
            yield piece

    def read(self, size: int = -1) -> bytes:
        return b"".join(self.pieces(size))

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Skips forward, which is all that reading an archive in order takes."""
        for _ in self.pieces(offset - self._position):
            pass
        return self._position

    def write(self, data: Any) -> int:
        self._call.write(bytes(data))
        return len(data)
