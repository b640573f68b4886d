"""Lists where a long file's definitions and headings are, so that the model can read only what it needs."""

import re
from collections.abc import Iterable

_MODIFIER = (
    r"(?:export|default|pub(?:\(\w+\))?|async|public|private|protected|static|abstract|final|unsafe|const)"
)
_KEYWORD = r"(?:def|class|fn|func|function|struct|enum|trait|impl|interface|module|mod|type)"
_DEFINITION = re.compile(
    rf"([ \t]{{0,8}})(?:{_MODIFIER} )*({_KEYWORD}(?:<[^>]*>)? (?:\([^)]*\) )?[\w.$]+[?!]?(?: for \w+)?"
    r"(?= ?[(<{\[:=;]| (?:struct|interface|extends|implements|where)\b|$)"
    r"|const [\w$]+(?= = (?:async )?(?:function\b|\(.*=>|\($|\w+ =>)))"
)
_HEADING = re.compile(r"()(#{1,4} .{1,70})")
_CELL = re.compile(r"()# %% (cell .*)")
_PATTERNS = {
    **dict.fromkeys(("py", "pyi", "rs", "go", "js", "mjs", "jsx", "ts", "tsx", "rb"), _DEFINITION),
    "md": _HEADING,
    "ipynb": _CELL,
}
# A line like a definition or a heading is neither, if it is inside a long string or a code block.
_QUOTES = {
    **dict.fromkeys(("py", "pyi"), re.compile(r"\"{3}|'{3}")),
    "md": re.compile(r"^ *(`{3,}(?!.*`)|~{3,})"),
}
_FEWEST = 5


def outline(name: str, lines: Iterable[str], after: int, room: int) -> list[str]:
    """Returns `number text` for each definition past line `after`. Inner ones go first if they do not fit.

    It is empty for an unknown language, and if too few are found or too many.
    """
    suffix = name.rpartition(".")[2].lower()
    if not (pattern := _PATTERNS.get(suffix)):
        return []
    found: list[tuple[int, str]] = []
    quotes, opened = _QUOTES.get(suffix), ""
    for number, line in enumerate(lines, 1):
        if number > after and not opened and (match := pattern.match(line[:200])):
            found.append((len(match[1]), f"{number}{' ' * bool(match[1])} {match[2]}"))
            if len(found) > room:
                return []
        for quote in quotes.findall(line) if quotes else ():
            opened = quote if not opened else "" if quote.startswith(opened) else opened
    if opened:  # A stray quote has hidden some.
        return []
    for depth in sorted({depth for depth, _ in found}, reverse=True):
        entries = [entry for indent, entry in found if indent <= depth]
        if sum(len(entry.encode()) + 1 for entry in entries) <= room:
            return entries if len(entries) >= _FEWEST else []
    return []
