"""A branch's diff as the model reads it: numbered rows, of which llmfun knows which it has been shown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from llmfun.changes.diffing.diff import MODES, FileDiff, Hunk, shown_line
from llmfun.changes.reviewing.callouts import is_unseen_code
from llmfun.project.paths import shown
from llmfun.text import size_of

Side = Literal["head", "base"]

MAX_FILE_BYTES, MAX_BYTES = 1 << 20, 16 << 20  # Of one file's diff, and of the whole.
_ROW_CHARACTERS = 200  # A longer line goes on in the next row, so that any window has room for a row.
_GENERATED = re.compile(
    r"(?:[.-]lock(?:\.json|\.yaml)?|shrinkwrap\.json|go\.sum|\.min\.(?:js|css)|\.map|\.snap)$"
)


@dataclass(frozen=True)
class ChangedFile:
    path: str  # In the project.
    source: str | None  # The path that it was moved from.
    heading: str
    rows: range
    lines: dict[Side, list[range]]  # Each hunk's.
    removed: frozenset[int]  # Base's lines that head lacks.
    is_deleted: bool
    is_shown: bool  # False if it is binary or too large.
    is_padded: bool  # It has new text or code, which its size or binary data keeps from the model.


def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path))


class NumberedDiff:
    """The files are in the order of their paths, but lock files and other generated ones come last."""

    def __init__(self, files: Sequence[FileDiff]) -> None:
        self.files: list[ChangedFile] = []
        self._rows: list[str] = []
        self._room = MAX_BYTES
        for file in sorted(files, key=lambda file: (is_generated(file.path), file.path)):
            self.files.append(self._add(file))
        self._seen = bytearray(len(self._rows))
        self._by_name = {shown(name): file for file in self.files for name in (file.source,) if name}
        self._by_name |= {shown(file.path): file for file in self.files}

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def names(self) -> list[str]:
        return [shown(file.path) for file in self.files]

    @property
    def first_unread(self) -> int | None:
        return row if (row := self._seen.find(0)) >= 0 else None

    @property
    def rows_read(self) -> int:
        return self._seen.count(1)

    def find(self, name: str) -> ChangedFile | None:
        """Returns the file that has this path, or had it before it was moved."""
        return self._by_name.get(shown(name))

    def unread(self) -> list[ChangedFile]:
        return [file for file in self.files if 0 in self._seen[file.rows.start : file.rows.stop]]

    def read(self, start: int, room: int) -> tuple[str, int]:
        """Returns the rows that fit `room` bytes, and where the next ones start. They now count as read."""
        current = next(file for file in self.files if start in file.rows)
        taken = [] if start == current.rows.start else [f"=== {current.heading}, continued"]
        room, end = room - sum(map(size_of, taken)), start
        while end < len(self._rows) and ((room := room - size_of(self._rows[end]) - 1) > 0 or end == start):
            end += 1
        self._seen[start:end] = b"\1" * (end - start)
        return "\n".join([*taken, *self._rows[start:end]]), end

    def _add(self, file: FileDiff) -> ChangedFile:
        hunks, heading, start = file.hunks or [], _heading(file), len(self._rows)
        size = sum(len(line) for hunk in hunks for line in hunk.lines)
        is_shown = file.hunks is not None and size <= min(MAX_FILE_BYTES, self._room)
        self._rows += [f"=== {heading}", *filter(None, [file.note])]
        numbered = [row for hunk in hunks if is_shown for row in _numbered(hunk)]
        self._room -= size * is_shown
        self._rows += [row for line in numbered for row in _rows(*line)]
        if not is_shown:
            self._rows.append("It is binary or too large, so its changes are not shown.")
        # With a note, the hunks are those of a conversion or an excerpt, and a forge has no such lines.
        spans = [] if file.note else [(hunk.old, hunk.new) for hunk in hunks]
        return ChangedFile(
            file.path,
            file.source,
            heading,
            range(start, len(self._rows)),
            {"base": [old for old, _ in spans if old], "head": [new for _, new in spans if new]},
            frozenset(n for hunk in hunks if spans for sign, n, _ in _numbered(hunk) if sign == "-"),
            not file.edit.new,
            is_shown,
            bool(hunks and file.edit.new and not is_shown) or is_unseen_code(file.path, file.edit, file.read),
        )


def _heading(file: FileDiff) -> str:
    modes = [MODES[entry.kind] for entry in file.edit if entry]
    notes = [f"{file.status} from {shown(file.source)}" if file.source else file.status]
    notes += [f"+{file.count(b'+')} -{file.count(b'-')}"] if file.hunks else []
    notes += [f"mode {' to '.join(modes)}"] if len(set(modes)) > 1 or modes == ["100755"] else []
    notes += ["a link"] if modes[-1] == "120000" else []
    return f"{shown(file.path)} ({', '.join(notes)})"


def _numbered(hunk: Hunk) -> Iterator[tuple[str, int, bytes]]:
    """Yields each line's sign, number and text. A removed line has base's number, and any other head's."""
    old, new = hunk.old.start, hunk.new.start
    yield "@", 0, hunk.header[1:].encode()
    for line in hunk.bare_lines():
        sign, text = chr(line[0]), line[1:]
        yield sign, {"-": old, "\\": 0}.get(sign, new), text
        old, new = old + (sign in " -"), new + (sign in " +")


def _rows(sign: str, number: int, line: bytes) -> Iterator[str]:
    text = shown_line(line)
    for start in range(0, len(text) or 1, _ROW_CHARACTERS):
        label = f"{number}{'…' if start else '→'}" if number else ""
        yield f"{sign}{label}{text[start : start + _ROW_CHARACTERS]}"
