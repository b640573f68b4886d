"""The reviewer's own tools: reading the diff and the base, and reporting findings."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from llmfun.changes.diffing.diff import shown_line
from llmfun.changes.diffing.lines import split
from llmfun.changes.diffing.readable import as_text
from llmfun.ci.publication import MAX_TEXT, MAX_TITLE, Finding, Reproduction, Severity
from llmfun.ci.reports import wording
from llmfun.ci.review.branch import Branch
from llmfun.ci.review.callouts import published
from llmfun.ci.review.findings import Findings, changed_file, check_lines
from llmfun.ci.review.reproduce import Reproducer, not_run
from llmfun.config.prompts import Prompts
from llmfun.environments.environment import in_workarea
from llmfun.errors import ToolError
from llmfun.project.paths import shown
from llmfun.text import cut_end, cut_middle, size_of
from llmfun.tools.registry import Parameters, ToolContext, tool

_NOTE_BYTES = 200


@dataclass(frozen=True)
class ReviewState:
    branch: Branch
    reproducer: Reproducer
    prompts: Prompts
    findings: Findings = field(default_factory=Findings)


def diff_rows(review: ReviewState, start: int, room: int) -> tuple[str, str]:
    """Returns the rows from `start` on that fit, and a note on how to get the rest."""
    diff = review.branch.diff
    text, end = diff.read(start, room - _NOTE_BYTES)
    name = "review/ALL_READ.md" if diff.first_unread is None else "review/MORE.md"
    return text, review.prompts.render(name, end=end, total=len(diff))


class ReadDiff(Parameters):
    path: str | None = Field(None, description="Start at this file.")
    row: int | None = Field(None, ge=1, description="Start at this row of the whole diff.")


@tool("Read more of the branch's diff. With no arguments, the next rows that you have not read.", side="host")
async def read_diff(params: ReadDiff, context: ToolContext) -> str:
    review = context.service(ReviewState)
    diff = review.branch.diff
    start = diff.first_unread
    if params.row:
        start = min(params.row, len(diff)) - 1
    elif params.path:
        start = changed_file(diff, params.path).rows.start
    if start is None:
        return "You have read the whole diff. To see a part again, give path or row."
    return "\n".join(diff_rows(review, start, context.result_bytes))


class ReadBase(Parameters):
    path: str
    start_line: int = Field(1, ge=1)
    count: int | None = Field(None, ge=1)


@tool("Read a text file as the merge base has it, before the branch. readFile gives head's.", side="host")
async def read_base(params: ReadBase, context: ToolContext) -> str:
    branch, path = context.service(ReviewState).branch, in_workarea(params.path)
    if (file := branch.diff.find(path)) and path not in branch.base.files:
        path = file.source or file.path
    if not (entry := branch.base.files.get(path)):
        raise ToolError(
            f"The base has no file {shown(params.path[:200])}. Give a path from the project's root."
        )
    if (data := as_text(await asyncio.to_thread(context.workarea.changes.blobs.read, entry.digest))) is None:
        raise ToolError(f"{shown(path)} is binary in the base, so it cannot be shown.")
    lines, first = split(data), params.start_line
    rows, room = list[str](), context.result_bytes - _NOTE_BYTES
    for number, line in enumerate(lines[first - 1 :][: params.count], first):
        row = f"{number}→" + shown_line(line[: context.result_bytes].rstrip(b"\r\n"))
        if size_of(row) >= room and rows:
            return "\n".join([*rows, f"[It has {len(lines):,} lines. Go on with startLine {number}.]"])
        rows.append(cut_end(row, room, "The line is too long."))
        room -= size_of(rows[-1]) + 1
    return "\n".join(rows) or f"[It has {len(lines):,} lines.]"


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class ReportFinding(Parameters):
    path: str = Field(description="A file in the diff.")
    start_line: int = Field(ge=1)
    end_line: int | None = Field(None, ge=1, description="In the same hunk. Default: startLine.")
    side: Annotated[Literal["head", "base"] | None, BeforeValidator(_lowered)] = Field(
        None, description="base, to point at removed lines by their old numbers."
    )
    severity: Annotated[Severity, BeforeValidator(_lowered)]
    title: str = Field(max_length=MAX_TITLE)
    reason: str = Field(max_length=MAX_TEXT, description="What goes wrong, and when. Plain text.")
    suggestion: str | None = Field(
        None, max_length=MAX_TEXT, description="The code that should replace exactly those lines."
    )
    command: str | None = Field(
        None, max_length=MAX_TEXT, description="A shell command that fails on head and passes on base."
    )


@tool("Report one fault. The same path, lines and title again replace it.", side="host")
async def report_finding(params: ReportFinding, context: ToolContext) -> str:
    review = context.service(ReviewState)
    try:
        finding = _finding(params, review.branch)
    except ToolError as error:
        raise ToolError(f"Nothing was recorded. {error}") from None
    if not (command := params.command) or not command.strip():
        return f"Recorded as finding {review.findings.put(finding)}."

    def record(reproduction: Reproduction) -> int:
        return review.findings.put(finding.model_copy(update={"reproduction": reproduction}))

    record(not_run(command, "The review ended first."))
    number = record(reproduction := await review.reproducer.reproduce(command))
    lines = [f"Recorded as finding {number}. {wording.outcome(reproduction)}"]
    for caption, run in wording.runs(reproduction):
        lines += filter(None, (caption, cut_middle(run.output, context.result_bytes // 3)))
    advice = "review/REPRODUCED.md" if reproduction.reproduced else "review/NOT_REPRODUCED.md"
    return "\n".join([*lines, review.prompts.render(advice, number=number)])


def _finding(params: ReportFinding, branch: Branch) -> Finding:
    file = changed_file(branch.diff, params.path)
    side, end = params.side or ("base" if file.is_deleted else "head"), params.end_line or params.start_line
    check_lines(file, side, params.start_line, end)
    if not (params.title.strip() and params.reason.strip()):
        raise ToolError("The title or the reason is blank. Give both.")
    if "\0" in (params.command or ""):
        raise ToolError("The command has a NUL character, which no shell takes. Remove it.")
    if params.suggestion and (side == "base" or not file.lines["head"]):
        raise ToolError(
            "A suggestion can replace only lines of head. Describe the fix in the reason instead."
        )
    return Finding.model_validate(
        {
            "path": published(branch.prefix + file.path),
            "startLine": params.start_line,
            "endLine": end,
            "side": side,
            "severity": params.severity,
            "title": " ".join(params.title.split()),
            "reason": params.reason.strip(),
            # Many models fill each optional field with "", which must not offer to delete the lines.
            "suggestion": params.suggestion or None,
        }
    )


class WithdrawFinding(Parameters):
    number: int


@tool("Take back a finding that turned out to be wrong.", side="host")
async def withdraw_finding(params: WithdrawFinding, context: ToolContext) -> str:
    return f"Withdrawn: {context.service(ReviewState).findings.withdraw(params.number).title}"


TOOLS = (read_diff, read_base, report_finding, withdraw_finding)
