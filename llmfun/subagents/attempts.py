"""`--attempts`: a turn in which copies of the main agent each try the task on a fork, and one is kept."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from llmfun import logs
from llmfun.agent.budget import Budget
from llmfun.agent.conflicts import ConflictNews
from llmfun.agent.inputs import Input
from llmfun.agent.loop import Agent, AgentLoop
from llmfun.agent.spec import Outcome
from llmfun.agent.turn import Opening
from llmfun.aio import stop_all, to_the_end
from llmfun.changes.snapshot import Edits
from llmfun.chat import Image, Message
from llmfun.check.checker import Checker
from llmfun.check.run import CheckRun
from llmfun.check.verdict import Verdict
from llmfun.errors import BudgetSpent, ExitCode, LlmfunError, ModelError, UsageError
from llmfun.events import ATTEMPT, AgentChanged, Checked, Notice
from llmfun.models.base import Model, Request
from llmfun.subagents.fork import Fork
from llmfun.subagents.pool import AgentPool
from llmfun.subagents.ranking import Rank, Tier, rank_of, tier_of, with_base_tests
from llmfun.subagents.roles import EVERYWHERE
from llmfun.text import counted, shorten

_DETAIL_CHARACTERS = 120
_PROBE_TOKENS = 16
_STOPPED = Outcome("interrupted", ExitCode.INTERRUPTED, error="It was stopped.")


class Attempt:
    """One try at the main agent's open turn, with a copy of its conversation and a fork of its files."""

    def __init__(self, main: Agent, checker: Checker, pool: AgentPool, model: Model) -> None:
        transcript = pool.session.new_transcript(ATTEMPT)
        self.name, self.model = transcript.stem, model
        self.history = main.spec.history.fork(transcript)
        self.fork: Fork | None = None
        self.outcome = _STOPPED
        self.rank = Rank(Tier.UNCHANGED)
        self.emit = pool.emitter(self.name)
        self._main, self._checker, self._build_agent = main, checker, pool.build_agent
        self._patch: Edits = {}
        self._resumes = False
        self._latest: Verdict | None = None  # It may be of an earlier patch.
        self._with_base_tests: CheckRun | None = None

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on the attempt's final patch, if it has one."""
        return self._latest if self._latest and self._latest.edits == self._patch else None

    @property
    def size(self) -> str:
        return f"{counted(self.rank.lines, 'line')} in {counted(self.rank.files, 'file')}"

    async def work(self, opening: Opening, budget: Budget) -> None:
        """Runs the agent. However that ends, the fork is left finished and ranked."""
        self.fork = fork = await Fork.create(self._main.spec.workarea, (EVERYWHERE,), self.emit, Rank())
        self._resumes = not opening.is_task
        own = replace(self._main.spec, history=self.history, workarea=fork.workarea, name=self.name)
        agent = self._build_agent(replace(own, is_tentative=True))
        agent.switch_model(self.model)
        agent.client.parameters = self._main.client.parameters
        loop = AgentLoop(agent, budget)
        try:
            self.outcome = await loop.run(replace(opening, same_turn=True, is_recorded=True))
        finally:
            self._latest = loop.verdict
            await to_the_end(self._finish(fork))

    async def judge(self, *, is_contender: bool) -> None:
        """Runs the checks that the ranking still needs. They cost no request to a model."""
        if not (fork := self.fork):
            return
        could_be_kept = is_contender and self.rank.tier != Tier.UNCHANGED
        if not self.verdict and (could_be_kept or self.outcome.status == "finished"):
            self._latest = await self._checker.judge(self._patch, emit=self.emit)
            await to_the_end(self._rank(fork))
        if not (verdict := self.verdict) or verdict.passed:
            return
        if self.outcome.status == "finished":  # A background job changed the files after the check.
            self.outcome = replace(
                self.outcome, status="failed", exit_code=ExitCode.FAILED, error=verdict.error
            )
        if could_be_kept and self.rank.tier == Tier.RED and verdict.protection.restored:
            # Its own tests say nothing of how close it came, as it may have weakened some.
            plain = await self._checker.judge(with_base_tests(verdict), emit=lambda _: None)
            self._with_base_tests = plain.delivered
            await to_the_end(self._rank(fork))

    def report(self) -> None:
        if self.rank.passed:
            self.emit(AgentChanged("finished", f"passed, with {self.size}"))
        elif self.outcome.status == "interrupted":
            self.emit(AgentChanged("skipped", "stopped early" if self.fork else "not started"))
        else:
            is_red = self.verdict and self.outcome.error == self.verdict.error
            reason = self.verdict.problem if self.verdict and is_red else self.outcome.error
            self.emit(AgentChanged("failed", shorten(reason or self.outcome.answer, _DETAIL_CHARACTERS)))

    async def _finish(self, fork: Fork) -> None:
        self.history.sync()
        try:
            await fork.finish()
        except LlmfunError as error:  # A sandbox that cannot be removed takes nothing from the patch.
            logs.warning(f"The workarea of {self.name} was not removed: {error}")
        self._patch = await asyncio.to_thread(self._checker.patch_of, fork.workarea)
        await self._rank(fork)

    async def _rank(self, fork: Fork) -> None:
        latest, changes = self._latest, fork.workarea.changes
        tier = tier_of(
            latest,
            is_current=bool(self.verdict),
            finished=self.outcome.status == "finished",
            changed=bool(await asyncio.to_thread(changes.changed_paths)),
            resumes=self._resumes and bool(self._patch),
        )
        run = self._with_base_tests or (
            latest.protected or latest.delivered if latest else self._checker.before
        )
        self.rank = await asyncio.to_thread(
            rank_of, tier, run, self._patch, changes.blobs.read, is_checked=bool(self.verdict)
        )
        await fork.set_rank(self.rank)


