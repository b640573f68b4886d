"""The difference between two versions of a file, and how to write it as a patch that `git apply` takes."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from llmfun.changes.blobs import data_of
from llmfun.changes.diffing.binary_patch import binary_patch
from llmfun.changes.diffing.lines import LineChange, Lines, compare, split
from llmfun.changes.diffing.readable import readable
from llmfun.changes.snapshot import EXECUTABLE, FILE, LINK, Edit, TreeEntry
from llmfun.project.git.blobs import blob_id
from llmfun.text import revealed

MODES = {FILE: "100644", EXECUTABLE: "100755", LINK: "120000"}
_CONTEXT = 3
_NEEDS_QUOTES = re.compile(rb'[^ -~]|["\\]')
_PLAIN = b"\t\n" + bytes(range(32, 127))
# A form feed, a CRLF and a file's byte order mark are ordinary, so they do not make a patch binary.
_ORDINARY = re.compile("\f|\r(?=\n)|(?<=\n[-+ ])\ufeff")


class Hunk(NamedTuple):
    old: range  # Its lines' numbers. An empty range starts at the line before, as in git.
    new: range
    lines: list[bytes]  # Each starts with a space, `-`, `+` or a backslash, and ends in LF.

    @property
    def header(self) -> str:
        old, new = (f"{s.start}" if len(s) == 1 else f"{s.start},{len(s)}" for s in (self.old, self.new))
        return f"@@ -{old} +{new} @@"

    def bare_lines(self) -> list[bytes]:
        """Returns the lines without their ends. A CR stays unless every line has one, so a change shows."""
        all_crlf = all(line.endswith(b"\r\n") or line.startswith(b"\\") for line in self.lines)
        return [line[:-1].removesuffix(b"\r") if all_crlf else line[:-1] for line in self.lines]


@dataclass(frozen=True)
class FileDiff:
    """One file's change. Its contents are read on demand, so that a long list of these stays small."""

    path: str
    edit: Edit
    read: Callable[[bytes], bytes]
    call_out: str | None = None
    source: str | None = None  # The path that the file was moved from.
    test_change: str | None = None  # What it does to the tests. Unlike a call-out, it never stops `apply`.

    @property
    def status(self) -> str:
        if self.source:
            return "renamed"
        return "added" if not self.edit.old else "deleted" if not self.edit.new else "modified"

    @property
    def hunks(self) -> list[Hunk] | None:
        """The changed lines with their context, or None if they cannot be shown."""
        return self._shown[0]

    @property
    def note(self) -> str:
        """How the hunks differ from the file's own bytes. It is empty if they do not."""
        return self._shown[1]

    @cached_property
    def _shown(self) -> tuple[list[Hunk] | None, str]:
        old, new = self.edit
        if old and new and old.digest == new.digest:
            return [], ""
        return _compared(self.data(old), self.data(new))

    def count(self, sign: bytes) -> int:
        """Returns the number of lines that are added (`+`) or removed (`-`)."""
        return sum(line.startswith(sign) for hunk in self.hunks or () for line in hunk.lines)

    def data(self, entry: TreeEntry | None) -> bytes:
        return data_of(self.read, self.path, entry)

    def patch(self) -> bytes:
        old, new = self.edit
        if old and new and (old.kind == LINK) != (new.kind == LINK):
            halves = (Edit(old, None), Edit(None, new))
            return b"".join(FileDiff(self.path, half, self.read).patch() for half in halves)
        names = _quote(f"a/{self.source or self.path}"), _quote(f"b/{self.path}")
        header = f"diff --git {names[0]} {names[1]}\n{_modes(old, new)}"
        if self.source:
            header += f"rename from {_quote(self.source)}\nrename to {_quote(self.path)}\n"
        if old and new and old.digest == new.digest:
            return header.encode()
        mode = f" {MODES[old.kind]}" if old and new and old.kind == new.kind else ""
        before, after = self.data(old), self.data(new)
        header += f"index {_id(old, before)}..{_id(new, after)}{mode}\n"
        hunks, note = _compared(before, after)
        text = b"".join([f"{hunk.header}\n".encode() + b"".join(hunk.lines) for hunk in hunks or ()])
        if hunks is not None and not note and _shows_itself(text):
            return (header + self._labels(*names) if text else header).encode() + text
        # Any other change becomes a binary patch, which is safe to print, below what can be read of it.
        remarks = [note, *(shown_line(line[:-1].removesuffix(b"\r")) for line in split(text))]
        comment = "".join(f"# {remark}\n" for remark in remarks if remark)
        return (comment + header).encode() + binary_patch(before, after)

    def _labels(self, *names: str) -> str:
        old, new = (
            name + "\t" * (" " in name) if entry else "/dev/null"
            for name, entry in zip(names, self.edit, strict=True)
        )
        return f"--- {old}\n+++ {new}\n"


def _compared(old: bytes, new: bytes) -> tuple[list[Hunk] | None, str]:
    texts = readable(old, new)
    return (list(_hunks(split(texts.old), split(texts.new))), texts.note) if texts else (None, "")


def _id(entry: TreeEntry | None, data: bytes) -> str:
    """Returns git's full object id, which it needs for a binary patch and for `--3way`."""
    return blob_id(data).hex() if entry else "0" * 40


def _modes(old: TreeEntry | None, new: TreeEntry | None) -> str:
    if old and new:
        return f"old mode {MODES[old.kind]}\nnew mode {MODES[new.kind]}\n" if old.kind != new.kind else ""
    if new:
        return f"new file mode {MODES[new.kind]}\n"
    return f"deleted file mode {MODES[old.kind]}\n" if old else ""


def _quote(name: str) -> str:
    escaped, count = _NEEDS_QUOTES.subn(lambda match: b"\\%03o" % match[0][0], os.fsencode(name))
    return f'"{escaped.decode()}"' if count or name.endswith(" ") else name


def shown_line(line: bytes) -> str:
    return revealed(line.decode(errors="backslashreplace"))


def _shows_itself(hunks: bytes) -> bool:
    if not hunks.translate(None, _PLAIN):
        return True
    text = _ORDINARY.sub("", hunks.decode(errors="replace"))
    return revealed(text) == text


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
    return Hunk(*spans, lines)


def _signed(sign: bytes, lines: Lines) -> list[bytes]:
    signed = [sign + line for line in lines]
    if signed and not signed[-1].endswith(b"\n"):
        signed[-1:] = [signed[-1] + b"\n", b"\\ No newline at end of file\n"]
    return signed


def _span(start: int, end: int) -> range:
    return range(start + 1, end + 1) if end > start else range(start, start)
