"""Runs one node of any kind. A gate passes only on evidence: an exit status, a valid verdict, or a yes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from llmfun.agent.budget import Budget
from llmfun.agent.checking import feedback, judge_work, verify
from llmfun.agent.loop import Agent
from llmfun.agent.spec import Outcome
from llmfun.check.checker import Checker
from llmfun.errors import LlmfunError
from llmfun.events import AgentChanged, Notice, Verification
from llmfun.pipeline.briefing import Briefing
from llmfun.pipeline.definition import Node
from llmfun.pipeline.evidence import find_test_command, head_version
from llmfun.pipeline.graph import Pipeline
from llmfun.pipeline.progress import NodeResult, RunStore
from llmfun.subagents.pool import AgentPool, SubagentSpec
from llmfun.text import cut_middle
from llmfun.tools.registry import ToolContext

_NO_TESTS = "No tests were found, so none ran. Name the command with --check."


@dataclass(frozen=True)
class ApprovalRequest:
    node: str
    text: str
    details: str  # The outputs before the gate and the run's diff: pass it through `printable`.


@dataclass(frozen=True)
class Approval:
    approved: bool
    feedback: str = ""


Approve = Callable[[ApprovalRequest], Awaitable[Approval]]


class Halted(LlmfunError):
    """A node stopped without passing or failing, so the run stops and can be resumed."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.error)
        self.outcome = outcome


class Nodes:
    def __init__(
        self,
        pipeline: Pipeline,
        progress: RunStore,
        main: Agent,
        pool: AgentPool,
        budget: Budget,
        approve: Approve | None,
    ) -> None:
        self._pipeline, self._progress = pipeline, progress
        self._main, self._budget, self._approve = main, budget, approve
        self._context, self._pool = main.tool_context, pool
        self._workarea, self._changes = main.spec.workarea, main.spec.workarea.changes
        self._workarea_lock, self._human_lock = asyncio.Lock(), asyncio.Lock()

    async def run(self, node: Node) -> NodeResult:
        version = await head_version(self._changes)
        run = {"role": self._agent, "run": self._command, "verify": self._tests, "ask": self._human}
        return (await run[node.kind](node)).model_copy(update={"head_version": version})

    async def verify(self, line: str, name: str) -> Verification:
        """Runs a command in the chat session's own workarea, which has what the user installed."""
        async with self._workarea_lock:
            verification = await verify(line, self._context_of(name))
            await self._workarea.checkpoint()
        return verification

    async def _agent(self, node: Node) -> NodeResult:
        role, transcript = self._pipeline.roles[node.id], self._progress.transcript(node.id)
        spec = SubagentSpec(node.id, role, transcript, self._detail(node, str(node.role)), in_pipeline=True)
        async with self._pool.spawn(spec, self._main) as subagent:
            interrupted, room = self._progress.start(node.id), await subagent.room()
            task = await asyncio.to_thread(self._briefing().for_agent, node, room, interrupted=interrupted)
            delivery = await subagent.work(task, self._budget, node.creates, self._progress.inputs)
        if delivery.outcome.status not in ("finished", "failed"):
            raise Halted(delivery.outcome)
        passed = delivery.outcome.status == "finished"
        return NodeResult(
            ending="passed" if passed and (not role.review or delivery.fields["approved"]) else "failed",
            text=delivery.text,
            fields=dict(delivery.fields),
            notes=tuple(subagent.merge_notes()),
        )

    async def _command(self, node: Node) -> NodeResult:
        if not (line := node.run if node.kind == "run" else await self._test_command()):
            self._context.emit(Notice(_NO_TESTS, "warning", agent=node.id))
            return NodeResult(ending="bypassed", text=_NO_TESTS)
        self._context.emit(AgentChanged("running", self._detail(node, line), agent=node.id))
        ran = await self.verify(line, node.id)
        text = f"$ {line.strip()}\n{ran.output}"
        return NodeResult(ending="passed" if ran.passed else "failed", text=text, verification=ran)

    async def _tests(self, node: Node) -> NodeResult:
        """Runs the tests. With `--check` they are that check, after `--verify` if both are given."""
        if not (checker := self._main.spec.checker):
            return await self._command(node)
        verified = await self._command(node) if self._context.config.agent.verify else None
        if verified and verified.ending == "failed":
            return verified
        result = await self._check(node, checker)
        return result.model_copy(update={"verification": verified and verified.verification})

    async def _check(self, node: Node, checker: Checker) -> NodeResult:
        self._context.emit(AgentChanged("running", self._detail(node, checker.command), agent=node.id))
        context = self._context_of(node.id)
        async with self._workarea_lock:
            verdict = await judge_work(checker, context)
            if not verdict.passed:
                text = await feedback(verdict, context, self._main.prompts)
                return NodeResult(ending="failed", text=text, check_command=checker.command)
        check = verdict.summary()
        output = cut_middle(check.output, context.result_bytes)
        text = f"{check.sentence}\n$ {check.command.strip()}\n{output}"
        return NodeResult(ending="passed", text=text, check_command=checker.command)

    async def _test_command(self) -> str | None:
        """Returns the test command. It is saved once found, so deleting the tests cannot make a gate pass."""
        if not self._progress.record.test_command:
            found = await asyncio.to_thread(find_test_command, self._context.workarea)
            self._progress.update(test_command=found)
        return self._context.config.agent.verify or self._progress.record.test_command

    async def _human(self, node: Node) -> NodeResult:
        if not self._approve:
            raise LlmfunError(f"The gate {node.id} needs a person's approval, and there is no terminal.")
        async with self._human_lock:
            details = await asyncio.to_thread(self._briefing().for_human, node)
            self._context.emit(AgentChanged("running", "waiting for your answer", agent=node.id))
            answer = await self._approve(ApprovalRequest(node.id, str(node.ask), details))
        text = answer.feedback or ("The user approved." if answer.approved else "The user declined.")
        return NodeResult(ending="passed" if answer.approved else "failed", text=text)

    def _detail(self, node: Node, what: str) -> str:
        looped = self._pipeline.ancestors[node.id] | {node.id}
        retries = sum(count for key, count in self._progress.record.retries.items() if key in looped)
        return f"{what}, round {retries + 1}" if retries else what

    def _context_of(self, name: str) -> ToolContext:
        return replace(self._context, emit=self._pool.emitter(name), agent=name)

    def _briefing(self) -> Briefing:
        main = self._main
        return Briefing(self._pipeline, self._progress.record, self._changes, main.prompts, main.spec.checker)