class Attempts:
    """Takes the place of the main agent's `run` in a chat session."""

    def __init__(
        self,
        main: Agent,
        checker: Checker,
        pool: AgentPool,
        models: Callable[[], Sequence[Model]],
        *,
        is_stored: bool,
    ) -> None:
        """With no `models`, all use the main agent's. `is_stored` says that the chat session is kept."""
        self._main, self._checker, self._pool, self._models = main, checker, pool, models
        self._settings, self._is_stored = checker.settings, is_stored
        self._answered: set[Model] = set()

    async def run(
        self, task: str | None, budget: Budget, images: Sequence[Image] = (), inputs: Sequence[Input] = ()
    ) -> Outcome:
        """Runs one turn. However it ends, the main agent gets the best attempt's edits and history."""
        main, opening = self._main, self._main.opening(task, images, inputs)
        async with budget.timed():
            models = cycle(await self._named_models(budget) or [main.client.model])
        # The turn itself has no time limit. Each attempt has, and what they leave must still be kept.
        async with main.new_turn().running(opening) as turn:
            await turn.settled()
            if conflicts := await ConflictNews(main.spec.workarea.changes, main.prompts).take():
                main.spec.history.add("nudge", Message("user", conflicts))
            attempts = [
                Attempt(main, self._checker, self._pool, next(models)) for _ in range(self._settings.attempts)
            ]
            try:
                await self._run_all(attempts, opening, budget)
            finally:
                kept = min(attempts, key=_order)
                await to_the_end(self._keep(kept, attempts))
        if kept.rank.passed:
            return kept.outcome
        error = f"None of the {len(attempts)} attempts passed. {kept.outcome.error or ''}"
        return replace(kept.outcome, error=error.strip())

    async def _named_models(self, budget: Budget) -> Sequence[Model]:
        """Returns the settings' models. Each gets one tiny request, as only its server can judge a name."""
        models = self._models()
        for model in models:
            if model in self._answered:
                continue
            hello = Message("user", self._main.prompts.render("PROBE.md"))
            try:
                reply = await model.complete(
                    Request(hello.content, [hello], (), _PROBE_TOKENS), lambda _: None
                )
            except (ModelError, UsageError) as error:
                text = (
                    f"No attempt was started, as {model.name} in agent.attemptModels does not answer. {error}"
                )
                raise UsageError(text) from error
            budget.charge(reply.usage, model.name)
            self._answered.add(model)
        return models

    async def _run_all(self, attempts: Sequence[Attempt], opening: Opening, budget: Budget) -> None:
        slots = asyncio.Semaphore(self._pool.limits.max_parallel)
        waiting = list(attempts)

        async def run_one(attempt: Attempt) -> None:
            async with slots:
                if any(other.outcome.status == "budget" or self._ends_the_rest(other) for other in attempts):
                    return
                waiting.remove(attempt)
                attempt.emit(AgentChanged("running", attempt.model.name))
                try:
                    await attempt.work(opening, budget)
                    with suppress(BudgetSpent):
                        async with budget.timed():
                            await attempt.judge(is_contender=not any(each.rank.passed for each in attempts))
                except Exception as error:
                    attempt.outcome = Outcome.of_error(error, attempt.outcome.verify)
                finally:
                    attempt.report()

        for attempt in attempts:
            attempt.emit(AgentChanged("waiting", attempt.model.name))
        running = [asyncio.create_task(run_one(attempt)) for attempt in attempts]
        try:
            for ended in asyncio.as_completed(running):
                await ended
                if any(map(self._ends_the_rest, attempts)):
                    break
        finally:
            try:
                await stop_all(running)
            finally:
                for attempt in waiting:
                    attempt.report()

    def _ends_the_rest(self, attempt: Attempt) -> bool:
        return self._settings.stop_at_first_pass and attempt.rank.tier == Tier.PASSED

    async def _keep(self, kept: Attempt, attempts: Sequence[Attempt]) -> None:
        history, emit = self._main.spec.history, self._pool.emit
        self._checker.latest = kept.verdict
        async with AsyncExitStack() as stack:  # Each of these runs, even if an earlier one fails.
            if kept.fork:
                stack.push_async_callback(kept.fork.merge)
            # The others go first. If the process is killed in between, recovery then finds no rival.
            for other in attempts:
                if other.fork and other is not kept:
                    stack.push_async_callback(other.fork.discard)
        if history.adopt(kept.history):
            history.add("nudge", Message("user", self._main.prompts.render("nudges/attempt_kept.md")))
        if kept.verdict:
            emit(Checked(kept.verdict.summary()))
        emit(Notice(self._choice(kept, attempts)))
        if self._is_stored:
            emit(Notice(f"To read an attempt: {self._show_command(kept)}"))

    def _choice(self, kept: Attempt, attempts: Sequence[Attempt]) -> str:
        name = f"{kept.name} ({kept.model.name})" if self._settings.attempt_models else kept.name
        passed = sum(attempt.rank.tier == Tier.PASSED for attempt in attempts)
        match kept.rank.tier:
            case Tier.PASSED if passed > 1:
                return f"Kept {name}, the smallest of the {passed} patches that passed: {kept.size}."
            case Tier.PASSED:
                which = "first" if self._settings.stop_at_first_pass else "only"
                return f"Kept {name}, the {which} patch that passed: {kept.size}."
            case Tier.PASSED_UNCHANGED:
                return f"Kept {name}, which passed without changing a file."
            case Tier.UNCHANGED:
                return "No attempt changed a file."
            case Tier.UNFINISHED:
                reason = "its patch passes the check, but it did not finish"
            case Tier.RIGGED:
                reason = "every patch breaks the check's rules or changes only tests"
            case _ if not kept.verdict:
                reason = "its patch was not checked"
            case _ if (tests := -kept.rank.minus_tests_passed) > 0:
                reason = f"it passes {counted(tests, 'test')}"
            case _:
                reason = "its patch is red"
        return f"No attempt passed. Kept {name} for review, as the closest: {reason}."

    def _show_command(self, attempt: Attempt) -> str:
        root = self._main.spec.workarea.changes.project.root
        where = () if root == Path.cwd() else ("-w", str(root))
        return shlex.join(
            ("llmfun", "sessions", "show", self._pool.session.id, *where, "--agent", attempt.name)
        )


def _order(attempt: Attempt) -> tuple[object, ...]:
    """Of equal attempts, one that ran to its end comes first, as its outcome says the most about the task."""
    return *attempt.rank, ("finished", "failed", "budget", "error", "interrupted").index(
        attempt.outcome.status
    )
