"""Reads the patch format of Codex's `apply_patch`, and finds its hunks, which have no line numbers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from llmfun_worker.edit.diff import ParsedHunk, splices_of
from llmfun_worker.edit.matching import ambiguous, find_exact, find_trimmed, missed
from llmfun_worker.files.text_file import Splice, TextFile, split_lines
from llmfun_worker.protocol import Refusal

_MOST_PARTS = 500  # Files, hunks and the lines that place them.
_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File:(.*)")
_MOVE = "*** Move to:"
_WRAPPING = re.compile(r"```\w*|(?:apply_?patch *)?<<-? *['\"]?(\w+)['\"]?")
_NUMBERS = re.compile(r"-\d+(?:,\d+)? \+\d+(?:,\d+)?(?: @@.*)?")


class Hunk(NamedTuple):
    anchors: list[str]  # The lines after `@@`, such as a class's and then a method's. The hunk follows them.
    body: list[tuple[str, str]]
    is_at_end: bool

    @property
    def old(self) -> list[str]:
        return [text for sign, text in self.body if sign != "+"]


class FilePatch(NamedTuple):
    action: str  # Add, Update or Delete.
    path: str
    content: str = ""
    hunks: Sequence[Hunk] = ()
    move_to: str = ""


Numbered = Sequence[tuple[int, str]]


def parse_patch(patch: str) -> list[FilePatch]:
    lines = _between_markers(patch)
    if sum(line.startswith(("@@", "***")) for _, line in lines) > _MOST_PARTS:
        raise Refusal(f"It has over {_MOST_PARTS} files and hunks. Send fewer at a time.")
    heads = [at for at, (_, line) in enumerate(lines) if _FILE.match(line)]
    if not heads or (stray := _without_blank_ends(lines[: heads[0]])):
        where = f"line {stray[0][0]}" if heads else "its changes"
        raise Refusal(
            f'Put "*** Update File: PATH", "*** Add File: PATH" or "*** Delete File: PATH" above {where}.'
        )
    return [_file_patch(lines[start:end]) for start, end in zip(heads, [*heads[1:], len(lines)], strict=True)]


def _between_markers(patch: str) -> Numbered:
    lines = _without_blank_ends(list(enumerate(split_lines(patch.removeprefix("\ufeff")), 1)))
    wrapping = _WRAPPING.fullmatch(lines[0][1].strip()) if len(lines) > 2 else None
    if wrapping and lines[-1][1].strip() == (wrapping[1] or "```"):
        lines = _without_blank_ends(lines[1:-1])
    if not lines or lines[0][1].strip() != _BEGIN:
        raise Refusal(f'Its first line must be "{_BEGIN}". For a unified diff, call applyDiff.')
    if len(lines) < 2 or lines[-1][1].strip() != _END:
        raise Refusal(f'Its last line must be "{_END}". It may have been cut off, so send it again.')
    return lines[1:-1]


def _without_blank_ends(lines: Numbered) -> Numbered:
    filled = [at for at, (_, line) in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _file_patch(lines: Numbered) -> FilePatch:
    (number, head), *rest = lines
    action, _, path = (part.strip() for part in head.removeprefix("***").partition("File:"))
    if not path:
        raise Refusal(f"Line {number} names no file.")
    while rest and not rest[-1][1]:
        rest.pop()
    if action == "Delete":
        if stray := _without_blank_ends(rest):
            raise Refusal(f"Line {stray[0][0]} follows Delete File, which takes no lines.")
        return FilePatch(action, path)
    if action == "Add":
        for number, line in rest:
            if line and line[0] != "+":
                raise Refusal(f"Line {number} is part of a new file, so it must begin with +: {line[:80]}")
        return FilePatch(action, path, content="".join(f"{line[1:]}\n" for _, line in rest))
    move_to = rest.pop(0)[1].removeprefix(_MOVE).strip() if rest and rest[0][1].startswith(_MOVE) else None
    hunks = _hunks(rest)
    if move_to == "":
        raise Refusal(f"Line {number + 1} names no file.")
    if not move_to and not any(sign != " " for hunk in hunks for sign, _ in hunk.body):
        raise Refusal(f"The update of {path} has no line that begins with - or +.")
    return FilePatch(action, path, hunks=hunks, move_to=move_to or "")


def _hunks(lines: Numbered) -> list[Hunk]:
    hunks = [Hunk([], [], False)]
    for at, (number, line) in enumerate(lines):
        last = hunks[-1]
        if line.startswith("@@"):
            if last.body:
                hunks.append(last := Hunk([], [], False))
            anchor = line[2:].removeprefix(" ")
            if anchor.strip(" @") and not _NUMBERS.fullmatch(anchor):
                last.anchors.append(anchor.removesuffix(" @@"))
        elif line.rstrip() == _END_OF_FILE:
            hunks[-1:] = [last._replace(is_at_end=True), Hunk([], [], False)]
        elif not line:  # A context line that lost its space, unless it only sets hunks apart.
            if last.body and not _is_gap(lines, at):
                last.body.append((" ", ""))
        elif line[0] in " -+":
            last.body.append((line[0], line[1:]))
        elif not line.startswith("\\ No newline"):
            raise Refusal(f"Line {number} must begin with a space, -, + or @@: {line[:80]}")
    return [hunk for hunk in hunks if hunk.body]


def _is_gap(lines: Numbered, at: int) -> bool:
    return at + 1 < len(lines) and lines[at + 1][1].startswith("@@")


def patched_text(file: TextFile, hunks: Sequence[Hunk]) -> str:
    """Applies hunks that come in the file's order. One that could go in two places is refused."""
    places: list[list[int]] = []
    position = 0
    for number, hunk in enumerate(hunks, 1):
        places.append(_places(f"Hunk {number}", hunk, file.lines, position))
        position = places[-1][0] + len(hunk.old)
    splices: list[Splice] = []
    for number, (hunk, starts) in enumerate(zip(hunks, places, strict=True), 1):
        # The next hunk rules out the places below it.
        limit = (
            places[number][0] if number < len(hunks) and places[number][0] > starts[0] else len(file.lines)
        )
        possible = [starts[0], *(start for start in starts[1:] if start + len(hunk.old) <= limit)]
        if len(possible) > 1 and any(sign != " " for sign, _ in hunk.body):
            advice = "Add more context lines, or put its function's first line after @@."
            raise ambiguous(f"Hunk {number}", possible, advice)
        splices += splices_of(f"Hunk {number}", ParsedHunk(None, hunk.body, None), file.lines, starts[0])
    return file.spliced(splices)


