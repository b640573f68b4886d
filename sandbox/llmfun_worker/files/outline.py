"""Lists where a long file's definitions and headings are, so that the model can read only what it needs."""

import re
from collections.abc import Iterable

_MODIFIER = r"(?:export|default|pub(?:\(\w+\))?|async|public|private|protected|static|abstract|final|unsafe)"
_KEYWORD = r"(?:def|class|fn|func|function|struct|enum|trait|impl|interface|module|mod|type)"
_DEFINITION = re.compile(
    rf"([ \t]{{0,8}})(?:{_MODIFIER} )*({_KEYWORD}(?:<[^>]*>)? (?:\([^)]*\) )?[\w.$]+(?: for \w+)?)"
    r"(?= ?[(<{\[:=;]| (?:struct|interface|extends|implements|where)\b|$)"
)
_HEADING = re.compile(r"()(#{1,4} .{1,70})")
_CELL = re.compile(r"()# %% (cell .*)")
_PATTERNS = {
    **dict.fromkeys(("py", "pyi", "rs", "go", "js", "mjs", "jsx", "ts", "tsx", "rb"), _DEFINITION),
    "md": _HEADING,
    "ipynb": _CELL,
}
_FEWEST = 5


def outline(name: str, lines: Iterable[str], after: int, room: int) -> list[str]:
    """Returns `number text` for each definition past line `after`. Inner ones go first if they do not fit.

    It is empty for an unknown language, and if too few are found or too many.
    """
    if not (pattern := _PATTERNS.get(name.rpartition(".")[2].lower())):
        return []
    found: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        if number > after and (match := pattern.match(line[:200])):
            found.append((len(match[1]), f"{number}{' ' * bool(match[1])} {match[2]}"))
            if len(found) > room:
                return []
    for depth in sorted({depth for depth, _ in found}, reverse=True):
        entries = [entry for indent, entry in found if indent <= depth]
        if sum(len(entry.encode()) + 1 for entry in entries) <= room:
            return entries if len(entries) >= _FEWEST else []
    return []
