"""Operations that read, list and remove the workarea's files."""

import os
from collections import deque
from collections.abc import Iterator

from llmfun_worker.files.access import BULKY_FOLDERS, WorkareaPath, shown
from llmfun_worker.files.text_pages import as_text, count_lines, read_page
from llmfun_worker.protocol import (
    CountLinesInFileRequest,
    ListDirectoryRequest,
    ReadBytesRequest,
    ReadFileRequest,
    Refusal,
    RemoveFileRequest,
    SizeReply,
    TextReply,
)
from llmfun_worker.runtime.calls import Call

_CHUNK = 1 << 16
_NOTE_BYTES = 150


@ReadFileRequest.handler
def read_file(request: ReadFileRequest, call: Call) -> TextReply:
    path = WorkareaPath(call.root, request.path)
    with path.explained(), path.open() as file, as_text(file, path.name) as text:
        return TextReply(text=read_page(text, request.start, request.count, request.numbered, request.budget))


@ReadBytesRequest.handler
def read_bytes(request: ReadBytesRequest, call: Call) -> SizeReply:
    path, limit = WorkareaPath(call.root, request.path), request.limit
    with path.explained(), path.open() as file:
        if (size := os.fstat(file.fileno()).st_size) > limit:
            raise Refusal(f"{path.name} has {size:,} bytes, over the limit of {limit:,}. Use a smaller file.")
        while chunk := file.read(_CHUNK):
            call.write(chunk)
        return SizeReply(size=file.tell())


@CountLinesInFileRequest.handler
def count_lines_in_file(request: CountLinesInFileRequest, call: Call) -> TextReply:
    path = WorkareaPath(call.root, request.path)
    with path.explained(), path.open() as file, as_text(file, path.name) as text:
        return TextReply(text=str(count_lines(text)))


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
    room = request.budget - _NOTE_BYTES
    with path.explained():
        for line in _entries(path, request.recursive):
            room -= len(line.encode()) + 1
            if room < 0 or len(lines) == request.most:
                note = f"[Cut after {len(lines)} entries. List a subfolder, or use executeCommand with find.]"
                return TextReply(text="\n".join([*sorted(lines), note]))
            lines.append(line)
    return TextReply(text="\n".join(sorted(lines)) or "(The folder is empty.)")


def _entries(path: WorkareaPath, recursive: bool) -> Iterator[str]:
    """Goes level by level, so that a cut listing still shows the whole top of the tree."""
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
            yield shown(entry.path[len(path.root) + 1 :] + detail).replace("\n", "\\n")


def _detail(entry: os.DirEntry[str]) -> str:
    try:
        if entry.is_symlink():
            return f" -> {os.readlink(entry.path)}"
        return "/" if entry.is_dir() else f" ({entry.stat().st_size})"
    except FileNotFoundError:
        return " (just removed)"
