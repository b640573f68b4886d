"""Finds the lines that an edit targets. Only whitespace may differ; a near miss is only reported."""

import heapq
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from llmfun_worker.edit.invisible import hidden_difference
from llmfun_worker.protocol import Refusal

_MOST_LINES_SHOWN = 12
_MOST_LINES_COMPARED = 100_000
_COLUMNS = 200


class Span(NamedTuple):
    """A range of lines, counted from 0. `end` is exclusive."""

    start: int
    end: int

    def __str__(self) -> str:
        return f"lines {self.start + 1}-{self.end}" if self.end > self.start + 1 else f"line {self.start + 1}"


def find_exact(lines: Sequence[str], wanted: Sequence[str]) -> list[Span]:
    size = len(wanted)
    starts = (index for index, line in enumerate(lines) if line == wanted[0])
    return [Span(start, start + size) for start in starts if lines[start : start + size] == wanted]


def find_trimmed(lines: Sequence[str], wanted: Sequence[str]) -> list[Span]:
    return find_exact([line.strip() for line in lines], [line.strip() for line in wanted])


def find_loosely(lines: Sequence[str], wanted: Sequence[str]) -> list[Span]:
    """Finds `wanted` in `lines`, ignoring blank lines and the whitespace around each line."""
    filled = [index for index, line in enumerate(lines) if line.strip()]
    wanted = [line for line in wanted if line.strip()]
    spans = find_trimmed([lines[index] for index in filled], wanted) if wanted else []
    return [Span(filled[start], filled[end - 1] + 1) for start, end in spans]


def reindent(new: Sequence[str], wanted: Sequence[str], found: Sequence[str]) -> list[str] | None:
    """Re-indents `new` to match the file, by comparing the indents of `wanted` and its match `found`.

    Returns None if the two are nested differently, since any choice could then change the meaning.
    """
    pairs = sorted(set(zip(_indents(wanted), _indents(found), strict=True)), key=lambda pair: len(pair[0]))
    if all(given == real for given, real in pairs):
        return list(new)
    depths = [len(real.expandtabs()) for _, real in pairs]
    if len(dict(pairs)) < len(pairs) or depths != sorted(set(depths)):
        return None
    return [_indent_for(_indent(line), pairs) + line.lstrip(" \t") if line.strip() else line for line in new]


def ambiguous(what: str, starts: Sequence[int], advice: str) -> Refusal:
    numbers = list(dict.fromkeys(str(start + 1) for start in starts))
    listed = ", ".join(numbers[:20]) + (", ..." if len(numbers) > 20 else "")
    return Refusal(f"{what} matches {len(starts)} places, at lines {listed}. {advice}")


def missed(what: str, lines: Sequence[str], wanted: Sequence[str]) -> Refusal:
    if difference := hidden_difference(lines[:_MOST_LINES_COMPARED], wanted):
        return Refusal(f"{what} is not in the file, though it looks the same. {difference}")
    span = _nearest(lines[:_MOST_LINES_COMPARED], wanted)
    if span is None:
        return Refusal(f"{what} is not in the file. Call readFile, then copy the text exactly.")
    return Refusal(f"{what} is not in the file. Copy it exactly. The nearest is {excerpt(lines, span)}")


def excerpt(lines: Sequence[str], span: Span) -> str:
    """Quotes some lines of the file. It leaves their numbers out, so that the model can copy them."""
    quoted = [line[:_COLUMNS] for line in lines[span.start : span.end]]
    if len(quoted) > _MOST_LINES_SHOWN:
        quoted[_MOST_LINES_SHOWN:] = [f"[Cut. Call readFile with startLine {span.start + 1} for the rest.]"]
    return "\n".join([f"{span}:", *quoted])


def _nearest(lines: Sequence[str], wanted: Sequence[str]) -> Span | None:
    """Returns the block most like `wanted`, or None. It compares trigrams, which takes linear time."""
    pieces = _pieces(wanted)
    size = min(len(wanted), len(lines))
    if not pieces or not size:
        return None
    totals = [0.0, *accumulate(_likeness(_pieces([line]), pieces) for line in lines)]
    starts = heapq.nlargest(20, range(len(lines) - size + 1), key=lambda at: totals[at + size] - totals[at])
    best = max(starts, key=lambda at: _likeness(_pieces(lines[at : at + size]), pieces))
    shared = _pieces(lines[best : best + size]) & pieces
    return Span(best, best + size) if len(shared) >= len(pieces) / 4 else None


def _pieces(lines: Sequence[str]) -> set[str]:
    texts = (f" {line.strip()[:_COLUMNS].lower()} " for line in lines)
    return {text[at : at + 3] for text in texts for at in range(len(text) - 2)}


def _likeness(found: set[str], wanted: set[str]) -> float:
    return len(found & wanted) ** 2 / (len(found) or 1)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indents(lines: Sequence[str]) -> list[str]:
    return [_indent(line) for line in lines if line.strip()]


def _indent_for(indent: str, pairs: Sequence[tuple[str, str]]) -> str:
    """Converts an indent to the file's style. `pairs` holds known (model's, file's) indents."""
    given, real = min(pairs, key=lambda pair: abs(len(pair[0]) - len(indent)))
    (low_given, low_real), (high_given, high_real) = pairs[0], pairs[-1]
    unit = (high_real or indent or " ")[0]
    if len(high_given) > len(low_given):
        scale = (len(high_real) - len(low_real)) / (len(high_given) - len(low_given))
    else:
        scale = {(" ", "\t"): 1 / 4, ("\t", " "): 4}.get(((indent or given)[:1], unit), 1)
    steps = round((len(indent) - len(given)) * scale)
    return real + unit * steps if steps >= 0 else real[:steps]
