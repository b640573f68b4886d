"""Searches the workarea with ripgrep, or with the system's grep in a host environment that lacks it."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from llmfun_worker.files.access import WorkareaPath, shown
from llmfun_worker.files.blocks import block_length
from llmfun_worker.files.notebook import SUFFIX, Notebook
from llmfun_worker.files.scope import Scope, files_in, indexed_paths, walk_options
from llmfun_worker.files.text_file import detect_encoding
from llmfun_worker.protocol import GrepFilesRequest, Refusal, TextReply
from llmfun_worker.runtime.calls import Call

_COLUMNS, _COLUMNS_BEFORE = 300, 80
_FEW_LINES = 5  # A longer result gives each path only once.
_MOST_LINES_READ = 10_000
_BLOCK_LINES = 200
_LINE_BYTES = 1 << 14
_ARGUMENT_BYTES = 100_000
_NOTE_BYTES = 250
_MOST_TRANSCODED = 32 << 20
# The path, the line's number, `-` for a line of context, the match's column, the line's offset, its text.
_RIPGREP_LINE = re.compile(rb"([^\0]+)\0(\d+)(?::(\d+):|-)(\d+)[:-](.*)", re.DOTALL)
_GREP_LINE = re.compile(rb"([^\0]+)\0(\d+)(?::()|-)(\d+)[:-](.*)", re.DOTALL)
_RIPGREP_CUT = re.compile(rb" \[\.\.\. (?:\d+ more match(?:es)?|omitted end of long line)\]$")
_NO_MATCHES = "No matches. Ignored and binary files were not searched."
_LINE_BREAK = re.compile(r"\n|\\[nR]|\\s[*+]|\[\\s\\S\]|\(\?m?s")


class _Reading(NamedTuple):
    """One way to understand the pattern."""

    pattern: str
    syntax: str
    note: str = ""


class _Line(NamedTuple):
    name: str
    number: int
    file: str  # The file that was searched. For a notebook, it holds the view.
    is_match: bool
    column: int  # The first match's, in bytes from 1. It is 0 if unknown.
    offset: int
    text: bytes


class _Output(NamedTuple):
    lines: list[_Line]
    complete: bool = True
    error: str = ""


@GrepFilesRequest.handler
def grep_files(request: GrepFilesRequest, call: Call) -> TextReply:
    if not request.pattern or "\0" in request.pattern + (request.glob or ""):
        raise Refusal("pattern is empty, or has a NUL character. Give the text to find.")
    if (tracked := indexed_paths() if request.tracked is None else request.tracked) is None:
        return TextReply(text="")
    scope = files_in(call, request.path, request.glob, request.recursive, tracked)
    with ExitStack() as stack:
        return TextReply(text=shown(_Search(request, call, scope, stack).result()))


class _Search:
    def __init__(self, request: GrepFilesRequest, call: Call, scope: Scope, stack: ExitStack) -> None:
        self._request, self._call = request, call
        self._folder = scope.folder
        notebooks = [name for name in (*scope.files, *scope.in_folder) if name.endswith(SUFFIX)]
        views = _views(notebooks, call, stack) if request.cells else ((f"./{n}", n) for n in notebooks)
        self._names = dict(views)  # By the file that stands for each.
        self._files = [f"./{name}" for name in scope.files if not name.endswith(SUFFIX)] + list(self._names)

    def result(self) -> str:
        """Tries the likely readings of the pattern in turn, and lists the first one's that has matches."""
        error, is_valid = "", False
        for reading in self._readings():
            if reading.syntax == "fallback" and is_valid:
                continue
            output = self._search(reading)
            if output.lines:
                return "\n".join(filter(None, (reading.note, *self._listing(output, reading))))
            error = error or output.error
            is_valid = is_valid or (not output.error and reading.syntax != "plain")
        if is_valid:
            return _NO_MATCHES + " A match cannot span lines." * bool(
                _LINE_BREAK.search(self._request.pattern)
            )
        raise Refusal(f"pattern is not valid, nor found as plain text. A match cannot span lines.\n{error}")

    def _readings(self) -> Iterator[_Reading]:
        pattern = self._request.pattern.removeprefix("(?i)")
        yield _Reading(pattern, "usual")
        yield _Reading(pattern, "fallback")
        if re.search(r"[\\.+*?()|\[\]{}^$]", pattern) and "\n" not in pattern:
            yield _Reading(pattern, "plain", "[Found only as plain text, not as a regular expression.]")
        if (bounded := re.sub(r"\\<(?=\w)|(?<=\w)\\>", r"\\b", pattern)) != pattern:
            yield _Reading(bounded, "usual", "[Found only with \\< and \\> taken as \\b.]")
        if "\\|" in pattern.strip("\\|") and "\\|\\|" not in pattern:
            yield _Reading(bounded.replace("\\|", "|"), "usual", "[Found only with \\| taken as |.]")

    def _argv(self, reading: _Reading) -> list[str]:
        if ripgrep := self._call.ripgrep:
            argv = [ripgrep, *walk_options(self._call.root), f"--glob=!*{SUFFIX}", "--crlf", "--column"]
            argv += [f"--max-columns={_COLUMNS * 4}", "--max-columns-preview"]
            argv += {"usual": [], "fallback": ["--pcre2"], "plain": ["-F"]}[reading.syntax]
        else:  # With -I, grep would also skip text that is not valid in the locale.
            argv = ["grep", "-a", {"usual": "-P", "fallback": "-E", "plain": "-F"}[reading.syntax]]
        if self._request.ignore_case or self._request.pattern.startswith("(?i)"):
            argv.append("--ignore-case")
        argv += ["--line-number", "--byte-offset", "--with-filename", "--null", "--no-messages"]
        return [*argv, "-e", reading.pattern]

    def _search(self, reading: _Reading) -> _Output:
        argv, lines = self._argv(reading), []
        after = max(self._request.after, _BLOCK_LINES * self._request.block)
        argv += [f"--before-context={self._request.before}", f"--after-context={after}"]
        for batch in _batches([f"./{self._folder}"] * bool(self._folder) + self._files):
            output = self._run([*argv, "--", *batch])
            lines += output.lines
            if output.error or not output.complete or len(lines) > _MOST_LINES_READ:
                return _Output(lines, complete=False, error=output.error)
        return _Output(lines)

    def _run(self, argv: list[str]) -> _Output:
        child = self._call.spawn(argv)
        lines: list[_Line] = []
        form = _RIPGREP_LINE if self._call.ripgrep else _GREP_LINE
        is_text: dict[str, bool] = {}
        with open(child.stdout, "rb", closefd=False) as output:
            while rest := (row := output.readline(_LINE_BYTES)):
                while rest and not rest.endswith(b"\n"):
                    rest = output.readline(_LINE_BYTES)
                if not (found := form.match(row.removesuffix(b"\n").removesuffix(b"\r"))):
                    continue
                file, column = os.fsdecode(found[1]), found[3]
                if file not in is_text:
                    is_text[file] = bool(self._call.ripgrep) or _is_text(file)
                if is_text[file]:
                    name = self._names.get(file) or os.path.normpath(file)
                    place = column is not None, int(column or 0), int(found[4])
                    lines.append(_Line(name, int(found[2]), file, *place, found[5]))
                if len(lines) > _MOST_LINES_READ:
                    child.kill()
                    return _Output(lines, complete=False)
        error = os.read(child.stderr, 1000).decode(errors="replace").strip()
        if (status := child.wait()) not in (0, 1, 2):
            raise Refusal(f"The search was killed (status {status}). Search a smaller path. {error}".strip())
        child.close()
        return _Output(lines, error=error if status == 2 and not lines else "")

    def _listing(self, output: _Output, reading: _Reading) -> list[str]:
        """Returns the lines that fit, sorted. Asking ripgrep to sort would limit it to one thread."""
        rows: list[str] = []
        room, count, name = self._request.budget - _NOTE_BYTES, 0, ""
        is_compact = self._request.compact and len(output.lines) > _FEW_LINES
        lines = sorted(output.lines)
        ends = self._context_ends(lines)
        previous, end, whole = 0, 0, 0  # `whole` counts the rows up to the end of the last match's context.
        for line in self._wanted(lines, ends):
            mark = ":" if line.is_match else "-"
            start = " " if line.name == name and is_compact else line.name + mark
            row = shown(f"{start}{line.number}{mark}{self._excerpt(line, reading)}")
            if line.name == name and line.number > previous + 1 and self._has_context:
                row = f"--\n{row}"
            room -= len(row.encode()) + 1
            if count and (room < 0 or count + line.is_match > self._request.most):
                break
            if room >= 0 or line.is_match:
                rows.append(row)
                end = max(end * (line.name == name), ends.get(line[:2], 0))
                count, name, previous = count + line.is_match, line.name, line.number
                whole = len(rows) if line.number <= end else whole
        del rows[whole:]
        if self._request.block and (room < 0 or any(e >= n + _BLOCK_LINES for (_, n), e in ends.items())):
            rows.append(f"[A block is cut where the result is full, or after {_BLOCK_LINES} lines.]")
        matches = [line.name for line in output.lines if line.is_match]
        if count < len(matches) or not output.complete:
            total = f"{'' if output.complete else 'over '}{len(matches):,} matches"
            files = f" in {files_count:,} files" if (files_count := len(set(matches))) > 1 else ""
            rows.append(f"[{count} of {total}{files}. For the rest, narrow pattern, path or glob.]")
        return rows

    @property
    def _has_context(self) -> bool:
        return bool(self._request.before or self._request.after or self._request.block)

    def _context_ends(self, lines: list[_Line]) -> dict[tuple[str, int], int]:
        """Returns the number of the last line to show after each match, by the match's file and number."""
        ends = {}
        for index, match in enumerate(lines):
            if match.is_match:
                below = lines[index + 1 : index + 1 + _BLOCK_LINES * self._request.block]
                length = block_length(match.text, (line.text for line in below if line.name == match.name))
                ends[match[:2]] = match.number + max(length, self._request.after)
        return ends

    def _wanted(self, lines: list[_Line], ends: dict[tuple[str, int], int]) -> list[_Line]:
        """Drops the lines that were read only to find where a block ends."""
        if not self._request.block:
            return lines
        before = self._request.before
        wanted = {(name, n) for (name, at), end in ends.items() for n in range(at - before, end + 1)}
        return [line for line in lines if line[:2] in wanted]

    def _excerpt(self, line: _Line, reading: _Reading) -> str:
        """Returns a line's text. Of a long one, it returns the part around the first match."""
        text = _RIPGREP_CUT.sub(b"", line.text).decode(errors="replace")
        if len(text) <= _COLUMNS and len(line.text) <= _COLUMNS * 4:
            return text
        column = line.column or (self._column(line, reading) if line.is_match else 0)
        if column <= _COLUMNS // 2:
            return f"{self._part(text, 0)} [line cut]"
        start = line.offset + column - 1 - _COLUMNS_BEFORE
        margin = min(start - line.offset, _COLUMNS * 4)
        data = _bytes_at(line.file, start - margin, margin + _COLUMNS * 8)
        text = data.decode(errors="ignore").partition("\n")[0].removesuffix("\r")
        first = len(data[:margin].decode(errors="ignore"))
        cut = " [line cut]" if len(text) > first + _COLUMNS else ""
        return f"[line cut; match at byte {column}] {self._part(text, first)}{cut}"

    def _part(self, text: str, start: int) -> str:
        """Cuts no passed variable's value in two, since the host can mask only a whole one."""
        end = start + _COLUMNS
        for secret in map(os.fsdecode, self._call.supervisor.secrets):
            if 0 <= (at := text.find(secret, max(start - len(secret) + 1, 0))) < start:
                start = at
            if 0 <= (at := text.find(secret, max(end - len(secret) + 1, 0))) < end:
                end = at + len(secret)
        return text[start:end]

    def _column(self, line: _Line, reading: _Reading) -> int:
        """Asks the system's grep where the match is, which it tells only with --only-matching."""
        parts = self._run([*self._argv(reading), "--only-matching", "--", line.file]).lines
        return next((part.offset - line.offset + 1 for part in parts if part.number == line.number), 0)


