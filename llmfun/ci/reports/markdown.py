"""Reviews, runs and proposals as Markdown for a forge. Each `limit` is in bytes of UTF-8."""

from collections.abc import Collection, Sequence

from llmfun import markup
from llmfun.ci.publication import Finding, Proposal, Reproduction, Review
from llmfun.ci.reports import wording
from llmfun.ci.reports.fitting import Writer, fitted, folded, joined
from llmfun.ci.reports.receipt import receipt_blocks
from llmfun.events import Check, Result, Verification
from llmfun.project.paths import shown
from llmfun.text import counted, uncoloured

SUMMARY_LIMIT = 1_000_000  # GitHub refuses a job's summary of over 1 MiB.
_MAX_LISTED = 50
_RETYPE = (
    "*Retype this instead of copying it: characters were added to keep forges and bots from obeying it.*"
)
_ENDINGS = {
    "finished": "The task is finished",
    "failed": "The task failed",
    "error": "The run ended with an error",
    "budget": "The run reached a limit before it finished",
    "interrupted": "The run was interrupted",
}


def review_summary(review: Review, limit: int = SUMMARY_LIMIT, *, posted: Collection[Finding] = ()) -> str:
    """Returns a whole review. The findings in `posted` have comments of their own, and get a line each."""
    findings = wording.ranked(review.findings)

    def write(text: Writer) -> list[str]:
        called_out = [
            f"{text.code(shown(file.path))}: {text.inline(file.reason)}" for file in review.called_out
        ]
        return [
            f"## llmfun review{'' if review.error is None else ': incomplete'}",
            f"**{wording.verdict(review)}**",
            text.quoted(review.error or ""),
            f"Commit `{review.commit[:12]}`, against `{review.base[:12]}`.",
            _list(f"**{wording.CALLED_OUT}:**", called_out),
            joined("The model's summary:", text.quoted(review.summary)) if review.summary.strip() else "",
            _list(
                "### In comments on the lines",
                [f"{_headline(one, text)}, at {_place(one, text)}" for one in findings if one in posted],
                most=len(findings),
            ),
            *(
                joined(f"### {_headline(finding, text)}", _place(finding, text), *_details(finding, text))
                for finding in findings
                if finding not in posted
            ),
        ]

    return fitted(write, limit)


def finding_comment(finding: Finding, limit: int, *, suggestion_fence: str | None = None) -> str:
    """Returns a comment for the finding's lines.

    `suggestion_fence` is the forge's name for a block that can be committed, such as `suggestion` or
    `suggestion:-2+0`. Give it only if the comment covers exactly the finding's lines.
    """

    def write(text: Writer) -> list[str]:
        opening = (f"#### {_headline(finding, text)}", _place(finding, text))
        return [*opening, *_details(finding, text, suggestion_fence)]

    return fitted(write, limit)


def run_summary(result: Result, limit: int = SUMMARY_LIMIT) -> str:
    """Returns how a run ended, with its check, answer, changed files and cost."""

    def write(text: Writer) -> list[str]:
        return [
            f"## llmfun: {_ENDINGS[result.status].lower()}",
            text.paragraphs(result.error or ""),
            _judged("Check", result.check, text) if result.check else "",
            _judged("Verify", result.verify, text) if result.verify else "",
            joined("### Answer", text.paragraphs(result.answer)) if result.answer.strip() else "",
            _names(
                f"### {counted(len(result.changed_files), 'changed file')}",
                result.changed_files,
                text,
            )
            or "No file was changed.",
            _names("### Left out of the changes", result.left_out, text),
            _names("### Blocked hosts", result.blocked_hosts, text),
            usage_line(result),
        ]

    return fitted(write, limit)


def usage_line(result: Result) -> str:
    usage = result.usage
    cost = "" if usage.cost is None else f" Cost: {usage.cost:.4f} USD."
    return (
        f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out.{cost}" if usage.total_tokens else ""
    )


def proposal_description(proposal: Proposal, receipt: bytes | None, limit: int) -> str:
    """Returns a pull request's description. `receipt` is the content of the receipt's file."""

    def write(text: Writer) -> list[str]:
        verdict, *evidence = receipt_blocks(receipt, text)
        return [
            f"llmfun wrote this change on commit `{proposal.commit[:12]}`. {verdict}",
            text.paragraphs(proposal.description),
            *evidence,
        ]

    return fitted(write, limit)


def _headline(finding: Finding, text: Writer) -> str:
    """Puts llmfun's mark before the title, where no title can imitate it."""
    mark = " (reproduced)" if wording.is_reproduced(finding) else ""
    return f"{finding.severity.capitalize()}{mark}: {text.inline(finding.title)}"


def _place(finding: Finding, text: Writer) -> str:
    return text.code(wording.place(finding)) + (" in the base" if finding.side == "base" else "")


def _details(finding: Finding, text: Writer, suggestion_fence: str | None = None) -> list[str]:
    return [
        text.paragraphs(finding.reason),
        _suggestion(finding, text, suggestion_fence),
        _reproduction(finding.reproduction, text) if finding.reproduction else "",
    ]


def _suggestion(finding: Finding, text: Writer, fence: str | None) -> str:
    """Offers the fix as a commit only if the block holds it whole and unchanged."""
    if (fix := finding.suggestion) is None:
        return ""
    fix = fix.replace("\r\n", "\n")
    is_whole = markup.is_kept_exactly(fix) and text.holds(fix)
    # A longer fence than three is not a suggestion on every forge.
    if fence and finding.side == "head" and is_whole and "```" not in fix:
        return markup.code_block(fix, fence) if fix else f"```{fence}\n```"
    if not fix:
        return "Suggested fix: remove these lines."
    language = markup.known_language(finding.path.rpartition(".")[2])
    return joined("Suggested fix:", _to_copy(fix, language, text))


def _to_copy(code: str, language: str, text: Writer) -> str:
    """Returns a block that readers may paste, with a warning if that would not give them the original."""
    is_exact = markup.is_kept_exactly(code.replace("\r\n", "\n"))
    return joined(text.code_block(code, language), "" if is_exact else _RETYPE)


def _reproduction(reproduction: Reproduction, text: Writer) -> str:
    blocks = [_to_copy(reproduction.command, "sh", text)]
    for caption, run in wording.runs(reproduction):
        blocks += [text.inline(caption), text.code_block(run.output) if run.output.strip() else ""]
    return folded(wording.outcome(reproduction), *blocks)


def _judged(name: str, judged: Check | Verification, text: Writer) -> str:
    output = judged.setup_error or judged.output if isinstance(judged, Check) else judged.output
    return joined(
        f"### {name}: {'passed' if judged.passed else 'failed'}",
        text.code_block(judged.command, "sh"),
        text.inline(judged.sentence) if isinstance(judged, Check) else "",
        folded("Output", text.code_block(uncoloured(output))) if output.strip() else "",
    )


def _names(caption: str, names: Sequence[str], text: Writer) -> str:
    return _list(caption, [text.code(shown(name)) for name in names[:_MAX_LISTED]], total=len(names))


def _list(caption: str, items: Sequence[str], *, most: int = _MAX_LISTED, total: int = 0) -> str:
    more = max(total, len(items)) - most
    lines = [*items[:most], *([f"and {more:,} more"] if more > 0 else [])]
    return joined(caption, "\n".join(f"- {line}" for line in lines)) if items else ""
