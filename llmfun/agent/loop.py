"""The agent loop: ask the model, run its calls, and go on until the task is done or cannot be."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from llmfun.agent.broker import Broker
from llmfun.agent.budget import Budget
from llmfun.agent.checking import failures_on_base, feedback, judge_work, verify
from llmfun.agent.conflicts import ConflictNews
from llmfun.agent.context.client import ModelClient
from llmfun.agent.context.preamble import Preamble
from llmfun.agent.context.tokens import TokenCounter
from llmfun.agent.context.window import ContextWindow
from llmfun.agent.guards import Guards, blindly_written
from llmfun.agent.inputs import Input, present
from llmfun.agent.spec import AgentSpec, Outcome
from llmfun.agent.turn import Opening, Turn
from llmfun.changes.left_out import has_source, with_reasons
from llmfun.chat import Image, Message, ToolCall
from llmfun.config.prompts import Prompts
from llmfun.errors import ExitCode, LlmfunError, ToolError
from llmfun.events import Notice, Nudged, Verification
from llmfun.models.base import Model, Reply
from llmfun.project.paths import listed
from llmfun.tools.commands import execute_command, user_command
from llmfun.tools.dispatch import BadCall, Dispatched, Dispatcher
from llmfun.tools.registry import CompactNow, EndTurn, Tool, ToolContext, WrongOutput
from llmfun.tools.turn import task_done

if TYPE_CHECKING:
    from llmfun.check.verdict import Verdict

_MAX_LEFT_OUT_TOLD = 20
_OUTPUT_TRIES = 3
_TOO_LONG = "it was cut off at the model's output limit"


@dataclass
class Agent:
    spec: AgentSpec
    client: ModelClient
    preamble: Preamble
    window: ContextWindow
    broker: Broker
    dispatcher: Dispatcher
    prompts: Prompts
    _context: ToolContext
    on_turn: Callable[[str], Awaitable[None]] | None = None  # Gets each turn's task as it starts.

    @property
    def tool_context(self) -> ToolContext:
        return replace(self._context, result_bytes=self.window.max_result_bytes, turn=self.spec.history.turn)

    def switch_model(self, model: Model) -> None:
        self.client.switch(model)
        self.window.counter = TokenCounter()

    def new_turn(self, *, checkpoints: bool = True) -> Turn:
        workarea = self.spec.workarea if checkpoints else None
        return Turn(self.spec.history, workarea, self._context.emit, self.on_turn)

    async def run(
        self, task: str | None, budget: Budget, images: Sequence[Image] = (), inputs: Sequence[Input] = ()
    ) -> Outcome:
        """Runs one turn. With no task, it goes on with the last one. Cancelling it keeps the work."""
        return await AgentLoop(self, budget).run(self.opening(task, images, inputs))

    def opening(
        self, task: str | None, images: Sequence[Image] = (), inputs: Sequence[Input] = ()
    ) -> Opening:
        if task is None:
            return Opening(self.prompts.render("nudges/continue.md"), is_task=False)
        return Opening(self.dispatcher.mask(task), tuple(images), inputs=tuple(inputs))

    async def run_command(self, line: str, budget: Budget) -> Outcome:
        """Runs a user's `!command` as a turn. The model is not called, but sees the output later."""
        opening = Opening(self.dispatcher.mask(f"!{line}"), notes={"command": True})
        call = ToolCall("user", execute_command.name, json.dumps({"command": line}))
        try:
            turn = self.new_turn(checkpoints=self.broker.reaches_sandbox)
            async with turn.running(opening, budget, start_sandbox=True):
                await turn.settled()
                done = await self.dispatcher.dispatch(call, lambda _: user_command(), self.tool_context)
        except LlmfunError as error:
            return Outcome.of_error(error)
        result = done.result
        text = self.prompts.render("nudges/command.md", output=result.text)
        notes = {"shown": True, "resultStart": max(text.find(result.text), 0), **result.stored_notes}
        self.spec.history.add("nudge", Message("user", text), notes)
        code = ExitCode.FAILED if result.exit_code is None else result.exit_code
        return Outcome("failed" if code else "finished", code, result.text)


