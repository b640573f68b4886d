"""Operations that read, list and remove the workarea's files. Reading takes bounded memory."""

import io
import os
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from llmfun_worker.files.access import BULKY_FOLDERS, WorkareaPath, shown
from llmfun_worker.files.globs import Globs, alternatives
from llmfun_worker.files.notebook import Notebook
from llmfun_worker.files.outline import outline
from llmfun_worker.files.text_file import NUMBER_MARK, detect_encoding
from llmfun_worker.protocol import (
    CountLinesInFileRequest,
    Done,
    ListDirectoryRequest,
    ReadBytesRequest,
    ReadFileRequest,
    Refusal,
    RemoveFileRequest,
    TextReply,
)
from llmfun_worker.runtime.calls import Call

_CHUNK = 1 << 16
_SAMPLE_BYTES = 1 << 20
_LISTING_NOTE_BYTES = 150
_PAGE_NOTE_BYTES = 200
_FOLDER_ENTRIES = 100
_OUTLINE_BUDGET = 8000  # Below it, a page is too short to share with an outline.
_OUTLINED_FILE_BYTES = 4 << 20
_NOTEBOOK = "[A notebook, shown as its cells; edit it as this text. Lines with #>> are stored outputs.]\n"


@ReadFileRequest.handler
def read_file(request: ReadFileRequest, call: Call) -> TextReply:
    path = WorkareaPath(call.root, request.path)
    if os.path.isdir(path.real):
        listing = ListDirectoryRequest(
            path=request.path, recursive=False, most=_FOLDER_ENTRIES, budget=request.budget // 2
        )
        raise Refusal(
            f"{path.name} is a folder. Read one of its files:\n{list_directory(listing, call).text}"
        )
    with path.explained():
        notebook = Notebook.load(path) if request.cells else None
        with io.BytesIO(notebook.view.encode(errors="replace")) if notebook else path.open() as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            heading = _NOTEBOOK if notebook else ""
            budget = request.budget - len(heading)
            with _as_text(file, path.name) as text:
                is_outlined = request.outline and _OUTLINE_BUDGET <= budget < size <= _OUTLINED_FILE_BYTES
                page = _outlined(text, path.name, request, budget) if is_outlined else ""
                return TextReply(text=heading + (page or _page(text, request, budget)))


@ReadBytesRequest.handler
def read_bytes(request: ReadBytesRequest, call: Call) -> Done:
    path, limit = WorkareaPath(call.root, request.path), request.limit
    with path.explained(), path.open() as file:
        if (size := os.fstat(file.fileno()).st_size) > limit:
            raise Refusal(f"{path.name} has {size:,} bytes, over the limit of {limit:,}. Use a smaller file.")
        while chunk := file.read(_CHUNK):
            call.write(chunk)
    return Done()


@CountLinesInFileRequest.handler
def count_lines_in_file(request: CountLinesInFileRequest, call: Call) -> TextReply:
    path = WorkareaPath(call.root, request.path)
    with path.explained(), path.open() as file, _as_text(file, path.name) as text:
        notebook = Notebook.load(path) if request.cells else None
        return TextReply(text=str(notebook.view.count("\n") if notebook else _count_lines(text)))


@RemoveFileRequest.handler
def remove_file(request: RemoveFileRequest, call: Call) -> TextReply:
    path = WorkareaPath(call.root, request.path, follow=False)
    if path.relative == ".":
        raise Refusal("The project's root cannot be removed. Name a file or folder in it.")
    with path.explained():
        if os.path.islink(path.real) or not os.path.isdir(path.real):
            os.unlink(path.real)
        elif request.recursive:
            import shutil

            shutil.rmtree(path.real)
        else:
            os.rmdir(path.real)
    return TextReply(text=f"Removed {path.name}.")


@ListDirectoryRequest.handler
def list_directory(request: ListDirectoryRequest, call: Call) -> TextReply:
    path = WorkareaPath(call.root, request.path)
    if os.path.isfile(path.real):
        raise Refusal(f"{path.name} is a file. Call readFile for it.")
    lines: list[str] = []
    room = request.budget - _LISTING_NOTE_BYTES
    globs = Globs(alternatives(request.glob), path.root) if request.glob else None
    with path.explained():
        for line in _entries(path, request.recursive or bool(globs), globs):
            room -= len(line.encode()) + 1
            if room < 0 or len(lines) == request.most:
                note = f"[Cut after {len(lines)} entries. List a subfolder, or use executeCommand with find.]"
                return TextReply(text="\n".join([*sorted(lines), note]))
            lines.append(line)
    nothing = "(No file fits that glob.)" if globs else "(The folder is empty.)"
    return TextReply(text="\n".join(sorted(lines)) or nothing)


