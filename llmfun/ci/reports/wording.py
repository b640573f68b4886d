"""The sentences that all of a review's formats share. Untrusted text in them is not yet escaped."""

from collections import Counter
from collections.abc import Iterable

from llmfun.ci.publication import SEVERITIES, CommandRun, Finding, Reproduction, Review
from llmfun.project.paths import shown
from llmfun.text import counted

CALLED_OUT = "Read these changed files yourself"
NOT_REVIEWED = "not reviewed"  # It begins the reason for a file that the model did not see.


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Returns the findings with the most severe first, and otherwise in their order."""
    return sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity))


def verdict(review: Review) -> str:
    """Counts the findings. For a review that ended early, it says that first."""
    counts = Counter(finding.severity for finding in ranked(review.findings))
    kinds = ", ".join(f"{count} {severity}" for severity, count in counts.items())
    found = f"{counted(len(review.findings), 'finding')}: {kinds}."
    if reproduced := sum(map(is_reproduced, review.findings)):
        found += f" {reproduced} reproduced."
    if review.error is None:
        has_gaps = any(file.reason.startswith(NOT_REVIEWED) for file in review.called_out)
        return (found if counts else "No findings.") + " Some changed files were not reviewed." * has_gaps
    early = "The review ended early, so it does not show that the change is sound."
    return f"{early} Until then it had {found}" if counts else early


def is_reproduced(finding: Finding) -> bool:
    return bool(finding.reproduction and finding.reproduction.reproduced)


def place(finding: Finding) -> str:
    end = f"-{finding.end_line}" if finding.end_line > finding.start_line else ""
    return f"{shown(finding.path)}:{finding.start_line}{end}"


def notes(finding: Finding) -> str:
    """Returns what follows a finding's place, such as " (reproduced)", or an empty string."""
    facts = {"lines of the base": finding.side == "base", "reproduced": is_reproduced(finding)}
    return f" ({', '.join(fact for fact in facts if facts[fact])})" if any(facts.values()) else ""


def outcome(reproduction: Reproduction) -> str:
    head, base = reproduction.head, reproduction.base
    if reproduction.reproduced:
        return "Reproduced: the command fails with this change, and passes on the base."
    if head.problem or base.problem:
        where = "with this change" if head.problem else "on the base"
        return f"Not reproduced: the command gave no result {where}."
    if head.exit_code:
        return "Not reproduced: the command fails on the base too."
    return "Not reproduced: the command passes with this change."


def runs(reproduction: Reproduction) -> list[tuple[str, CommandRun]]:
    """Returns both runs, each with a caption."""
    both = (("With this change", reproduction.head), ("On the base", reproduction.base))
    return [(f"{name}: {run.problem or _ending(run)}", run) for name, run in both]


def _ending(run: CommandRun) -> str:
    return f"exit code {run.exit_code}{'' if run.output.strip() else ', and no output'}"
