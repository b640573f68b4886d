"""Runs a pipeline as one turn of a chat session: from its start, or from where it was interrupted."""

from dataclasses import replace
from pathlib import Path

from llmfun.agent.budget import Budget
from llmfun.agent.session import SessionRunner
from llmfun.agent.spec import Outcome
from llmfun.aio import to_the_end
from llmfun.chat import Message, TurnId
from llmfun.errors import ExitCode, LlmfunError, UsageError
from llmfun.events import MAIN_AGENT, Notice, Result, TurnStarted, Verification
from llmfun.pipeline.approval import Approve
from llmfun.pipeline.evidence import find_test_command, head_version
from llmfun.pipeline.graph import Pipeline
from llmfun.pipeline.nodes import Halted, Nodes
from llmfun.pipeline.progress import RunRecord, RunStore
from llmfun.pipeline.report import report
from llmfun.pipeline.scheduler import Scheduler
from llmfun.project.paths import listed
from llmfun.subagents.pool import AgentPool

_STOPPED = "stopped early. Run it again to resume"


async def run_pipeline(
    runner: SessionRunner,
    pipeline: Pipeline | str,
    task: str | None,
    *,
    approve: Approve | None = None,
    restart: bool = False,
) -> Result:
    """Takes a pipeline, or its name or file. The same task again, or none, resumes an unfinished run.

    Without `approve`, a human gate fails.
    """
    if isinstance(pipeline, str):
        pipeline = runner.agent.window.context.service(AgentPool).library.pipeline(pipeline)
    task = runner.agent.dispatcher.mask(task or "").strip()
    return await runner.run(_Run(runner, pipeline, task, approve, restart).as_turn)


def unfinished_pipeline(runner: SessionRunner) -> str | None:
    """The file of the pipeline that was given the last task, if it stopped early."""
    task = runner.history.task
    source: str | None = task.notes.get("pipeline") if task else None
    return source if source and not RunStore(runner.session.folder, Path(source).stem).record.ended else None


class _Run:
    def __init__(
        self, runner: SessionRunner, pipeline: Pipeline, task: str, approve: Approve | None, restart: bool
    ) -> None:
        self._runner, self._pipeline, self._approve = runner, pipeline, approve
        self._history, self._changes = runner.history, runner.changes
        self._context = runner.agent.window.context
        self._progress = RunStore(runner.session.folder, pipeline.name)
        self._resumes = not restart and self._can_resume(task)
        self._task = self._progress.record.task if self._resumes else task
        if not self._task:
            raise UsageError(f"The pipeline {pipeline.name} has no run to resume here. Give it a task.")

    async def as_turn(self, budget: Budget) -> Outcome:
        turn, ending = self._begin(), _STOPPED
        try:
            outcome = await self._work(turn, budget)
            ending = outcome.status
        except LlmfunError as error:
            outcome = error.outcome if isinstance(error, Halted) else Outcome.of_error(error)
        finally:
            text = report(self._pipeline, self._progress.record, ending)
            self._history.add("reply", Message("assistant", text))
        return replace(outcome, answer=text)

    def _can_resume(self, task: str) -> bool:
        record = self._progress.record
        with self._changes.state() as state:
            if record.ended or task not in ("", record.task) or not state.undone.isdisjoint(record.turns):
                return False
        if record.fingerprint != self._pipeline.fingerprint:
            text = (
                f"The pipeline {self._pipeline.name} has changed since it was stopped, so it cannot resume."
            )
            self._context.emit(Notice(text, "warning"))
        return record.fingerprint == self._pipeline.fingerprint

    def _begin(self) -> TurnId:
        """A run that resumes at once stays one turn, so that one undo takes all of it back."""
        fresh = RunRecord(task=self._task, fingerprint=self._pipeline.fingerprint, ended=False)
        record = self._progress.record if self._resumes else fresh
        same_turn = self._history.turn == self._history.last_undoable_turn in record.turns
        turn = self._history.turn if same_turn else self._history.next_turn()
        prompt = "pipeline/RESUME.md" if self._resumes else "pipeline/RUN.md"
        text = self._runner.agent.prompts.render(prompt, name=self._pipeline.name, task=self._task)
        self._history.add("task", Message("user", text), {"pipeline": self._pipeline.source})
        self._progress.save(record.model_copy(update={"turns": tuple(dict.fromkeys((*record.turns, turn)))}))
        self._context.emit(TurnStarted(turn, text))
        return turn

    async def _work(self, turn: TurnId, budget: Budget) -> Outcome:
        nodes = Nodes(self._pipeline, self._progress, self._runner.agent, budget, self._approve)
        try:
            await to_the_end(self._runner.workarea.begin_turn(turn))
            if self._progress.record.has_begun:
                self._reopen_stale_gates()
            else:
                self._note_the_start()
            async with budget.timed():
                await Scheduler(self._pipeline, self._progress, nodes.run, self._context.emit).run()
                outcome = await self._conclude(nodes)
        finally:
            await to_the_end(self._runner.workarea.end_turn(turn))
        self._progress.update(ended=True)
        return outcome

    def _note_the_start(self) -> None:
        with self._changes.state() as state:
            conflicts = tuple(state.conflicts)
        self._progress.update(earlier_conflicts=conflicts, test_command=find_test_command(self._changes))

    def _reopen_stale_gates(self) -> None:
        """A gate that passed other files than today's judges again, unless a writer has gone on from it."""
        pipeline, record = self._pipeline, self._progress.record
        for key, result in record.results.items():
            after = pipeline.from_node_on(key)
            is_stale = result.ending == "passed" and result.head_version != head_version(self._changes)
            built_on = any(map(pipeline.writes, after.intersection(record.started)))
            if pipeline.is_gate(key) and is_stale and not built_on:
                self._progress.reopen(after)

    async def _conclude(self, nodes: Nodes) -> Outcome:
        results = self._progress.record.results
        checks = [result.verification for result in results.values() if result.verification]
        check = next((each for each in checks if not each.passed), checks[-1] if checks else None)
        failed = [key for key, result in results.items() if result.ending == "failed"]
        if failed := [key for key in failed if not self._pipeline.nodes[key].optional]:
            return _failure(f"The pipeline failed at {listed(failed)}. The work is kept.", check)
        if conflicts := self._open_conflicts():
            return _failure(f"Edits to {listed(conflicts)} conflict. See `llmfun diff`.", check)
        if final := await self._verify(nodes):
            check = final
            if not final.passed:
                return _failure(f"`{final.command}` fails, with exit code {final.exit_code}.", final)
        return Outcome("finished", ExitCode.FINISHED, verify=check)

    def _open_conflicts(self) -> list[str]:
        with self._changes.state() as state:
            return sorted(state.conflicts.keys() - self._progress.record.earlier_conflicts)

    async def _verify(self, nodes: Nodes) -> Verification | None:
        """`--verify` has the last word on any pipeline, unless a gate ran it on these very files."""
        if not (line := self._context.config.agent.verify):
            return None
        for result in self._progress.record.results.values():
            check = result.verification
            if check and check.command == line and result.head_version == head_version(self._changes):
                return check
        return await nodes.check(line, MAIN_AGENT)


def _failure(error: str, check: Verification | None) -> Outcome:
    return Outcome("failed", ExitCode.FAILED, verify=check, error=error)
