"""An open chat session, through which every front end runs its turns."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from llmfun.agent.budget import Budget
from llmfun.agent.context.summarizer import first_words
from llmfun.agent.inputs import Input
from llmfun.agent.loop import Agent
from llmfun.agent.spec import Outcome
from llmfun.aio import in_thread_to_the_end, to_the_end
from llmfun.chat import Image, TurnId, Usage
from llmfun.egress.gateway import EgressGateway
from llmfun.errors import BudgetSpent, ExitCode, LlmfunError, UsageError
from llmfun.events import FilesChanged, Notice, Result
from llmfun.models.base import Model
from llmfun.project.paths import listed
from llmfun.sessions.store import ChatSession, Meta
from llmfun.tools.vision import Vision

if TYPE_CHECKING:  # Only a run with --receipt loads it.
    from llmfun.check.receipt_writer import ReceiptWriter

_PREVIEW_CHARACTERS = 120

Work = Callable[[str | None, Budget, Sequence[Image], Sequence[Input]], Awaitable[Outcome]]


class SessionRunner:
    """Runs a chat session's turns, one at a time. It returns each `Result`, and the caller emits it."""

    def __init__(self, session: ChatSession, agent: Agent, egress: EgressGateway) -> None:
        self.session = session
        self.agent = agent
        self.work_on: Work = agent.run
        self.history = agent.spec.history
        self.workarea = agent.spec.workarea
        self.changes = agent.spec.workarea.changes
        self.checker = agent.spec.checker
        self.receipts: ReceiptWriter | None = None
        self._limits = agent.tool_context.config.agent
        self.budget = Budget(self._limits)  # The latest turn's.
        self.after_turn: list[Callable[[], None]] = []  # Called when the model has finished a task.
        self.unresolved: tuple[str, ...] = ()  # The conflicts, if only they made the latest turn fail.
        self._egress = egress
        self._emit = agent.tool_context.emit
        agent.on_turn = self._save
        self._running: asyncio.Future[Outcome] | None = None
        self._stop_code: int = ExitCode.INTERRUPTED

    @property
    def busy(self) -> bool:
        return self._running is not None

    async def run_turn(
        self, task: str | None, images: Sequence[Image] = (), inputs: Sequence[Input] = ()
    ) -> Result:
        """Runs the agent on a task. With no task, it goes on with the last one."""
        if task is None and not self.history.context:
            raise UsageError("There is nothing to continue. Give a task first.")
        result = await self.run_checked(lambda budget: self._run_task(task, images, inputs, budget))
        for hook in self.after_turn if result.status in ("finished", "failed") else ():
            hook()
        return result

    async def run_command(self, line: str) -> Result:
        return await self.run(lambda budget: self.agent.run_command(line, budget))

    async def compact(self) -> Result:
        async def work(budget: Budget) -> Outcome:
            done = await self.agent.window.compact(budget)
            return Outcome("finished", ExitCode.FINISHED, "" if done else "Nothing was compacted.")

        return await self._run(work)

    async def run_checked(self, work: Callable[[Budget], Awaitable[Outcome]]) -> Result:
        """As `run`. With `--check`, the turn has finished only if its final patch passes."""
        if not (checker := self.checker):
            return await self.run(work)

        async def work_and_check(budget: Budget) -> Outcome:
            outcome = await work(budget)
            if outcome.status != "finished":
                return outcome
            # The last checkpoint can find more, as from a background job. If not, nothing runs again.
            try:
                async with budget.timed():
                    await checker.require_start()
                    verdict = await checker.judge(await asyncio.to_thread(checker.patch_of, self.workarea))
            except BudgetSpent as error:
                return replace(
                    Outcome.of_error(error, outcome.verify), answer=outcome.answer, output=outcome.output
                )
            if verdict.passed:
                return outcome
            return replace(outcome, status="failed", exit_code=ExitCode.FAILED, error=verdict.error)

        self._require_idle()
        if self.receipts:
            self.receipts.begin()
        result = await self.run(lambda budget: checker.supervise(work_and_check(budget)))
        verdict = checker.latest
        if verdict and verdict.passed and result.exit_code:  # The files may have changed since it passed.
            edits = await in_thread_to_the_end(checker.patch_of, self.workarea)
            verdict = verdict if verdict.edits == edits else None
        result = replace(result, check=verdict.summary() if verdict else None)
        try:
            if self.receipts:
                await in_thread_to_the_end(self.receipts.write, result, self.budget.by_model)
        except LlmfunError as error:
            if result.exit_code:
                return replace(result, error=f"{result.error or ''} {error}".strip())
            return replace(result, status="error", exit_code=error.exit_code, error=str(error))
        return result

    async def run(self, work: Callable[[Budget], Awaitable[Outcome]]) -> Result:
        """Runs `work` as a turn, with a new budget, until it ends or `stop` is called.

        A turn that leaves a conflict open has not finished.
        """
        result = await self._run(work)
        conflicts = await self.changes.look(lambda state: tuple(sorted(state.conflicts)))
        self.unresolved = conflicts if result.status == "finished" else ()
        if not self.unresolved:
            return result
        error = (
            f"The changes to {listed(conflicts)} conflict with other edits, and are in no patch. Ask the "
            "agent to resolve that, or run `llmfun discard PATH` or `llmfun apply --markers`."
        )
        return replace(result, status="failed", exit_code=ExitCode.FAILED, error=error)

    async def _run(self, work: Callable[[Budget], Awaitable[Outcome]]) -> Result:
        self._require_idle()
        self.budget = Budget(self._limits)
        self._running = running = asyncio.ensure_future(work(self.budget))
        try:
            outcome = await running
        except Exception as error:
            outcome = Outcome.of_error(error)
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            outcome = Outcome("interrupted", self._stop_code, error="Stopped. The work so far is kept.")
        finally:
            try:
                await to_the_end(self._save())
                changed = await asyncio.to_thread(self.changes.changed_paths)
                left_out = await self.changes.look(lambda state: tuple(sorted(state.left_out)))
            finally:
                self._running = None
        return Result(
            outcome.status,
            outcome.exit_code,
            outcome.answer,
            self.session.id,
            changed_files=changed,
            verify=outcome.verify,
            blocked_hosts=tuple(self._egress.blocked),
            usage=self.budget.usage,
            error=outcome.error,
            left_out=left_out,
            output=outcome.output,
        )

    def stop(self, exit_code: int = ExitCode.INTERRUPTED) -> None:
        """Cancels the running turn. Later calls do nothing, so they cannot cut the last checkpoint short."""
        if isinstance(self._running, asyncio.Task) and not self._running.cancelling():
            self._stop_code = exit_code
            self._running.cancel()

    async def undo(self) -> TurnId:
        """Undoes the latest turn: reverts its edits, and removes it from the conversation."""
        self._require_idle()
        turn = self.history.last_undoable_turn
        if turn is None:
            raise UsageError("There is no turn to undo.")
        conflicts = await asyncio.to_thread(self.changes.undo, turn)
        self.history.undo(turn)
        await self._save()
        if conflicts:
            self._emit(Notice(f"After the undo, edits to {listed(conflicts)} conflict.", "warning"))
        self._emit(FilesChanged(await asyncio.to_thread(self.changes.changed_paths)))
        return turn

    async def clear(self) -> None:
        """Empties the conversation. The changes to files stay."""
        self._require_idle()
        self.history.clear()
        self.agent.preamble.rebuild(afresh=True)
        await self._save()

    def charge(self, usage: Usage) -> None:
        self.budget.charge(usage)

    def use(self, model: Model, environment_tag: str, parameters: dict[str, Any]) -> None:
        """Sets the model, the environment and the request parameters of the turns to come."""
        if self.agent.client.model is not model:
            self.agent.switch_model(model)
        if self.workarea.current.tag != environment_tag:
            self.workarea.select(environment_tag)
            self.agent.preamble.rebuild()
        self.agent.client.parameters = parameters

    async def _run_task(
        self, task: str | None, images: Sequence[Image], inputs: Sequence[Input], budget: Budget
    ) -> Outcome:
        context = self.agent.tool_context
        if task and images and Vision in context.services:
            for image in images:
                description, usage = await context.service(Vision).describe(image, task)
                budget.charge(usage)
                task = self.agent.prompts.render("ATTACHED.md", task=task, description=description)
            images = ()
        return await self.work_on(task, budget, images, inputs)

    async def _save(self, task: str = "") -> None:
        def updated(old: Meta) -> Meta:
            return old.model_copy(
                update={
                    "title": old.title or first_words(task),
                    "preview": " ".join(task.split())[:_PREVIEW_CHARACTERS] or old.preview,
                    "updated_at": time.time(),
                    "last_turn": self.history.turn,
                    "messages": len(self.history.entries),
                }
            )

        try:
            await asyncio.to_thread(self.session.meta.change, updated)
        except OSError as error:
            self._emit(Notice(f"The chat session's title and counts were not saved: {error}.", "warning"))

    def _require_idle(self) -> None:
        if self.busy:
            raise UsageError("A turn is running. Wait for it, or stop it first.")
