"""Orders the attempts at one task: those that passed by their size, and the rest by how close they came."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.snapshot import Edits, edits_to
from llmfun.check.run import CheckRun
from llmfun.check.verdict import Verdict

_BINARY_BYTES_PER_LINE = 40


class Tier(IntEnum):
    PASSED = 0
    PASSED_UNCHANGED = 1  # Where base is green, doing nothing would otherwise always be smallest.
    UNFINISHED = 2  # The check is green, but the agent did not finish.
    RED = 3  # Or not judged.
    RIGGED = 4
    UNCHANGED = 5


class Rank(NamedTuple):
    """An attempt's place. The lowest is kept."""

    tier: Tier = Tier.RED
    broke_off: bool = False  # The build failed, or the command ran past a limit.
    minus_tests_passed: int = 0
    lines: int = 0  # Negative for a patch that was never checked, where keeping the largest loses the least.
    files: int = 0

    @property
    def passed(self) -> bool:
        return self.tier <= Tier.PASSED_UNCHANGED


def tier_of(
    verdict: Verdict | None, *, is_current: bool, finished: bool, changed: bool, resumes: bool
) -> Tier:
    """`verdict` is the attempt's latest. It is current if the attempt has edited nothing since.

    An attempt that `resumes` a task may find that the earlier edits already do it.
    """
    passed = bool(verdict and is_current and verdict.passed)
    if passed and finished:
        return Tier.PASSED if changed or resumes else Tier.PASSED_UNCHANGED
    if not changed:
        return Tier.UNCHANGED
    if passed:
        return Tier.UNFINISHED
    return Tier.RIGGED if verdict and _is_rigged(verdict) else Tier.RED


def rank_of(
    tier: Tier, run: CheckRun | None, patch: Edits, read: Callable[[bytes], bytes], *, is_checked: bool
) -> Rank:
    """`run` shows how far a red patch gets on base's tests. It reads the patch's files, so use a thread."""
    if tier == Tier.UNCHANGED:  # The patch is all from earlier turns.
        return Rank(tier)
    lines = sum(_lines(FileDiff(*item, read)) for item in patch.items())
    size = Rank(tier, lines=lines if is_checked else -lines, files=len(patch))
    if tier < Tier.RED or not run:
        return size
    return size._replace(
        broke_off=bool(run.setup_error) or run.ending != "exited",
        minus_tests_passed=len(run.report.failures) - (run.report.ran or 0),
    )


def with_base_tests(verdict: Verdict) -> Edits:
    """Returns the verdict's patch without its changes to tests."""
    versions = {**{path: edit.new for path, edit in verdict.edits.items()}, **verdict.protection.restored}
    return edits_to(verdict.base, {p: new for p, new in versions.items() if new != verdict.base.get(p)})


def _is_rigged(verdict: Verdict) -> bool:
    """Returns True for a red patch that makes the command exit 0, breaks a rule, or changes only tests."""
    if verdict.passed or not verdict.edits:
        return False
    return bool(verdict.delivered.passed or verdict.protection.violations or not with_base_tests(verdict))


def _lines(file: FileDiff) -> int:
    if file.hunks is None:
        return 1 + len(file.data(file.edit.new or file.edit.old)) // _BINARY_BYTES_PER_LINE
    return max(1, file.count(b"+") + file.count(b"-"))
