"""The agent loop: ask the model, run its calls, and go on until the task is done or cannot be."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llmfun.agent.budget import Budget
from llmfun.agent.checkpoints import Checkpoints
from llmfun.agent.context.pairing import cancelled, groups, unanswered
from llmfun.agent.context.window import Window
from llmfun.agent.guards import Guards, refuse_blind_write
from llmfun.agent.spec import AgentSpec, Outcome
from llmfun.agent.verify import verify
from llmfun.chat import Image, Json, Message, ToolCall
from llmfun.config.prompts import Prompts
from llmfun.errors import ExitCode, LlmfunError
from llmfun.events import Nudged, TurnStarted, Verification
from llmfun.models.base import Reply
from llmfun.tools.commands import execute_command
from llmfun.tools.dispatch import BadCall, Dispatched, Dispatcher
from llmfun.tools.registry import Tool, ToolContext
from llmfun.tools.turn import task_done


@dataclass(frozen=True)
class Agent:
    spec: AgentSpec
    window: Window
    dispatcher: Dispatcher
    prompts: Prompts

    async def run(self, task: str | None, budget: Budget, images: Sequence[Image] = ()) -> Outcome:
        """One turn. With no task, it goes on with the last one. Cancelling it keeps the work."""
        return await Turn(self, budget).run(task, tuple(images))


class Turn:
    """Tools reach the turn that called them as a service."""

    def __init__(self, agent: Agent, budget: Budget) -> None:
        self.agent = agent
        self.budget = budget
        self._window, self._history = agent.window, agent.spec.history
        self._settings = agent.window.context.config.agent
        self._guards = Guards(agent.prompts)
        sandboxed = any(tool.side == "sandbox" for tool in agent.window.broker.tools.values())
        self._checkpoints = Checkpoints(agent.spec.workarea, enabled=sandboxed)
        self._verification: Verification | None = None
        self._failed_verifications = 0

    async def run(self, task: str | None, images: tuple[Image, ...]) -> Outcome:
        try:
            self._begin(task, images)
            async with self._checkpoints.during(self._history.turn), self.budget.timed():
                while not (outcome := await self._step()):
                    pass
            self._window.record_savings()
            return outcome
        except LlmfunError as error:
            return Outcome.of_error(error, self._verification)
        finally:
            self._answer_open_calls()

    async def run_command(self, line: str) -> Outcome:
        """A turn in which the user runs a command, and the model only gets to see it."""
        try:
            self._begin(f"!{line}", (), {"command": True})
            async with self._checkpoints.during(self._history.turn), self.budget.timed():
                await self._checkpoints.settled()
                call = ToolCall("user", execute_command.name, json.dumps({"command": line}))
                done = await self.agent.dispatcher.dispatch(call, lambda _: execute_command, self._context)
                result = done.result
        except LlmfunError as error:
            return Outcome.of_error(error)
        self._history.add(
            "nudge",
            Message("user", self._render("command", output=result.text)),
            {"shown": True, **result.stored_notes},
        )
        code = ExitCode.FAILED if result.exit_code is None else result.exit_code
        return Outcome("failed" if code else "finished", code, result.text)

    def _begin(self, task: str | None, images: tuple[Image, ...], notes: Json | None = None) -> None:
        self._answer_open_calls()
        turn = self._history.next_turn()
        if task is None:
            self._history.add("nudge", Message("user", self._render("continue")))
        else:
            self._history.add("task", Message("user", self.agent.dispatcher.mask(task), images=images), notes)
        self._context.emit(TurnStarted(turn, self.agent.dispatcher.mask(task or "")))

    async def _step(self) -> Outcome | None:
        self.budget.take_step()
        compactions = self._window.compactions
        reply = await self._checkpoints.beside(self._window.ask(self.budget))
        if compactions != self._window.compactions:
            self._guards.forget_results()
        return await (self._run_calls(reply) if reply.message.calls else self._take_text(reply))

    async def _take_text(self, reply: Reply) -> Outcome | None:
        nudge = self._guards.no_answer(reply.message, self._window.broker.tools, cut_off=reply.cut_off)
        if not nudge and self._settings.require_task_done:
            nudge = self._guards.missing_task_done()
        if nudge:
            self._nudge(nudge)
            return None
        return await self._conclude(reply.message.content)

    async def _run_calls(self, reply: Reply) -> Outcome | None:
        calls = reply.message.calls
        done: list[Dispatched] = []
        for call in calls:
            done.append(await self._run_call(call, reply, done))
        if any(each.tool and each.tool.writes and each.tool.side == "sandbox" for each in done):
            self._checkpoints.start()
        notes = {key: value for each in done for key, value in each.result.notes.items()}
        if "answer" in notes:
            if not notes.get("success", True):
                return Outcome("failed", ExitCode.FAILED, notes["answer"], self._verification)
            return await self._conclude(notes["answer"])
        self._watch(calls, done)
        if "compact" in notes and await self._window.compact(self.budget):
            self._guards.forget_results()
            self._nudge(self._render("compacted", note=notes["compact"]))
        return None

    async def _run_call(self, call: ToolCall, reply: Reply, earlier: Sequence[Dispatched]) -> Dispatched:
        later = len(reply.message.calls) - len(earlier) - 1

        def find(name: str) -> Tool:
            if reply.cut_off and not later:
                raise BadCall("The reply hit the output limit in the middle of this call. Send less at once.")
            if name == task_done.name and not all(each.result.ok for each in earlier):
                raise BadCall("An earlier call in this reply failed. Read its result before you finish.")
            if self._window.broker.small and self._window.constrained:
                refuse_blind_write(call, self._history.context, self.agent.spec.workarea.changes.read)
            return self._window.broker.find(name)

        context = replace(self._context, result_bytes=self._window.result_bytes(later))
        done = await self.agent.dispatcher.dispatch(call, find, context)
        result = done.result
        message = Message(
            "tool", result.text, images=result.images, call_id=call.id, tool=call.name, ok=result.ok
        )
        self._history.add("result", message, result.stored_notes)
        self.budget.charge(result.usage)
        return done

    def _watch(self, calls: Sequence[ToolCall], done: Sequence[Dispatched]) -> None:
        if not any(each.tool for each in done):
            self._guards.ran_nothing()
            return
        # Waiting for a background job looks like repetition, but is not.
        made = [
            (call.name, call.arguments, each.result.text)
            for call, each in zip(calls, done, strict=True)
            if not (each.tool and "jobs" in each.tool.tags)
        ]
        if nudge := self._guards.ran(made) or self.agent.dispatcher.monitor.feedback(self.agent.spec.name):
            self._nudge(nudge)

    async def _conclude(self, answer: str) -> Outcome | None:
        """The model says that it is done. The disk and the verify command get the last word."""
        await self._checkpoints.settled()
        since = task.turn if (task := self._history.task) else self._history.turn
        unchanged = self._window.broker.small and self._checkpoints.found_no_edit(since)
        if unchanged and (nudge := self._guards.nothing_changed(answer)):
            self._nudge(nudge)
            return None
        check = await self._verify()
        if not check or check.passed:
            return Outcome("finished", ExitCode.FINISHED, answer, check)
        self._failed_verifications += 1
        if self._failed_verifications >= self._settings.verify_attempts:
            error = f"`{check.command}` still fails, with exit code {check.exit_code}."
            return Outcome("failed", ExitCode.FAILED, answer, check, error)
        self._nudge(self._render("verify", command=check.command, output=check.output))
        return None

    async def _verify(self) -> Verification | None:
        if not (line := self.agent.spec.verify):
            return None
        self._verification = await verify(line, self._context)
        self._checkpoints.start()
        return self._verification

    def _answer_open_calls(self) -> None:
        for group in groups(self._history.context)[-1:]:
            for call in unanswered(group):
                self._history.add("result", cancelled(call))

    def _nudge(self, text: str) -> None:
        self._history.add("nudge", Message("user", text))
        self._context.emit(Nudged(text))

    def _render(self, name: str, **values: object) -> str:
        return self.agent.prompts.render(f"nudges/{name}.md", **values)

    @property
    def _context(self) -> ToolContext:
        context = self._window.context
        return replace(context, turn=self._history.turn, services={**context.services, Turn: lambda: self})
