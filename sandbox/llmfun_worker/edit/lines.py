"""Edits of whole lines, whose target is a line number, a marker, or a copy of the lines."""

from llmfun_worker.edit.matching import Span, ambiguous, excerpt, find_loosely, missed
from llmfun_worker.files.text_file import Splice, TextFile, split_lines
from llmfun_worker.protocol import EditLinesRequest, Refusal


def edit_by_lines(file: TextFile, edit: EditLinesRequest) -> str:
    if edit.mode == "remove" and edit.content:
        raise Refusal('Mode "remove" takes an empty content. To put new lines there, use mode "replace".')
    new = split_lines(edit.content)
    splices = []
    for span in _targets(file.lines, edit):
        _verify(file.lines, span, edit.verify_content)
        start = span.end if edit.mode in ("insert_after", "append") else span.start
        end = span.start if edit.mode == "insert_before" else span.end
        splices.append(Splice(start, end, new))
    return file.spliced(splices)


def _targets(lines: list[str], edit: EditLinesRequest) -> list[Span]:
    if sum(map(bool, (_given(edit.start_line), edit.marker, edit.search_content))) > 1:
        raise Refusal("Give only one of startLine, marker and searchContent.")
    if not edit.marker and not edit.search_content:
        return [_numbered(lines, edit)]
    spans = _chosen(_matches(lines, edit), edit)
    return [_within(lines, start, _given(edit.line_count) or end - start) for start, end in spans]


def _numbered(lines: list[str], edit: EditLinesRequest) -> Span:
    number, inserts = edit.start_line, edit.mode not in ("replace", "remove")
    if inserts and (number == 0 or (number == 1 and not lines)):
        return Span(0, 0)
    if inserts and number == len(lines) + 1:
        return Span(len(lines), len(lines))
    if number is None or number < 1:
        raise Refusal("There is no target. Give startLine, counted from 1, or a marker.")
    if not inserts and edit.line_count is not None and edit.line_count < 1:
        raise Refusal('count must be 1 or more. To add lines, use mode "insert_before".')
    return _within(lines, number - 1, _given(edit.line_count) or 1)


def _within(lines: list[str], start: int, count: int) -> Span:
    span = Span(start, start + count)
    if span.end > len(lines):
        raise Refusal(f"The file ends at line {len(lines)}, so it has no {span}. Call readFile for numbers.")
    return span


def _matches(lines: list[str], edit: EditLinesRequest) -> list[Span]:
    wanted = split_lines(edit.marker or edit.search_content)
    spans = _marked(lines, wanted) if edit.marker else find_loosely(lines, wanted)
    if not spans:
        raise missed(_name(edit), lines, wanted)
    first, last = _given(edit.scope_start) or 1, _given(edit.scope_end) or len(lines)
    if scoped := [span for span in spans if first <= span.start + 1 <= last]:
        return scoped
    raise Refusal(f"{_name(edit)} is at {spans[0]}, outside the scope. Change scopeStart and scopeEnd.")


def _marked(lines: list[str], marker: list[str]) -> list[Span]:
    starts = range(len(lines) - len(marker) + 1)
    return [
        Span(start, start + len(marker))
        for start in starts
        if all(part in lines[start + offset] for offset, part in enumerate(marker))
    ]


def _chosen(spans: list[Span], edit: EditLinesRequest) -> list[Span]:
    index = _given(edit.match_index)
    if edit.replace_all and index > 1:
        raise Refusal("Give matchIndex or replaceAll, not both.")
    if edit.replace_all:
        return spans
    if index > len(spans) or (not index and len(spans) > 1):
        advice = f"Choose one with matchIndex (1 to {len(spans)}), or set replaceAll to true."
        raise ambiguous(_name(edit), [span.start for span in spans], advice)
    return [spans[max(index, 1) - 1]]


def _verify(lines: list[str], span: Span, expected: str) -> None:
    if expected and _trimmed(lines[span.start : span.end]) != _trimmed(split_lines(expected)):
        raise Refusal(
            f"verifyContent differs. Correct startLine and count. The file has {excerpt(lines, span)}"
        )


def _trimmed(lines: list[str]) -> str:
    return "\n".join(line.strip() for line in lines).strip()


def _name(edit: EditLinesRequest) -> str:
    return "marker" if edit.marker else "searchContent"


def _given(number: int | None) -> int:
    return max(number or 0, 0)