def _views(notebooks: list[str], call: Call, stack: ExitStack) -> Iterator[tuple[str, str]]:
    """Writes each notebook's cells to a temporary file, so that matches have readFile's text and numbers."""
    if not notebooks:
        return
    import tempfile

    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="llmfun-grep-"))
    for number, name in enumerate(notebooks):
        file = f"./{name}"
        with suppress(OSError, Refusal):  # Then its JSON is searched.
            if notebook := Notebook.load(WorkareaPath(call.root, name)):
                with open(f"{folder}/{number}", "wb") as view:
                    view.write(notebook.view.encode(errors="replace"))
                file = view.name
        yield file, name


def _batches(arguments: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for argument in arguments:
        batch.append(argument)
        if (size := size + len(argument) + 9) > _ARGUMENT_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
    elif not arguments:
        yield [os.devnull]  # The pattern is still checked, and grep does not wait for input.


def _is_text(file: str) -> bool:
    with suppress(OSError), open(file, "rb") as opened:
        return b"\0" not in opened.read(1 << 16)
    return False


def _bytes_at(file: str, offset: int, size: int) -> bytes:
    """Reads at an offset of ripgrep's, which counts a UTF-16 file's text as UTF-8."""
    with suppress(OSError), open(file, "rb") as opened:
        encoding = detect_encoding(opened.read(4))
        if encoding and encoding.name.startswith("utf-16"):
            opened.seek(len(encoding.mark))
            return opened.read(_MOST_TRANSCODED).decode(encoding.name, "replace").encode()[offset:][:size]
        opened.seek(offset)
        return opened.read(size)
    return b""
