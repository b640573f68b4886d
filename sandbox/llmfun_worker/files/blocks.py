"""Finds the indented block below a line of code. It goes by indentation alone, in any language."""

import re
from collections.abc import Iterable

# At the first line's own depth, these go on with it: a signature's end, a closing bracket or a brace.
_CONTINUES = re.compile(rb"[)\]}{]|(?:end|fi|done|esac|where)\b")
_OPENS = re.compile(rb"(?:[:{(\[]|\bwhere)\s*(?:(?:#|//).*)?$")


def block_length(head: bytes, following: Iterable[bytes]) -> int:
    """Returns how many of the following lines belong to `head`, without blank lines at the end."""
    depth, length = _depth(head), 0
    for number, line in enumerate(following, 1):
        text = line.strip()
        if not text or (_depth(line) <= depth and text.startswith((b"#", b"//"))):
            continue  # A comment or an #ifdef at the margin ends no block.
        if _depth(line) <= depth:
            if _depth(line) < depth or not _CONTINUES.match(text):
                break
            if not (_OPENS.search(text) or text.startswith(b")")):  # A body may follow a signature's end.
                return number
        length = number
    return length


def _depth(line: bytes) -> int:
    return len(line) - len(line.lstrip())
