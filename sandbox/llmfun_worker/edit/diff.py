"""Edits given as a unified diff. Every hunk is placed in the old file before any is applied."""

from collections.abc import Iterator
from itertools import groupby

from llmfun_worker.edit.diff_parser import ParsedHunk, parse_diff
from llmfun_worker.edit.matching import ambiguous, find_exact, find_trimmed, missed, reindent
from llmfun_worker.files.text_file import Splice, TextFile
from llmfun_worker.protocol import Refusal


def patch_text(file: TextFile, diff: str, fuzzy: bool) -> str:
    splices: list[Splice] = []
    drift, final_newline = 0, None
    for number, hunk in enumerate(parse_diff(diff), 1):
        name = f"Hunk {number}"
        start = _place(name, hunk, file.lines, drift, fuzzy)
        splices += _splices(name, hunk, file.lines, start)
        if hunk.start is not None:
            drift = start - hunk.start
        if start + len(hunk.side("-")) == len(file.lines) and hunk.final_newline is not None:
            final_newline = hunk.final_newline
    return file.spliced(splices, final_newline)


def _place(name: str, hunk: ParsedHunk, lines: list[str], drift: int, fuzzy: bool) -> int:
    """`drift` is how far the previous hunk lay from where its header said."""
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


def _splices(name: str, hunk: ParsedHunk, lines: list[str], position: int) -> Iterator[Splice]:
    """One for each run of changed lines, so that the context is never rewritten."""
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