def _places(name: str, hunk: Hunk, lines: list[str], position: int) -> list[int]:
    """Returns the lines where a hunk may start, of which there is at least one."""
    old, anchor = hunk.old, -1
    if not old:
        if hunk.anchors and not hunk.is_at_end:
            raise Refusal(f"{name} does not say where it goes. Add a line of the file, after a space.")
        return [len(lines)]
    for text in hunk.anchors:
        anchor = _anchor(name, text, lines, anchor + 1, position)
    for find in (find_exact, find_trimmed):
        starts = [span.start for span in find(lines, old) if span.start >= anchor]
        at_end = [start for start in starts if hunk.is_at_end and start + len(old) == len(lines)]
        if later := at_end or [start for start in starts if start >= position]:
            return later[:1] if hunk.anchors else later
    starts = [span.start for span in find_exact(lines, old) or find_trimmed(lines, old)]
    if not starts:
        raise missed(f"{name}'s old text", lines, old)
    if hunk.anchors and starts[-1] < anchor:
        raise Refusal(
            f"{name}'s old text is at line {starts[-1] + 1}, above its @@ line, which is {anchor + 1}."
        )
    starts = [start for start in starts if start >= anchor]  # The hunk is out of order.
    if len(starts) > 1:
        raise ambiguous(name, starts, "Put the hunks in the file's order.")
    return starts


def _anchor(name: str, text: str, lines: list[str], first: int, position: int) -> int:
    """Finds an `@@` line, whole or by its start. It may be one that an earlier hunk has passed."""
    wanted = text.strip()
    whole = [at for at in range(first, len(lines)) if lines[at].strip() == wanted]
    start = re.compile(rf"\s*{re.escape(wanted)}(?!\w)")
    found = whole or [at for at in range(first, len(lines)) if start.match(lines[at])]
    if not found:
        raise missed(f"{name}'s @@ line", lines, [wanted])
    return next((at for at in found if at >= position), found[-1])
