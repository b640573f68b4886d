"""Edits that name their target by its text."""

import re

from llmfun_worker.edit.matching import ambiguous, find_loosely, missed, reindent
from llmfun_worker.files.text_file import LINE_END, Splice, TextFile, split_lines, without_numbers
from llmfun_worker.protocol import Refusal

_ADVICE = "Add a neighbouring line to search and to replace, or set replaceAll to true."


def replace_text(file: TextFile, search: str, replace: str, everywhere: bool) -> str:
    """Returns the edited text. A match ignores line endings and, if that finds none, indentation too."""
    if not search:
        raise Refusal("search is empty. Give the text to replace, or call writeFile to write a whole file.")
    pattern = re.compile(LINE_END.join(map(re.escape, re.split(LINE_END, search))))
    if first := pattern.search(file.text):
        if not everywhere and pattern.search(file.text, first.start() + 1):
            raise ambiguous("search", _lines_matching(pattern, file.text), _ADVICE)
        return pattern.sub(lambda match: file.with_endings(replace, match[0]), file.text)
    if bare := without_numbers(search):
        return replace_text(file, bare, without_numbers(replace) or replace, everywhere)
    return _replace_loosely(file, split_lines(search), split_lines(replace), everywhere)


def _replace_loosely(file: TextFile, wanted: list[str], new: list[str], everywhere: bool) -> str:
    spans = find_loosely(file.lines, wanted)
    if len(spans) > 1 and not everywhere:
        raise ambiguous("search", [span.start for span in spans], _ADVICE)
    new = _without_shared_margins(new, wanted)
    splices = []
    for start, end in spans:
        if (indented := reindent(new, wanted, file.lines[start:end])) is not None:
            splices.append(Splice(start, end, indented))
    if not spans or len(splices) < len(spans):
        raise missed("search", file.lines, wanted)
    return file.spliced(splices)


def _without_shared_margins(new: list[str], wanted: list[str]) -> list[str]:
    """Drops the outer blank lines that `new` shares with `wanted`, since a loose match leaves those out."""
    new = list(new)
    for edge, lines in ((0, wanted), (-1, wanted[::-1])):
        for line in lines:
            if line.strip() or not new or new[edge].strip():
                break
            del new[edge]
    return new


def _lines_matching(pattern: re.Pattern[str], text: str) -> list[int]:
    """Returns the line of each match, overlapping ones too: `aa` occurs twice in `aaa`."""
    lines, line, position = [], 0, 0
    for match in re.finditer(f"(?={pattern.pattern})", text):
        line += text.count("\n", position, match.start())
        position = match.start()
        lines.append(line)
    return lines
