"""Careful file access on the host: guarded reads of untrusted folders, and crash-safe writes."""

import fcntl
import os
import re
import shutil
import stat
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from llmfun import logs
from llmfun.errors import UnsafeFile, UsageError

MAX_FILE_BYTES = 1 << 20
_DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"))
# HFS+ skips these characters when it compares names.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
# NTFS also drops trailing dots and spaces, has short names and streams, and splits at a backslash.
_GIT = re.compile(r"(?:^|[/\\])(?:\.git|git~\d)[. ]*(?:[/\\:]|\Z)")


def fold(path: str) -> str:
    """Normalises a path, so that spellings which a file system treats as one file compare equal."""
    if path.isascii():
        return path.lower()
    return unicodedata.normalize("NFD", _INVISIBLE.sub("", path)).casefold()


def names_git(path: str) -> bool:
    return "git" in (folded := fold(path)) and _GIT.search(folded) is not None


def read_inside(root: Path, path: str | Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Reads a regular file that resolves inside `root`, and not into a `.git` folder, where tokens live.

    Raises `UnsafeFile` for any other kind of file, and `OSError` for a missing or unreadable one.
    """
    root = Path(os.path.realpath(root))
    target = Path(os.path.realpath(root / path))
    if not target.is_relative_to(root):
        raise UnsafeFile(f"{path} leads outside {root}, so it was not read.")
    if names_git(str(target.relative_to(root))):
        raise UnsafeFile(f"{path} leads into .git, so it was not read.")
    return read_regular(target, limit)


def holds_home(folder: Path) -> bool:
    """Returns True if the folder holds the home folder, which makes its files and links the user's own.

    That lifts checks, so a link on the way to the home folder is not resolved to find a match.
    """
    return Path.home().is_relative_to(folder)


def typed_path(path: str | Path) -> Path:
    """Makes a path that the user typed absolute, and follows no link."""
    # `Path.expanduser` would raise for a name such as `~$draft.docx`, which is no user's.
    return Path(os.path.abspath(os.path.expanduser(path)))


def lies_in(project: Path, path: Path) -> bool:
    """Returns True if the project controls `path`: it or a folder above it resolves into the project."""
    root = os.path.realpath(project)
    return any(Path(os.path.realpath(step)).is_relative_to(root) for step in (path, *path.parents))


def locate(path: Path, project: Path) -> Path:
    """Resolves a path that the user typed. Raises `UsageError` if a symlink leads it out of the project."""
    typed = typed_path(path)
    real = Path(os.path.realpath(typed))
    if lies_in(project, typed) and not real.is_relative_to(project):
        raise UsageError(f"{path} leads out of the project through a link. If you mean {real}, name that.")
    return real


def read_regular(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Reads a regular file of at most `limit` bytes, without following a final link or waiting on a pipe."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise UnsafeFile(f"{path} is not a regular file, so it was not read.")
        if status.st_size > limit:
            raise UnsafeFile(f"{path} is larger than the limit of {limit:,} bytes, so it was not read.")
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(status.st_size)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Atomically replaces a file, readable only by its owner. `durable` also syncs it to disk."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def write_output(path: Path, data: bytes, project: Path | None = None) -> None:
    """Writes to an output path that the user named. A device is appended to, and a file is replaced.

    No link in the current folder, or in `project`, can lead the write elsewhere.
    """
    if project and not holds_home(project):
        locate(path.parent, project)
    try:
        if path == Path("/dev/stdout"):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        elif path.absolute().parent in _DEVICE_FOLDERS:
            with path.open("ab") as device:
                device.write(data)
        else:
            _replace_file(path, data)
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}. Choose another path.") from error


def _replace_file(path: Path, data: bytes) -> None:
    """Replaces the file instead of opening it, since in an untrusted checkout it may be a symlink."""
    if not holds_home(Path.cwd()):
        locate(path.parent, Path.cwd())
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data, durable=False)
    os.umask(umask := os.umask(0o077))
    path.chmod(0o666 & ~umask)


def set_aside(path: Path, reason: object, *, copy: bool = False) -> Path:
    """Moves or copies a damaged file to `<name>.corrupt`, keeping earlier ones, and warns about it."""
    target = path.with_name(f"{path.name}.corrupt")
    number = 1
    while target.exists():
        number += 1
        target = path.with_name(f"{path.name}.{number}.corrupt")
    (shutil.copy if copy else os.rename)(path, target)
    logs.warning(f"{path} is damaged ({reason}). It was kept as {target.name}.")
    return target


@contextmanager
def locked(path: Path, *, wait: bool = True, shared: bool = False) -> Iterator[None]:
    """Holds a file lock, which is freed if the process dies. Unless `wait`, may raise `BlockingIOError`."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def try_lock(stack: ExitStack, path: Path) -> bool:
    """Takes a file lock for as long as `stack` is open. Returns False if another process has it."""
    try:
        stack.enter_context(locked(path, wait=False))
    except BlockingIOError:
        return False
    return True
