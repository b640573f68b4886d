"""Gives file operations paths that stay in the workarea, atomic writes, and errors that say what to do."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from itertools import islice

from llmfun_worker.protocol import Refusal

# A directory walk lists these folders but does not enter them, unless it starts there.
BULKY_FOLDERS = (
    ".git",
    ".venv",
    "node_modules",
    "__pycache__",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
)
_MOUNT_POINT = "/workarea/"
_MOST_FOLDERS_SEARCHED = 300
_ADVICE = {
    errno.EACCES: "Change its permissions with executeCommand (chmod), or use another path.",
    errno.EISDIR: "Give the path of a file in it.",
    errno.ENOTDIR: "Part of the path is a file, not a folder. Use another path.",
    errno.EEXIST: "Part of the path is a file, not a folder. Use another path.",
    errno.ENOSPC: "Delete large files, then try again.",
    errno.ENOTEMPTY: "Set recursive to true to delete all that is in it.",
}


def shown(text: str) -> str:
    """Escapes the bytes that are not UTF-8, which JSON cannot carry."""
    return text.encode(errors="backslashreplace").decode()


class WorkareaPath:
    """A path that the model gave, with its links resolved. `real` is absolute, and `name` is relative."""

    def __init__(self, root: str, given: str, *, follow: bool = True) -> None:
        self.root = os.path.realpath(root)
        if "\0" in given:
            raise Refusal("path has a NUL character. Give a path such as src/main.py.")
        # Commands print absolute paths, and models pass them on.
        inside = given[len(_MOUNT_POINT) :] if f"{given}/".startswith(_MOUNT_POINT) else given
        joined = os.path.join(self.root, inside)
        if follow:
            self.real = os.path.realpath(joined)
        else:
            folder, last = os.path.split(joined.rstrip("/"))
            self.real = os.path.normpath(os.path.join(os.path.realpath(folder), last))
        if not f"{self.real}/".startswith(f"{self.root}/"):
            raise Refusal(
                f"{shown(given)} is outside the project. Give a path relative to the project's root."
            )
        self.relative = self.real[len(self.root) + 1 :] or "."
        self.name = shown(self.relative)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns an `OSError` into a `Refusal` with advice for the model."""
        try:
            yield
        except FileNotFoundError:
            raise Refusal(f"{self.name} does not exist. {self._alternatives()}") from None
        except OSError as error:
            advice = _ADVICE.get(error.errno or 0, "Use another path.")
            raise Refusal(f"{self.name}: {error.strerror}. {advice}") from None

    def open(self) -> BufferedReader:
        """Opens a regular file for reading, without waiting on a pipe."""
        descriptor = os.open(self.real, os.O_RDONLY | os.O_NONBLOCK)
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISREG(mode):
            return open(descriptor, "rb")
        os.close(descriptor)
        if stat.S_ISDIR(mode):
            raise Refusal(f"{self.name} is a folder. Give the path of a file. {self._contents(self.real)}")
        raise Refusal(f"{self.name} is not a regular file. Use another path.")

    def write(self, data: bytes) -> None:
        """Writes the file atomically. An existing file keeps its mode; a new one follows the umask."""
        mode = os.stat(self.real).st_mode if os.path.lexists(self.real) else None
        if mode is not None and not mode & 0o222:
            raise OSError(errno.EACCES, "The file is read-only")
        folder = os.path.dirname(self.real)
        os.makedirs(folder, exist_ok=True)
        temporary = os.path.join(folder, f".llmfun-{os.urandom(6).hex()}.tmp")
        try:
            with open(temporary, "xb") as file:
                if mode is not None:
                    os.fchmod(file.fileno(), stat.S_IMODE(mode))
                file.write(data)
            os.replace(temporary, self.real)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(temporary)
            raise

    def _alternatives(self) -> str:
        if namesakes := self._namesakes():
            return f"Did you mean {' or '.join(namesakes[:3])}?"
        folder = os.path.dirname(self.real)
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return self._contents(folder)

    def _namesakes(self) -> list[str]:
        wanted = os.path.basename(self.real).lower()
        found = []
        for folder, folders, files in islice(os.walk(self.root), _MOST_FOLDERS_SEARCHED):
            folders[:] = sorted(set(folders).difference(BULKY_FOLDERS))
            found += [os.path.join(folder, name) for name in (*files, *folders) if name.lower() == wanted]
        return [shown(os.path.relpath(path, self.root)) for path in found]

    def _contents(self, folder: str) -> str:
        """Lists a folder's paths, most similar first, since a small model can copy a path but not search."""
        from difflib import get_close_matches

        try:
            names = sorted(set(os.listdir(folder)).difference(BULKY_FOLDERS))
        except PermissionError:
            return "Its folder cannot be read."
        alike = get_close_matches(os.path.basename(self.real), names[:2000])
        paths = [os.path.join(folder, name) for name in list(dict.fromkeys(alike + names))[:8]]
        listed = [os.path.relpath(path, self.root) + "/" * os.path.isdir(path) for path in paths]
        return shown(f"Paths that exist: {', '.join(listed)}") if listed else "The folder is empty."
