"""Gathers changes to any number of files in memory, and then writes all of them or none."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress

from llmfun_worker.files.access import WorkareaPath, shown
from llmfun_worker.files.notebook import Notebook, written_notebook
from llmfun_worker.files.text_file import Encoding, TextFile
from llmfun_worker.protocol import Refusal

_MOST_BYTES = 8 << 20
_MOST_BYTES_IN_ALL = 64 << 20


def _read(path: WorkareaPath) -> bytes | None:
    with path.open() as file:
        return None if os.fstat(file.fileno()).st_size > _MOST_BYTES else file.read()


def _in_old_form(content: str, old: TextFile | None) -> bytes:
    """Encodes `content` with the old file's encoding and line endings, which readFile does not show."""
    if old is None:
        return TextFile("", Encoding()).encode(content)
    text = content if "\r" in content else content.replace("\n", old.ending)
    return old.rewrite(text.removeprefix("\ufeff") if old.encoding.mark else text)


def _decoded(data: bytes | None) -> TextFile | None:
    return None if data is None else TextFile.decode(data)


class FileChange:
    """What one path holds on the disk, and what it is to hold."""

    def __init__(self, path: WorkareaPath, cells: bool) -> None:
        self.path, self._cells = path, cells
        self.existed = self.exists = os.path.lexists(path.real)
        self.is_link = os.path.islink(path.real)
        is_file = self.existed and not self.is_link
        self.old = self.data = _read(path) if is_file else None  # None also for a link, or a large file.
        self.mode = stat.S_IMODE(os.stat(path.real).st_mode) if is_file else None
        self.before = self.as_read(self.data)
        self.origin = ""  # The path that it was moved from.
        self.is_whole = False  # True if all of its content was given.

    def check_writable(self) -> None:
        if self.mode is not None and not self.mode & 0o222:
            with self.path.explained():
                raise OSError(errno.EACCES, "The file is read-only")

    def as_read(self, data: bytes | None) -> str:
        """Returns the text that readFile shows for `data`, which is what edits and their reports go by."""
        if not (file := _decoded(data)):
            return ""
        notebook = self.notebook(file)
        return notebook.view if notebook else file.text

    def notebook(self, file: TextFile) -> Notebook | None:
        return Notebook.parse(self.path.name, file.text) if self._cells else None

    @property
    def file(self) -> TextFile | None:
        return _decoded(self.data)


class Transaction:
    """Each step sees the earlier ones. A step that cannot be made raises `Refusal`."""

    def __init__(self, root: str, cells: bool = True) -> None:
        self._root, self._cells = root, cells
        self._changes: dict[str, FileChange] = {}

    def edit(self, given: str, change: Callable[[TextFile], str], creates: bool = False) -> None:
        target = self._target(given) if creates else self._existing(given)
        target.check_writable()
        file = self._text_of(target) if target.exists else TextFile("", Encoding())
        try:
            notebook = target.notebook(file)
            text = notebook.saved(change(TextFile(notebook.view, Encoding()))) if notebook else change(file)
            data = file.encode(text)
        except Refusal as refusal:
            raise Refusal(shown(f"{target.path.name} is unchanged. {refusal}")) from None
        target.exists, target.data = True, data

    def write(self, given: str, content: str) -> FileChange:
        target = self._new(given)
        target.check_writable()
        old = _decoded(target.old)
        is_unread = target.exists and target.data is None
        if self._cells:
            before = None if is_unread else old.text if old else ""
            content = written_notebook(target.path.name, before, content)
        target.exists, target.data, target.is_whole = True, _in_old_form(content, old), True
        return target

    def delete(self, given: str) -> None:
        target = self._existing(given, follow=False)
        target.exists, target.data, target.origin = False, None, ""

    def move(self, given: str, destination: str) -> None:
        source, target = self._existing(given, follow=False), self._new(destination)
        name = source.path.name
        if source is target:
            return
        if source.data is None:
            raise Refusal(f"{name} is a link or over {_MOST_BYTES >> 20} MB. Move it with executeCommand.")
        if target.exists:
            raise Refusal(f"{name} cannot move to {target.path.name}, which exists. Delete that first.")
        target.exists, target.data, target.mode = True, source.data, source.mode
        target.before = source.before
        target.origin, target.is_whole = source.origin or (name if source.existed else ""), source.is_whole
        self.delete(given)

    def changes(self) -> list[FileChange]:
        """Returns the paths that differ from the disk."""
        everything = self._changes.values()
        return [each for each in everything if (each.exists, each.data) != (each.existed, each.old)]

    def commit(self) -> None:
        """Writes the changes. If one fails, such as on a full disk, those before it are taken back."""
        changes, removed = self.changes(), []
        with ExitStack() as undo:
            for change in changes:
                if change.existed and (change.old is None or change.origin or not change.exists):
                    removed.append(_set_aside(change.path, undo))
            for change in changes:
                if change.data is not None:
                    _write(change, change.data, undo)
            undo.pop_all()
        for path in removed:
            os.unlink(path)

    def _target(self, given: str, follow: bool = True) -> FileChange:
        path = WorkareaPath(self._root, given, follow=False)
        known = self._changes.get(path.real)
        # A link that this transaction deleted or replaced leads nowhere any more.
        if follow and not (known and known.is_link and (not known.exists or known.data is not None)):
            path = WorkareaPath(self._root, given)
        if path.real not in self._changes:
            if sum(len(each.data or each.old or b"") for each in self._changes.values()) > _MOST_BYTES_IN_ALL:
                raise Refusal(f"The files have over {_MOST_BYTES_IN_ALL >> 20} MB. Change fewer at a time.")
            with path.explained():
                self._changes[path.real] = FileChange(path, self._cells)
        return self._changes[path.real]

    def _existing(self, given: str, follow: bool = True) -> FileChange:
        target = self._target(given, follow)
        if target.existed and not target.exists:
            raise Refusal(f"{target.path.name} was deleted or moved earlier in this call.")
        if not target.exists:
            with target.path.explained():
                os.lstat(target.path.real)
        return target

    def _new(self, given: str) -> FileChange:
        if given.endswith("/"):
            raise Refusal(f"{shown(given)} names a folder. Give a file's path; its folders are made for you.")
        return self._target(given)

    @staticmethod
    def _text_of(target: FileChange) -> TextFile:
        if file := target.file:
            return file
        raise Refusal(
            f"{target.path.name} is binary or over {_MOST_BYTES >> 20} MB. Change it with executeCommand."
        )


def _set_aside(path: WorkareaPath, undo: ExitStack) -> str:
    aside = os.path.join(os.path.dirname(path.real), f".llmfun-{os.urandom(6).hex()}.tmp")
    with path.explained():
        os.rename(path.real, aside)
    undo.callback(os.rename, aside, path.real)
    return aside


def _write(change: FileChange, data: bytes, undo: ExitStack) -> None:
    path, folders = change.path, []
    folder = os.path.dirname(path.real)
    while not os.path.lexists(folder):
        folders.append(folder)
        folder = os.path.dirname(folder)
    for folder in reversed(folders):
        undo.callback(_remove_folder, folder)
    is_there = os.path.lexists(path.real)
    with path.explained():
        path.write(data)
        if is_there and change.old is not None:
            undo.callback(path.write, change.old)
            return
        undo.callback(os.unlink, path.real)
        if change.mode is not None:
            os.chmod(path.real, change.mode)


def _remove_folder(folder: str) -> None:
    with suppress(OSError):  # It may never have been made, or a command may have put a file in it.
        os.rmdir(folder)