class AgentLoop:
    """Runs the steps of one turn. A tool can get its calling loop with `context.service(AgentLoop)`."""

    def __init__(self, agent: Agent, budget: Budget) -> None:
        self.agent = agent
        self.budget = budget
        self._window, self._broker, self._history = agent.window, agent.broker, agent.spec.history
        self._settings, self._changes = agent.tool_context.config.agent, agent.spec.workarea.changes
        self._guards = Guards(agent.prompts)
        self.conflicts = ConflictNews(self._changes, agent.prompts)
        self._turn = agent.new_turn(checkpoints=agent.broker.reaches_sandbox)
        self._verification: Verification | None = None
        self._failed_verifications = self._failed_checks = self._wrong_outputs = 0
        self.verdict: Verdict | None = None  # The check's latest.

    async def run(self, opening: Opening) -> Outcome:
        try:
            first = self.agent.preamble.for_new_turn()
            async with self._turn.running(opening, self.budget, start_sandbox=True, first=first):
                await self._turn.user_edits()
                if self._broker.awaits_tools:
                    await self._load_tools()
                await self._give(opening.inputs)
                while not (outcome := await self._step()):
                    pass
            self.agent.preamble.record_savings()
            return outcome
        except LlmfunError as error:
            return Outcome.of_error(error, self._verification)

    async def _load_tools(self) -> None:
        await self._turn.settled()  # A server beside the workarea needs its files.
        await self._broker.load()
        await self._window.measure()
        if self._broker.hides_every_server:
            text = (
                "A small model gets only the MCP tools that toolBroker.neverHideTools names. Add some there."
            )
            self._context.emit(Notice(text, "warning"))

    async def _give(self, inputs: Sequence[Input]) -> None:
        """Adds the inputs as an entry of their own, so that nothing takes them for the user's words."""
        if inputs:
            room = await self._window.input_bytes()
            text = await present(inputs, room, self._context, self.agent.prompts, small=self._broker.small)
            self._history.add("nudge", Message("user", text), {"keep": True})

    async def _step(self) -> Outcome | None:
        self.budget.take_step()
        await self._tell_conflicts()
        await self._tell_left_out()
        self._tell_failures_on_base()
        compactions = self._window.compactions
        reply = await self._turn.beside(self._ask())
        if compactions != self._window.compactions:
            self._guards.forget_results()
        if self.agent.spec.output and reply.cut_off and _ends_in_a_value(reply.message):
            return await self._take_cut_value(reply)
        return await (self._run_calls(reply) if reply.message.calls else self._take_text(reply))

    async def _ask(self) -> Reply:
        await self._tell_guides()
        return await self._window.ask(self.budget)

    async def _take_text(self, reply: Reply) -> Outcome | None:
        nudge = self._guards.no_answer(reply.message, self._broker.tools, cut_off=reply.cut_off)
        if not nudge and self._settings.require_task_done:
            nudge = self._guards.missing_task_done()
        if nudge:
            self._nudge(nudge)
            return None
        text, schema = reply.message.content, self.agent.spec.output
        try:
            output = await schema.value_in(text) if schema else None
        except ToolError as misfit:
            if not (outcome := self._refuse_output(str(misfit), text)):
                self._nudge(self._render("output", faults=misfit))
            return outcome
        return await self._conclude(EndTurn(schema.words_in(text) if schema else text, True, output))

    async def _take_cut_value(self, reply: Reply) -> Outcome | None:
        """Asks again, and warns: the user must know why the value that does arrive may say less."""
        warning = (
            "The value was cut off at the model's output limit. To raise that, set the model's maxTokens."
        )
        self._context.emit(Notice(warning, "warning"))
        if reply.message.calls:
            await self._dispatch(reply)
        if not (outcome := self._refuse_output(_TOO_LONG)):
            self._nudge(self._render("output_cut_off"))
        return outcome

    def _refuse_output(self, faults: str, answer: str = "") -> Outcome | None:
        """Counts a value that does not fit the output schema. Returns None if the model may try again."""
        self._wrong_outputs += 1
        if self._wrong_outputs < _OUTPUT_TRIES:
            return None
        error = (
            f"The answer did not fit the output schema in {_OUTPUT_TRIES} tries ({faults}). "
            "The work is kept. Simplify the schema, or try another model."
        )
        return Outcome("failed", ExitCode.FAILED, answer, self._verification, error)

    async def _dispatch(self, reply: Reply) -> list[Dispatched]:
        done: list[Dispatched] = []
        await self.agent.preamble.nested.pin()
        for call in reply.message.calls:
            done.append(await self._run_call(call, reply, done))
        if any(each.tool and each.tool.writes and each.tool.side == "sandbox" for each in done):
            self._turn.start_checkpoint()
        return done

    async def _run_calls(self, reply: Reply) -> Outcome | None:
        done = await self._dispatch(reply)
        actions = [each.result.action for each in reversed(done)]
        if end := next((each for each in actions if isinstance(each, EndTurn)), None):
            if not end.success:
                return Outcome("failed", ExitCode.FAILED, end.answer, self._verification)
            if not any(map(_failed, done[len(done) - actions.index(end) :])):
                return await self._conclude(end)
            self._nudge(self._render("failed_after_done"))
        wrong = next((each for each in actions if isinstance(each, WrongOutput)), None)
        if wrong and (outcome := self._refuse_output(wrong.faults)):
            return outcome
        self._watch(reply.message.calls, done)
        compact = next((each for each in actions if isinstance(each, CompactNow)), None)
        if compact and await self._window.compact(self.budget):
            self._guards.forget_results()
            self._nudge(self._render("compacted", note=compact.note))
        return None

    async def _run_call(self, call: ToolCall, reply: Reply, earlier: Sequence[Dispatched]) -> Dispatched:
        call = self._broker.resolve(call)  # Before the guards, so that they see what will run.
        later = len(reply.message.calls) - len(earlier) - 1
        unread = None
        if self._broker.small and self._window.constrained:
            entries = list(self._history.context)
            unread = await asyncio.to_thread(blindly_written, call, entries, self._changes.read)

        def find(name: str) -> Tool:
            if reply.cut_off and not later:
                raise BadCall("The reply hit the output limit in the middle of this call. Send less at once.")
            if name == task_done.name and any(map(_failed, earlier)):
                raise BadCall("An earlier call in this reply failed. Read its result before you finish.")
            if unread:
                raise BadCall(f"{unread} already exists. Call readFile on it first.")
            return self._broker.find(name)

        context = replace(self._context, result_bytes=self._window.result_bytes(later))
        done = await self.agent.dispatcher.dispatch(call, find, context)
        result = done.result
        if done.tool and done.tool.side == "sandbox":
            self.agent.preamble.nested.note_call(done.parameters, result.written)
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

    async def _conclude(self, end: EndTurn) -> Outcome | None:
        self._wrong_outputs = 0
        outcome = await self._judge(end.answer)
        return outcome and replace(outcome, output=end.output)

    async def _judge(self, answer: str) -> Outcome | None:
        """Checks the model's answer against the files, `--verify` and `--check`. Returns None to go on."""
        await self._turn.settled()
        if await self._tell_conflicts() or await self._tell_left_out(has_answered=True):
            return None
        if await self._tell_guides(has_answered=True):
            return None
        since = task.turn if (task := self._history.task) else self._history.turn
        is_doubted = self._broker.small and self._broker.reaches_sandbox
        unchanged = is_doubted and not await asyncio.to_thread(self._changes.edited_since, since)
        if unchanged and (nudge := self._guards.nothing_changed(answer)):
            self._nudge(nudge)
            return None
        check = await self._verify()
        if not check or check.passed:
            return await self._check(answer)
        self._failed_verifications += 1
        if self._failed_verifications >= self._settings.verify_attempts:
            error = f"`{check.command}` still fails, with exit code {check.exit_code}."
            return Outcome("failed", ExitCode.FAILED, answer, check, error)
        self._nudge(self._render("verify", command=check.command, output=check.output))
        return None

    async def _check(self, answer: str) -> Outcome | None:
        if checker := self.agent.spec.checker:
            self.verdict = await judge_work(checker, self._context)
        if not self.verdict or self.verdict.passed:
            return Outcome("finished", ExitCode.FINISHED, answer, self._verification)
        self._failed_checks += 1
        if self._failed_checks >= self._settings.check_rounds:
            return Outcome("failed", ExitCode.FAILED, answer, self._verification, self.verdict.error)
        text = await feedback(self.verdict, self._context, self.agent.prompts)
        self._nudge(self.agent.dispatcher.mask(text))
        return None

    def _tell_failures_on_base(self) -> None:
        checker = self.agent.spec.checker
        if checker and not self.verdict and (text := failures_on_base(checker, self.agent.prompts)):
            self._nudge_once(self.agent.dispatcher.mask(text))

    async def _verify(self) -> Verification | None:
        if not (line := self.agent.spec.verify):
            return None
        self._verification = await verify(line, self._context)
        self._turn.start_checkpoint()
        return self._verification

    async def _tell_conflicts(self) -> bool:
        """Tells the model of conflicts that it has not heard of in this turn. Returns True if it did."""
        if news := self._broker.reaches_sandbox and await self.conflicts.take():
            self._nudge(news)
        return bool(news)

    async def _tell_left_out(self, *, has_answered: bool = False) -> bool:
        """Tells the model of left-out paths that it has not heard of. Returns True if it did.

        Once it has answered, only source that may be missed is worth another request.
        """
        if not (news := self._broker.reaches_sandbox and await self.agent.spec.workarea.newly_left_out()):
            return False
        if has_answered and not has_source(news):
            return False
        return self._nudge_once(
            self._render("left_out", paths=listed(with_reasons(news), _MAX_LEFT_OUT_TOLD))
        )

    async def _tell_guides(self, *, has_answered: bool = False) -> bool:
        """Gives the model the guides of folders that it has newly touched. Returns True if there were any.

        Once it has answered, only a folder that it edited is worth another request.
        """
        if self.agent.spec.system or not self._broker.reaches_sandbox:
            return False
        preamble = self.agent.preamble
        await (preamble.prepare() if preamble.audience.window else self._window.measure())
        if text := await preamble.nested.tell(preamble.audience.instruction_tokens, edits_only=has_answered):
            self._context.emit(Nudged(text))
        return bool(text)

    def _nudge_once(self, text: str) -> bool:
        """Nudges the model, unless that text is still in its context. Returns True if it did."""
        if is_new := all(entry.message.content != text for entry in self._history.context):
            self._nudge(text)
        return is_new

    def _nudge(self, text: str) -> None:
        self._history.add("nudge", Message("user", text))
        self._context.emit(Nudged(text))

    def _render(self, name: str, **values: object) -> str:
        return self.agent.prompts.render(f"nudges/{name}.md", **values)

    @property
    def _context(self) -> ToolContext:
        context = self.agent.tool_context
        return replace(context, services={**context.services, AgentLoop: lambda: self})


def _failed(done: Dispatched) -> bool:
    return not done.result.ok or bool(done.result.exit_code)


def _ends_in_a_value(message: Message) -> bool:
    if message.calls:
        return message.calls[-1].name == task_done.name
    return message.content.lstrip().startswith(("{", "[")) or "```json" in message.content
