"""What changes must pass before `apply` writes them, other than the comparison with the last diff."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.reviewing.review import Select, named_call_outs
from llmfun.changes.snapshot import Edits
from llmfun.changes.state import ChangeState, LogRecord
from llmfun.changes.work import GitPosition
from llmfun.errors import ApplyRefused
from llmfun.project.paths import listed, shown


@dataclass(frozen=True)
class Approved:
    """Changes that have passed `apply`'s checks. Nothing has been recorded or written."""

    state: ChangeState  # Its base is the project as it is now, in all that bears on the work.
    edits: Edits
    files: tuple[FileDiff, ...]
    conflicts: Sequence[str]  # Those that `markers` accepted.
    flow_in: LogRecord | None  # What leads from the log's state to `state`.
    select: Select


def check_conflicts(conflicts: Sequence[str]) -> None:
    if conflicts:
        raise ApplyRefused(
            f"Nothing was written: the agent's changes conflict with other edits to {listed(conflicts)}. "
            "`llmfun discard PATH` keeps the project's version; `llmfun apply --markers` writes both."
        )


def check_position(began_at: GitPosition, now: GitPosition) -> None:
    """Raises `ApplyRefused` if the checkout has left the branch on which a run began."""
    if now.has_left(began_at):
        was, is_now = (shown(each.branch or each.commit[:12]) or "no commit" for each in (began_at, now))
        raise ApplyRefused(
            f"Nothing was applied: the checkout went from {was} to {is_now} during the run. "
            "Go back, or review the changes here with `llmfun diff`; then run `llmfun apply`."
        )


def check_unattended(files: Sequence[FileDiff], inherited: Collection[str]) -> None:
    """Raises `ApplyRefused` if a change needs a person's review, or was left by an earlier run."""
    advice = "Review them with `llmfun diff`, then run `llmfun apply`."
    if called_out := named_call_outs(files):
        raise ApplyRefused(f"Nothing was applied: some changes need a look: {listed(called_out)}. {advice}")
    if earlier := [file.path for file in files if file.path in inherited]:
        raise ApplyRefused(f"Nothing was applied: earlier runs left changes to {listed(earlier)}. {advice}")
