"""What a receipt records, as Markdown. It is a claim, and only `llmfun check --receipt` proves it."""

from typing import Annotated

from pydantic import Field, StrictBool, ValidationError

from llmfun.ci.reports.fitting import Writer, joined
from llmfun.config.section import Section
from llmfun.project.paths import listed
from llmfun.text import counted, decode_document

_Count = Annotated[int, Field(gt=-(1 << 31), lt=1 << 31)]


class _Run(Section):
    passed: StrictBool
    exit_code: _Count
    tests: _Count | None = None


class _Outcome(Section):
    command: str
    passed: StrictBool
    problem: str | None = None
    before: _Run | None = None
    after: _Run | None = None
    after_restoring: _Run | None = None
    restored: tuple[str, ...] = Field((), fail_fast=True)
    unprotected: tuple[str, ...] = Field((), fail_fast=True)


class _Record(Section):
    check: _Outcome


def receipt_blocks(receipt: bytes | None, text: Writer) -> list[str]:
    """Returns one sentence with the verdict, and then the blocks that back it."""
    if not receipt:
        return ["**It has no receipt, so it is not shown to work.**"]
    try:
        check = _Record.model_validate_json(decode_document(receipt)).check
    except ValidationError:
        return ["**Its receipt records no verdict, so it is not shown to work.**"]
    runs = {
        "Without the change": check.before,
        "With the change": check.after,
        "With the change, and the original tests": check.after_restoring,
    }
    rows = [f"| {name} | {_result(run)} | {_tests(run)} |" for name, run in runs.items() if run]
    files = {
        "Changes that the last run went without": check.restored,
        "Changed files with tests that could not be put back": check.unprotected,
    }
    return [
        "Its receipt says that the check **passed** in a clean container."
        if check.passed
        else "**The check failed, so it is not shown to work.**",
        joined("### Check", text.code_block(check.command, "sh"), text.paragraphs(check.problem or "")),
        "\n".join(["| Run | Result | Tests |", "|---|---|---|", *rows]) if rows else "",
        *(f"{caption}: {text.code(listed(names))}" for caption, names in files.items() if names),
        "To repeat the check, download `receipt.json` from the job that made this change, and run "
        "`llmfun check --receipt receipt.json` on the commit named above.",
    ]


def _result(run: _Run) -> str:
    return "passed" if run.passed else f"failed, with exit code {run.exit_code}"


def _tests(run: _Run) -> str:
    return "not counted" if run.tests is None else counted(run.tests, "test")
