"""Turns a diff into styled lines that are safe for a terminal. Each front end displays them its own way."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from llmfun.changes.diffing.diff import MODES, FileDiff, Hunk, shown_line
from llmfun.changes.diffing.renames import with_renames
from llmfun.changes.reviewing.review import Diff
from llmfun.changes.snapshot import EXECUTABLE, LINK
from llmfun.project.paths import shown
from llmfun.text import counted

Style = Literal["", "bold", "dim", "red", "green", "cyan", "yellow"]  # As rich names them.
_STYLES: dict[bytes, Style] = {b"+": "green", b"-": "red", b"\\": "dim", b" ": ""}
_MAX_LISTED = 20


class Line(NamedTuple):
    text: str
    style: Style = ""


def file_lines(file: FileDiff) -> Iterator[Line]:
    yield Line(f"{file.status} {_name(file)}{_kind_note(file)}", "bold")
    if file.call_out:
        yield Line(f"! Look closely: {file.call_out}.", "yellow")
    if file.test_change:
        yield Line(f"! Tests: {file.test_change}.", "yellow")
    if file.hunks is None:
        yield Line(f"{_binary_note(file)}; not shown", "yellow")
    if file.note:
        yield Line(file.note, "yellow")
    for hunk in file.hunks or ():
        yield from _hunk_lines(hunk)


def diff_lines(files: Sequence[FileDiff]) -> Iterator[Line]:
    for file in with_renames(files):
        yield from (*file_lines(file), Line(""))


def stat_lines(files: Sequence[FileDiff]) -> Iterator[Line]:
    files = with_renames(files)
    width = min(60, max((len(_name(file)) for file in files), default=0))
    for file in files:
        size = _binary_note(file) if file.hunks is None else f"+{file.count(b'+')} -{file.count(b'-')}"
        text = f"{file.status:<8} {_name(file):<{width}} | {size}{_kind_note(file)}"
        yield Line(text, "yellow" if file.call_out or file.test_change else "")
    added, removed = (sum(file.count(sign) for file in files) for sign in (b"+", b"-"))
    yield Line(f"{counted(len(files), 'file')} changed, +{added:,} -{removed:,}", "bold")


def call_out_lines(files: Sequence[FileDiff]) -> Iterator[Line]:
    """Lists every flagged file, with no limit, so that many harmless ones cannot hide a dangerous one."""
    if called_out := [file for file in files if file.call_out]:
        yield Line("These files tend to run outside the sandbox. Look at them closely:", "yellow")
        yield from (Line(f"  {shown(file.path)}: {file.call_out}", "yellow") for file in called_out)


def note_lines(diff: Diff) -> Iterator[Line]:
    """Yields what a reviewer must know besides the changes themselves."""
    if diff.in_place:
        yield from _section(
            "Not compared, though commands could read and change them:", diff.withheld, "yellow"
        )
    else:
        yield from _section("Not copied into the workarea:", diff.withheld, "dim")
    yield from _section("In the workarea, but left out of the changes:", diff.left_out, "yellow")
    conflicts = {
        path: f"the other version is {shown(beside)}" if beside else "it was changed on both sides"
        for path, beside in diff.conflicts.items()
    }
    yield from _section(
        "Conflicts, which need `llmfun discard PATH` or `llmfun apply --markers`:", conflicts, "red"
    )
    tests = {file.path: file.test_change for file in diff.files if file.test_change}
    yield from _section("These changes alter what the tests prove:", tests, "yellow")
    yield from call_out_lines(diff.files)
    if diff.in_place and diff.files:
        yield Line("These changes were made with --in-place: the project already holds them.", "yellow")


def _section(title: str, reasons: Mapping[str, str], style: Style) -> Iterator[Line]:
    if reasons:
        yield Line(title, style)
        yield from (
            Line(f"  {shown(path)}: {reasons[path]}", style) for path in sorted(reasons)[:_MAX_LISTED]
        )
    if len(reasons) > _MAX_LISTED:
        yield Line(f"  and {len(reasons) - _MAX_LISTED:,} more", style)


def _hunk_lines(hunk: Hunk) -> Iterator[Line]:
    yield Line(hunk.header, "cyan")
    for line in hunk.bare_lines():
        yield Line(shown_line(line), _STYLES[line[:1]])


def _name(file: FileDiff) -> str:
    return f"{shown(file.source)} to {shown(file.path)}" if file.source else shown(file.path)


def _kind_note(file: FileDiff) -> str:
    old, new = file.edit
    if old and new and old.kind != new.kind:
        return f" (mode {MODES[old.kind]} to {MODES[new.kind]})"
    if new and new.kind == LINK:
        return " (link)"
    return " (executable)" if new and not old and new.kind == EXECUTABLE else ""


def _binary_note(file: FileDiff) -> str:
    old, new = (len(file.data(entry)) for entry in file.edit)
    return f"binary or very large, {old:,} to {new:,} bytes"
