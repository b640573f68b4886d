"""Packs what an environment's setup added to the workarea and HOME, and unpacks it into new ones."""

import io
import os
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from llmfun_worker.protocol import (
    MAX_DATA,
    CacheBeginRequest,
    CachePackRequest,
    CacheUnpackRequest,
    Done,
    Refusal,
    SetupMarkRequest,
    SetupState,
    SetupStateRequest,
)
from llmfun_worker.runtime.calls import Call

if TYPE_CHECKING:  # Importing it would slow every worker's start.
    from tarfile import TarFile, TarInfo

_MARKER = ".llmfun-setup"
_LEFT_OUT = {"workarea/.git", f"home/{_MARKER}", "home/.cache/pip", "home/.npm/_cacache", "home/.npm/_logs"}
_SIGNS_OF_USE = (f"home/{_MARKER}", "home/.local/lib", "workarea/.venv", "workarea/node_modules")

_before: list[set[str]] = []  # The names that were there when setup began.


@SetupStateRequest.handler
def setup_state(request: SetupStateRequest, call: Call) -> SetupState:
    marker = _path(call, f"home/{_MARKER}")
    done = os.readlink(marker) if os.path.islink(marker) else ""
    return SetupState(done=done, fresh=not any(os.path.lexists(_path(call, name)) for name in _SIGNS_OF_USE))


@SetupMarkRequest.handler
def setup_mark(request: SetupMarkRequest, call: Call) -> Done:
    """Writes the marker as a link, since a link is written atomically and reading one never blocks."""
    marker = _path(call, f"home/{_MARKER}")
    if os.path.lexists(marker):
        os.unlink(marker)
    os.symlink(request.done, marker)
    return Done()


@CacheBeginRequest.handler
def cache_begin(request: CacheBeginRequest, call: Call) -> Done:
    _before[:] = [set(_names(call))]
    return Done()


@CachePackRequest.handler
def cache_pack(request: CachePackRequest, call: Call) -> Done:
    import tarfile

    if not _before:
        raise Refusal("The container was replaced during setup.")
    before, within = _before.pop(), request.within
    with tarfile.open(fileobj=_CallFile(call), mode="w|", bufsize=MAX_DATA) as archive:
        for name in _names(call):
            if name not in before and (not within or os.path.commonpath([name, within]) in (name, within)):
                _add(archive, name, _path(call, name))
    return Done()


@CacheUnpackRequest.handler
def cache_unpack(request: CacheUnpackRequest, call: Call) -> Done:
    """Unpacks the archive. It replaces no file, since the project's own are newer than the cache."""
    import tarfile

    folders = {name for name in ("workarea", "home", *_names(call)) if _is_folder(_path(call, name))}
    with tarfile.open(fileobj=_CallFile(call), mode="r|", bufsize=MAX_DATA) as archive:
        for member in archive:
            if os.path.dirname(member.name) in folders and not os.path.lexists(_path(call, member.name)):
                _extract(archive, member, _path(call, member.name))
                folders.update([member.name] if member.isdir() else [])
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
                if (name := f"{folder}/{entry.name}") not in _LEFT_OUT:
                    yield name
                    folders += [name] if entry.is_dir(follow_symlinks=False) else []


def _add(archive: "TarFile", name: str, path: str) -> None:
    import tarfile

    status, member = os.lstat(path), tarfile.TarInfo(name)
    member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISREG(status.st_mode):
        member.size = status.st_size
        with open(path, "rb") as file:
            archive.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        archive.addfile(member)
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)


def _extract(archive: "TarFile", member: "TarInfo", path: str) -> None:
    if member.isdir():
        os.mkdir(path, member.mode | 0o700)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif source := archive.extractfile(member):
        try:
            with open(path, "xb") as file:
                file.writelines(iter(lambda: source.read(MAX_DATA), b""))
        except Exception:
            os.unlink(path)  # A partial file would be mistaken for a complete one.
            raise
        os.chmod(path, member.mode)
        os.utime(path, (member.mtime, member.mtime))


class _CallFile(io.RawIOBase):
    """Adapts a call's input and output streams to the file interface that `tarfile` needs."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def read(self, size: int = -1) -> bytes:
        return self._call.read()

    def write(self, data: Any) -> int:
        self._call.write(bytes(data))
        return len(data)
