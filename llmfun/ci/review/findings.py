"""The findings of one review, and the check that each one lies in the diff."""

import posixpath
from difflib import get_close_matches
from itertools import count

from llmfun.ci.publication import MAX_FINDINGS, SEVERITIES, Finding
from llmfun.ci.reports.wording import is_reproduced
from llmfun.ci.review.diff import ChangedFile, NumberedDiff, Side
from llmfun.environments.environment import in_workarea
from llmfun.errors import ToolError
from llmfun.project.paths import listed, shown

_MAX_RANGES_TOLD = 12


class Findings:
    """Holds the findings by number. One with the path, lines and title of another takes its place."""

    def __init__(self) -> None:
        self._by_number: dict[int, Finding] = {}
        self._numbers = count(1)

    def put(self, finding: Finding) -> int:
        number = next((n for n, each in self._by_number.items() if _key(each) == _key(finding)), None)
        if number is None and len(self._by_number) >= MAX_FINDINGS:
            raise ToolError(
                f"A review holds at most {MAX_FINDINGS} findings. Withdraw a lesser one, or call taskDone."
            )
        number = number or next(self._numbers)
        self._by_number[number] = finding
        return number

    def withdraw(self, number: int) -> Finding:
        if number not in self._by_number:
            numbers = ", ".join(map(str, self._by_number)) or "none"
            raise ToolError(f"There is no finding {number}. The findings are: {numbers}.")
        return self._by_number.pop(number)

    def in_order(self) -> tuple[Finding, ...]:
        """Returns the most severe first, and among those the reproduced ones."""

        def rank(finding: Finding) -> tuple[int, bool, str, int]:
            reproduced = is_reproduced(finding)
            return -SEVERITIES.index(finding.severity), not reproduced, finding.path, finding.start_line

        return tuple(sorted(self._by_number.values(), key=rank))


def _key(finding: Finding) -> tuple[object, ...]:
    return finding.path, finding.side, finding.start_line, finding.end_line, finding.title


def changed_file(diff: NumberedDiff, path: str) -> ChangedFile:
    """Returns the diff's file of that path, or raises a `ToolError` that names the likely ones."""
    if file := diff.find(path) or diff.find(posixpath.normpath(in_workarea(path))):
        return file
    names = diff.names
    likely = [name for name in names if name.endswith(f"/{path}") or path.endswith(f"/{name}")]
    likely = likely or get_close_matches(path[:200], names[:2000], n=3) or names
    raise ToolError(
        f"The branch does not change {shown(path[:200])}. Name the changed file that causes the fault, "
        f"such as {listed(likely, 5)}."
    )


def check_lines(file: ChangedFile, side: Side, start: int, end: int) -> None:
    """Raises `ToolError` unless a forge can attach a comment to those lines."""
    name = shown(file.path)
    if end < start:
        raise ToolError(f"endLine {end} is before startLine {start}. Swap them.")
    if not any(file.lines.values()):
        if (start, end, side) != (1, 1, "base" if file.is_deleted else "head"):
            raise ToolError(f"The diff has no lines of {name}. Give startLine 1, and no endLine or side.")
    elif not any(start in lines and end in lines for lines in file.lines[side]):
        raise ToolError(
            f"Lines {start}-{end} of {name} are not within one hunk of the diff. Its hunks have lines "
            f"{_ranges(file.lines['head'], start)} of head, and with side base, "
            f"{_ranges(file.lines['base'], start)}. Point at the changed lines that cause the fault."
        )
    elif side == "base" and file.removed.isdisjoint(range(start, end + 1)):
        raise ToolError(
            f"The branch removes none of lines {start}-{end} of {name}. Give head's lines, and no side."
        )


def _ranges(ranges: list[range], near: int) -> str:
    nearest = sorted(ranges, key=lambda lines: abs(lines.start - near))[:_MAX_RANGES_TOLD]
    return ", ".join(f"{lines[0]}-{lines[-1]}" for lines in sorted(nearest, key=min)) or "none"
