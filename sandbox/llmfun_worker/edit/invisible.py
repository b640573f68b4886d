"""Explains a miss whose cause cannot be seen: a zero-width character, an odd space, or a look-alike."""

import json
import re
import unicodedata
from collections.abc import Sequence
from itertools import count

_LOOK_ALIKE = {
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u2018\u2019\u02bc", "'"),
    **dict.fromkeys("\u201c\u201d", '"'),
    # The Cyrillic and Greek letters, and the Greek question mark, that fonts draw as Latin ones.
    **dict(zip("\u0430\u0441\u0435\u043e\u0440\u0445\u0443\u0456\u03bf\u037e", "aceopxyio;", strict=True)),
}
# Variation selectors, the grapheme joiner and Hangul fillers, whose categories do not give them away.
_BLANK = re.compile("[\ufe00-\ufe0f\u034f\u115f\u1160\u3164\uffa0\U000e0100-\U000e01ef]")
_CONTROLS = {"\t": "TAB", "\r": "CARRIAGE RETURN", "\f": "FORM FEED", "\x1b": "ESCAPE"}
_MARGIN, _COLUMNS = 60, 200


class _Appearance(dict[int, str]):
    """A table for `str.translate` that keeps only what a reader sees of each character."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_blank = unicodedata.category(character) in ("Cc", "Cf", "Zs", "Zl", "Zp") or _BLANK.match(
            character
        )
        self[code] = "" if is_blank else _LOOK_ALIKE.get(character) or unicodedata.normalize("NFD", character)
        return self[code]


def hidden_difference(lines: Sequence[str], wanted: Sequence[str]) -> str:
    """Names the first character by which a look-alike of `wanted` differs. It is empty if there is none."""
    table = _Appearance()
    seen, sought = ([line.translate(table) for line in each] for each in (lines, wanted))
    text, pattern = "\n".join(seen), "\n".join(sought)
    if not pattern.strip() or (at := text.find(pattern)) < 0:
        return ""
    first, column = text.count("\n", 0, at), at - text.rfind("\n", 0, at) - 1
    for offset, copy in enumerate(wanted):
        line = lines[first + offset]
        start = _position(line, column, table) if offset == 0 and column else 0
        size = len(sought[offset]) + (column if offset == 0 else 0)
        end = len(line) if size == len(seen[first + offset]) else _position(line, size, table)
        real, copy = line[start:end].lstrip(" \t"), copy.lstrip(" \t")
        if offset == len(wanted) - 1:
            real, copy = real.rstrip(" \t"), copy.rstrip(" \t")
        if real != copy and not _only_in_spaces(real, copy):
            return _explained(first + offset + 1, real, copy, table)
    return ""


def _position(line: str, column: int, table: _Appearance) -> int:
    """Returns the index of the character that is seen at `column`."""
    for index, character in enumerate(line):
        if (column := column - len(table[ord(character)])) < 0:
            return index
    return len(line)


def _only_in_spaces(real: str, copy: str) -> bool:
    """Returns True for a difference that a quotation shows: spaces, other than at the line's end."""
    return real.replace(" ", "") == copy.replace(" ", "") and real.rstrip(" ") != copy.rstrip(" ")


def _explained(number: int, real: str, copy: str, table: _Appearance) -> str:
    at = next(at for at in count() if real[at : at + 1] != copy[at : at + 1])
    theirs, ours = real[at : at + 1], copy[at : at + 1]
    if theirs and not table[ord(theirs)] and (not ours or table[ord(ours)]):
        fact = f"has {_name(theirs)}, which your text lacks"
    elif ours and not table[ord(ours)] and (not theirs or table[ord(theirs)]):
        fact = f"lacks your text's {_name(ours)}"
    else:
        fact = f"has {_name(theirs)} where your text has {_name(ours)}"
    quoted = json.dumps(real[max(at - _MARGIN, 0) :][:_COLUMNS])
    return f"Line {number} {fact}. As a JSON string, that part of the line is {quoted}"


def _name(character: str) -> str:
    if not character:
        return "nothing"
    return f"U+{ord(character):04X} {_CONTROLS.get(character) or unicodedata.name(character, '')}".rstrip()
