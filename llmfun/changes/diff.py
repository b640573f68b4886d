"""The difference between two versions of a file, and how to write it as a patch that `git apply` takes."""

import base64
import hashlib
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from llmfun.changes.blobs import naming
from llmfun.changes.lines import LineChange, Lines, compare, is_text, split
from llmfun.changes.snapshot import EXECUTABLE, FILE, LINK, Edit, TreeEntry
from llmfun.text import printable

MODES = {FILE: "100644", EXECUTABLE: "100755", LINK: "120000"}
_CONTEXT = 3
_BINARY_LINE = 52
_LENGTHS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_NEEDS_QUOTES = re.compile(rb'[^ -~]|["\\]')
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]")


class Hunk(NamedTuple):
    header: str
    lines: list[bytes]  # Each starts with a space, `-`, `+` or a backslash, and ends in LF.


@dataclass(frozen=True)
class FileDiff:
    """One file's change. Its contents are read on demand, so that a long list of these stays small."""

    path: str
    edit: Edit
    read: Callable[[bytes], bytes]
    call_out: str | None = None

    @property
    def status(self) -> str:
        return "added" if not self.edit.old else "deleted" if not self.edit.new else "modified"

    @cached_property
    def hunks(self) -> list[Hunk] | None:
        """The changed lines with their context, or None for a binary file."""
        old, new = map(self.data, self.edit)
        return list(_hunks(split(old), split(new))) if is_text(old) and is_text(new) else None

    def count(self, sign: bytes) -> int:
        """Returns the number of lines that are added (`+`) or removed (`-`)."""
        return sum(line.startswith(sign) for hunk in self.hunks or () for line in hunk.lines)

    def data(self, entry: TreeEntry | None) -> bytes:
        with naming(self.path):
            return self.read(entry.digest) if entry else b""

    def patch(self) -> bytes:
        old, new = self.edit
        if old and new and (old.kind == LINK) != (new.kind == LINK):
            halves = (Edit(old, None), Edit(None, new))
            return b"".join(FileDiff(self.path, half, self.read).patch() for half in halves)
        names = _quote("a/" + self.path), _quote("b/" + self.path)
        header = f"diff --git {names[0]} {names[1]}\n{_modes(old, new)}"
        if old and new and old.digest == new.digest:
            return header.encode()
        mode = f" {MODES[old.kind]}" if old and new and old.kind == new.kind else ""
        header += f"index {self._id(old)}..{self._id(new)}{mode}\n"
        text = b"".join(f"{hunk.header}\n".encode() + b"".join(hunk.lines) for hunk in self.hunks or ())
        if self.hunks is not None and not _CONTROL.search(text):
            return (header + self._labels(*names) if text else header).encode() + text
        # Text with control codes becomes a binary patch, which is safe to print, with a readable comment.
        comment = "".join(f"# {printable(line.decode(errors='backslashreplace'))}" for line in split(text))
        return (
            f"{comment}{header}GIT binary patch\n".encode()
            + _literal(self.data(new))
            + _literal(self.data(old))
        )

    def _labels(self, old_name: str, new_name: str) -> str:
        old, new = self.edit
        tab = "\t" if " " in self.path else ""
        return f"--- {old_name + tab if old else '/dev/null'}\n+++ {new_name + tab if new else '/dev/null'}\n"

    def _id(self, entry: TreeEntry | None) -> str:
        """Returns git's full object id, which it needs for a binary patch and for `--3way`."""
        data = self.data(entry)
        blob = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
        blob.update(data)
        return blob.hexdigest() if entry else "0" * 40


def _modes(old: TreeEntry | None, new: TreeEntry | None) -> str:
    if old and new:
        return f"old mode {MODES[old.kind]}\nnew mode {MODES[new.kind]}\n" if old.kind != new.kind else ""
    if new:
        return f"new file mode {MODES[new.kind]}\n"
    return f"deleted file mode {MODES[old.kind]}\n" if old else ""


def _quote(name: str) -> str:
    escaped, count = _NEEDS_QUOTES.subn(lambda match: b"\\%03o" % match[0][0], os.fsencode(name))
    return f'"{escaped.decode()}"' if count or name.endswith(" ") else name


def _literal(data: bytes) -> bytes:
    packed = zlib.compress(data)
    pieces = (packed[start : start + _BINARY_LINE] for start in range(0, len(packed), _BINARY_LINE))
    lines = (b"%c%s\n" % (_LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True)) for piece in pieces)
    return b"literal %d\n%s\n" % (len(data), b"".join(lines))


def _hunks(old: Lines, new: Lines) -> Iterator[Hunk]:
    group: list[LineChange] = []
    for change in compare(old, new):
        if group and change.start - group[-1].end > 2 * _CONTEXT:
            yield _hunk(old, new, group)
            group = []
        group.append(change)
    if group:
        yield _hunk(old, new, group)


def _hunk(old: Lines, new: Lines, group: list[LineChange]) -> Hunk:
    first, last = group[0], group[-1]
    before, after = min(_CONTEXT, first.start), min(_CONTEXT, len(old) - last.end)
    lines: list[bytes] = []
    done = first.start - before
    for change in group:
        lines += _signed(b" ", old[done : change.start]) + _signed(b"-", old[change.start : change.end])
        lines += _signed(b"+", new[change.new_start : change.new_end])
        done = change.end
    lines += _signed(b" ", old[done : done + after])
    spans = _span(first.start - before, done + after), _span(first.new_start - before, last.new_end + after)
    return Hunk(f"@@ -{spans[0]} +{spans[1]} @@", lines)


def _signed(sign: bytes, lines: Lines) -> list[bytes]:
    signed = [sign + line for line in lines]
    if signed and not signed[-1].endswith(b"\n"):
        signed[-1:] = [signed[-1] + b"\n", b"\\ No newline at end of file\n"]
    return signed


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