def _entries(path: WorkareaPath, recursive: bool, globs: Globs | None) -> Iterator[str]:
    """Yields a listing's lines level by level, so that a cut listing still shows the top of the tree."""
    folders = deque([path.real])
    while folders:
        with os.scandir(folders.popleft()) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            detail = _detail(entry)
            if recursive and detail == "/":
                if entry.name in BULKY_FOLDERS or not os.access(entry.path, os.R_OK | os.X_OK):
                    detail = "/ (not entered)"
                else:
                    folders.append(entry.path)
            name = entry.path[len(path.root) + 1 :]
            if not globs or (detail != "/" and globs.match(name)):
                yield shown(name + detail).replace("\n", "\\n")


def _detail(entry: os.DirEntry[str]) -> str:
    try:
        if entry.is_symlink():
            return f" -> {os.readlink(entry.path)}"
        return "/" if entry.is_dir() else f" ({entry.stat().st_size})"
    except FileNotFoundError:
        return " (just removed)"


def _as_text(file: BinaryIO, name: str) -> TextIO:
    sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        sample = sample.rstrip(bytes(range(0x80, 0x100)))  # The cut may have split a character.
    encoding = detect_encoding(sample)
    if encoding is None:
        raise Refusal(f"{name} is a binary file. Inspect it with executeCommand, such as od -c.")
    file.seek(len(encoding.mark))
    return io.TextIOWrapper(file, encoding.name, "replace", newline="\n")


def _count_lines(text: TextIO) -> int:
    """Counts the lines from the current position on. A last line counts even without its newline."""
    count, last = 0, "\n"
    while chunk := text.read(_CHUNK):
        count += chunk.count("\n")
        last = chunk[-1]
    return count + (last != "\n")


def _outlined(text: TextIO, name: str, request: ReadFileRequest, budget: int) -> str:
    """Returns the file's start and an outline of the rest, or an empty string if it has no outline."""
    origin = text.tell()
    page = _page(text, request, budget // 10)
    text.seek(origin)
    entries = outline(name, _lines(text, _CHUNK), page.count("\n"), budget // 3)
    text.seek(origin)
    return (
        "\n".join([page, "[An outline of the rest, by line number. It may be incomplete.]", *entries])
        if entries
        else ""
    )


def _page(text: TextIO, request: ReadFileRequest, budget: int) -> str:
    """Returns up to `count` lines from `start`, with a note on how to read on if more follow."""
    if (start := request.start) < 0:
        origin = text.tell()
        start = max(_count_lines(text) + start + 1, 1)
        text.seek(origin)
    room = max(budget - _PAGE_NOTE_BYTES, 80)
    page: list[str] = []
    number = 0
    for number, line in enumerate(_lines(text, room), 1):
        if number < start:
            continue
        entry = f"{number}{NUMBER_MARK}{line}" if request.numbered else line
        size = len(entry.encode()) + 1
        if page and (size > room or len(page) == request.count):
            total = number + _count_lines(text)
            note = f"[Lines {start}-{number - 1} of {total}. For more, use startLine {number}.]"
            return "\n".join([*page, note])
        page.append(entry if size <= room else _cut_line(entry, number, room))
        room -= size
    if number and not page:
        raise Refusal(f"The file ends at line {number}. Give a smaller startLine.")
    return "\n".join(page) if page else "(The file is empty.)"


def _lines(text: TextIO, longest: int) -> Iterator[str]:
    """Yields lines without their endings, each cut to `longest` characters."""
    while line := text.readline(longest):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(_CHUNK)
        yield line.removesuffix("\n").removesuffix("\r")


def _cut_line(entry: str, number: int, room: int) -> str:
    kept = entry.encode()[:room].decode(errors="ignore")
    return f"{kept}\n[Line {number} is cut. For the rest use executeCommand with cut -c.]"
