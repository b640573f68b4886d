"""Runs one review, from the two commits to a `Review` and its exit code."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from llmfun.agent.budget import WORK_IS_KEPT, Budget
from llmfun.agent.inputs import Input
from llmfun.agent.loop import Agent, AgentLoop
from llmfun.agent.spec import Outcome
from llmfun.agent.turn import Opening
from llmfun.changes.blobs import BlobStore
from llmfun.changes.storage import store_errors
from llmfun.ci.publication import MAX_SUMMARY, MAX_TEXT, SEVERITIES, Finding, Review, Severity
from llmfun.ci.redaction import Masker
from llmfun.ci.review.app import ReviewApp
from llmfun.ci.review.branch import Branch, Commits
from llmfun.ci.review.callouts import called_out
from llmfun.ci.review.diff import NumberedDiff, is_generated
from llmfun.ci.review.tools import ReviewState, diff_rows
from llmfun.errors import ExitCode
from llmfun.events import Emit, Notice, Result
from llmfun.invocation import Invocation
from llmfun.project.paths import listed, shown
from llmfun.text import counted

_MAX_UNREAD_NAMED = 20
_FINDINGS_ARE_KEPT = "Only the findings are kept. For a whole review, raise"


@dataclass(frozen=True)
class ReviewRun:
    invocation: Invocation  # Its instructions must come from the base.
    commits: Commits
    emit: Emit
    on_start: Callable[[Callable[[int], None]], None]  # Gets the function that stops the review.
    guidance: str = ""
    inputs: Sequence[Input] = ()
    outputs: Sequence[Path] = ()

    def run(self) -> tuple[Review, Result]:
        """Raises if the review cannot begin. Once it has, any ending gives a review, with secrets masked."""
        project, config = self.invocation.project, self.invocation.config
        masker = Masker.of(config, project.root)
        with store_errors(project.store_dir):
            blobs = BlobStore(project.store_dir)
        with closing(blobs), blobs.pinned():
            branch = Branch.read(self.invocation, self.commits, blobs)
            self.emit(Notice(_scope(branch)))
            if branch.diff.files:
                findings, result = asyncio.run(self._ask(branch, blobs, masker))
            else:
                findings, result = (), Result("finished", ExitCode.FINISHED, _nothing_to_review(branch))
        if result.status == "interrupted":
            result = replace(result, error="Stopped.")
        elif result.status == "budget" and result.error:
            result = replace(result, error=result.error.replace(WORK_IS_KEPT, _FINDINGS_ARE_KEPT))
        elif result.exit_code and not result.error:
            result = replace(result, error="The model said that it could not review the branch.")
        review = Review(
            commit=self.commits.head,
            base=self.commits.base,
            summary=masker.text(result.answer.strip(), MAX_SUMMARY),
            findings=findings,
            called_out=called_out(branch, is_complete=not result.exit_code),
            error=result.error and masker.text(result.error, MAX_TEXT),
        )
        return masker.review(review), _judged(result, findings, branch, config.review.fail_on)

    async def _ask(
        self, branch: Branch, blobs: BlobStore, masker: Masker
    ) -> tuple[tuple[Finding, ...], Result]:
        app, result = ReviewApp(self.invocation, branch, blobs, self.outputs), None
        app.bus.subscribe(self.emit)
        try:
            async with app:
                await asyncio.to_thread(lambda: app.catalog)  # Detection waits for the blob store's lock.
                app.check_settings()
                for text in _exposures(app):
                    self.emit(Notice(text, "warning"))
                async with app.reviewer(masker.data) as (runner, state):
                    self.on_start(runner.stop)
                    result = await runner.run(lambda budget: self._work(runner.agent, state, budget))
        except Exception as error:
            if not result:
                raise
            self.emit(Notice(f"The review's workareas were not all removed. {error}", "warning"))
        return state.findings.in_order(), replace(result, session_id=None, changed_files=(), left_out=())

    async def _work(self, agent: Agent, state: ReviewState, budget: Budget) -> Outcome:
        async with budget.timed():
            await agent.window.measure()
        inputs = (*_branch_inputs(state.branch), *self.inputs)
        outcome = await agent.run(self._task(state, agent.window.max_result_bytes), budget, inputs=inputs)
        diff, read_before = state.branch.diff, None
        while not outcome.exit_code and (unread := _unread(diff)):
            names = listed(unread, _MAX_UNREAD_NAMED)
            if read_before == diff.rows_read:  # Or padding would hide a change from `--fail-on`.
                error = (
                    f"The model did not read all of the diff of {names}. Try another, or split the branch."
                )
                return replace(outcome, status="failed", exit_code=ExitCode.FAILED, error=error)
            read_before, reminder = diff.rows_read, state.prompts.render("review/UNREAD.md", paths=names)
            again = await AgentLoop(agent, budget).run(Opening(reminder, is_task=False, same_turn=True))
            outcome = replace(again, answer=again.answer or outcome.answer)
        return outcome

    def _task(self, state: ReviewState, room: int) -> str:
        render = state.prompts.render
        rows, rest = diff_rows(state, 0, room)
        task = render("review/TASK.md", head=self.commits.head[:12], base=self.commits.base[:12])
        guidance = self.guidance.strip() and render("review/GUIDANCE.md", text=self.guidance.strip())
        diff = render("review/DIFF.md", mark=Input("diff", rows).mark, text=rows, rest=rest)
        return "\n\n".join(filter(None, (task, guidance, diff)))


def _unread(diff: NumberedDiff) -> list[str]:
    return [file.path for file in diff.unread() if not is_generated(file.path)]


def _branch_inputs(branch: Branch) -> list[Input]:
    """Lists the changed files, but none that is hidden or outside the project, and the commits' messages."""
    lines = []
    for file in branch.diff.files:
        reason = branch.notable.get(name := branch.prefix + file.path) or branch.tests.get(name)
        lines.append(f"{file.heading}: {reason}" if reason else file.heading)
    lines += [f"{shown(path)}: not shown, as {why}" for path, why in branch.unavailable.items()]
    return [Input("changed files", "\n".join(lines)), Input("commit messages", "\n\n".join(branch.messages))]


