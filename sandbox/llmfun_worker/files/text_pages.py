"""Reads part of a text file of any size, in bounded memory."""

import io
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from llmfun_worker.files.text_file import NUMBER_MARK, detect_encoding
from llmfun_worker.protocol import Refusal

_CHUNK = 1 << 16
_SAMPLE_BYTES = 1 << 20
_NOTE_BYTES = 200


def as_text(file: BinaryIO, name: str) -> TextIO:
    sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        sample = sample.rstrip(bytes(range(0x80, 0x100)))  # The cut may have split a character.
    encoding = detect_encoding(sample)
    if encoding is None:
        raise Refusal(f"{name} is a binary file. Inspect it with executeCommand, such as od -c.")
    file.seek(len(encoding.mark))
    return io.TextIOWrapper(file, encoding.name, "replace", newline="\n")


def count_lines(text: TextIO) -> int:
    """Counts from the current position. A last line counts even without its newline."""
    count, last = 0, "\n"
    while chunk := text.read(_CHUNK):
        count += chunk.count("\n")
        last = chunk[-1]
    return count + (last != "\n")


def read_page(text: TextIO, start: int, count: int, numbered: bool, budget: int) -> str:
    """Up to `count` lines from `start`, which counts from the end if negative, and how to go on."""
    if start < 0:
        origin = text.tell()
        start = max(count_lines(text) + start + 1, 1)
        text.seek(origin)
    room = max(budget - _NOTE_BYTES, 80)
    page: list[str] = []
    number = 0
    for number, line in enumerate(_lines(text, room), 1):
        if number < start:
            continue
        entry = f"{number}{NUMBER_MARK}{line}" if numbered else line
        size = len(entry.encode()) + 1
        if page and (size > room or len(page) == count):
            return _with_next_step(page, start, number + count_lines(text))
        page.append(entry if size <= room else _cut_line(entry, number, room))
        room -= size
    if number and not page:
        raise Refusal(f"The file ends at line {number}. Give a smaller startLine.")
    return "\n".join(page) if page else "(The file is empty.)"


def _lines(text: TextIO, longest: int) -> Iterator[str]:
    """Lines without their endings. What lies past `longest` characters is dropped."""
    while line := text.readline(longest):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(_CHUNK)
        yield line.removesuffix("\n").removesuffix("\r")


def _cut_line(entry: str, number: int, room: int) -> str:
    kept = entry.encode()[:room].decode(errors="ignore")
    return f"{kept}\n[Line {number} is cut. For the rest use executeCommand with cut -c.]"


def _with_next_step(page: list[str], start: int, total: int) -> str:
    last = start + len(page) - 1
    return "\n".join([*page, f"[Lines {start}-{last} of {total}. For more, use startLine {last + 1}.]"])
