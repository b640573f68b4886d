"""Applies a unified diff. A model's line numbers are only hints. All hunks are located before any edit."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from llmfun_worker.edit.matching import ambiguous, find_exact, find_trimmed, missed, reindent
from llmfun_worker.files.text_file import Splice, TextFile, split_lines
from llmfun_worker.protocol import Refusal

_HEADER = re.compile(r"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d+(?:,(\d{1,9}))?")
_PREAMBLE = ("diff ", "index ", "Index: ", "===", "--- ", "+++ ", "new file", "old mode", "new mode", "```")
_ONE_FILE = "The diff has more than one file. Call applyDiff once for each file."


class ParsedHunk(NamedTuple):
    start: int | None  # Where the header puts the first old line, counted from 0.
    body: list[tuple[str, str]]  # Each line's sign (space, - or +) and text.
    final_newline: bool | None  # How the new file ends, if the hunk says.

    def side(self, sign: str) -> list[str]:
        """Returns the old lines for `-`, and the new lines for `+`."""
        return [text for mark, text in self.body if mark in (" ", sign)]


def parse_diff(diff: str) -> list[ParsedHunk]:
    lines = split_lines(diff.removeprefix("\ufeff"))
    while lines and lines[-1] in ("", "```"):
        lines.pop()
    heads = [index for index, line in enumerate(lines) if line.startswith("@@")]
    if not heads:
        raise Refusal(
            "The diff has no hunk. Start each with a line @@, then lines that begin with space, - or +."
        )
    _check_preamble(lines[: heads[0]])
    ends = [*heads[1:], len(lines)]
    hunks = [_hunk(lines, head, end) for head, end in zip(heads, ends, strict=True)]
    if changing := [hunk for hunk in hunks if any(sign != " " for sign, _ in hunk.body)]:
        return changing
    raise Refusal("The diff has no line that begins with - or +. Mark the lines to remove and to add.")


def _check_preamble(lines: list[str]) -> None:
    if any(line.startswith(("+++ /dev/null", "deleted file")) for line in lines):
        raise Refusal("The diff deletes the file. Call removeFile for that.")
    if sum(line.startswith("diff ") for line in lines) > 1:
        raise Refusal(_ONE_FILE)
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.startswith(_PREAMBLE):
            raise Refusal(f"Line {number} of the diff comes before any hunk. Put a line @@ above it.")


def _hunk(lines: list[str], head: int, end: int) -> ParsedHunk:
    header = _HEADER.match(lines[head])
    counts = (int(header[2] or 1), int(header[3] or 1)) if header else None
    # For an empty range, the header gives the line before it.
    start = max(int(header[1]) - (header[2] != "0"), 0) if header else None
    hunk = ParsedHunk(start, *_body(lines, head + 1, end))
    if counts == (len(hunk.side("-")), len(hunk.side("+"))):
        return hunk
    # The counts do not match the body, so look for a second file's header, or empty lines between hunks.
    if end < len(lines) and lines[end - 2].startswith("--- ") and lines[end - 1].startswith("+++ "):
        raise Refusal(_ONE_FILE)
    while not lines[end - 1]:
        end -= 1
    return ParsedHunk(start, *_body(lines, head + 1, end))


def _body(lines: list[str], first: int, end: int) -> tuple[list[tuple[str, str]], bool | None]:
    body: list[tuple[str, str]] = []
    final_newline = None
    for number, line in enumerate(lines[first:end], first + 1):
        sign = line[:1] or " "  # Editors strip the space from an empty context line.
        if sign in " -+":
            body.append((sign, line[1:]))
        elif line.startswith("\\ ") and body:
            final_newline = body[-1][0] == "-" and final_newline is not False
        elif line.startswith("diff "):
            raise Refusal(_ONE_FILE)
        else:
            raise Refusal(f"Line {number} of the diff must begin with a space, - or +: {line[:80]}")
    return body, final_newline


def patch_text(file: TextFile, diff: str, fuzzy: bool) -> str:
    splices: list[Splice] = []
    drift, final_newline = 0, None
    for number, hunk in enumerate(parse_diff(diff), 1):
        name = f"Hunk {number}"
        start = _locate(name, hunk, file.lines, drift, fuzzy)
        splices += splices_of(name, hunk, file.lines, start)
        if hunk.start is not None:
            drift = start - hunk.start
        if start + len(hunk.side("-")) == len(file.lines) and hunk.final_newline is not None:
            final_newline = hunk.final_newline
    return file.spliced(splices, final_newline)


def _locate(name: str, hunk: ParsedHunk, lines: list[str], drift: int, fuzzy: bool) -> int:
    """Returns the line where a hunk starts. `drift` is how far off the previous hunk's header was."""
    old = hunk.side("-")
    hint = None if hunk.start is None else hunk.start + drift
    if not old:
        if lines and (hint is None or not 0 <= hint <= len(lines)):
            raise Refusal(f"{name} does not say where it goes. Add a line of the file, after a space.")
        return hint if hint and lines else 0
    starts = [span.start for span in find_exact(lines, old) or (find_trimmed(lines, old) if fuzzy else [])]
    if not starts:
        raise missed(f"{name}'s old text", lines, old)
    if hint in starts:
        return hint
    if len(starts) > 1:
        raise ambiguous(name, starts, "Add more context lines, or put the right line number in its header.")
    return starts[0]


def splices_of(name: str, hunk: ParsedHunk, lines: list[str], position: int) -> Iterator[Splice]:
    """Yields a splice for each run of changed lines, so that the context is never rewritten."""
    old = hunk.side("-")
    found = lines[position : position + len(old)]
    for is_context, group in groupby(hunk.body, key=lambda line: line[0] == " "):
        run = list(group)
        end = position + sum(sign != "+" for sign, _ in run)
        if not is_context:
            added = reindent([text for sign, text in run if sign == "+"], old, found)
            if added is None:
                raise missed(f"{name}'s old text", lines, old)
            yield Splice(position, end, added)
        position = end