def _scope(branch: Branch) -> str:
    files = counted(len(branch.diff.files) + len(branch.left_out), "changed file")
    return (
        f"Reviewing {branch.commits.head[:12]} against its merge base {branch.commits.base[:12]}: {files}. "
        "Uncommitted edits are not reviewed."
    )


def _nothing_to_review(branch: Branch) -> str:
    if branch.left_out:
        return "None of the changed files could be shown to the model, so nothing was reviewed."
    return "The commit has the same files as its merge base, so there is nothing to review."


def _exposures(app: ReviewApp) -> list[str]:
    """Names what the user's own flags and settings hand to the branch's code."""
    environment, warnings = app.catalog.default, []
    if not environment.is_confined:
        warnings.append(
            f"The environment {environment.tag} has no container, so the branch's code runs here."
        )
    if passed := app.config.sandbox_config.pass_env:
        warnings.append(f"The branch's code can read {listed(list(passed))}, and put that in the review.")
    return warnings


def _judged(result: Result, findings: Sequence[Finding], branch: Branch, fail_on: Severity | None) -> Result:
    if result.exit_code or not fail_on:
        return result
    if count := sum(each.severity in SEVERITIES[SEVERITIES.index(fail_on) :] for each in findings):
        error = f"The review has {counted(count, 'finding')} of severity {fail_on} or above."
    elif paths := branch.unjudged:
        error = f"--fail-on does not pass what the model could not read: {listed(paths)}. Read that yourself."
    else:
        return result
    return replace(result, status="failed", exit_code=ExitCode.FAILED, error=error)
