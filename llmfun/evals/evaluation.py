"""Plans an evaluation, and makes its runs, several at a time. Whatever stops it, finished runs are kept."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from llmfun.agent.context.window import is_small
from llmfun.aio import stop_all
from llmfun.app import App
from llmfun.errors import ExitCode, LlmfunError, UsageError
from llmfun.evals.bench import Benches
from llmfun.evals.results import Arm, Run, RunError
from llmfun.evals.run import Runner
from llmfun.evals.subject import Offer
from llmfun.evals.suite import EVALS_FILE, Suite, choose, read_cases, read_queries, trigger_files
from llmfun.evals.summary import CaseRuns, Evaluation, Gates, QueryRuns
from llmfun.evals.versions import earlier_version, without_answers
from llmfun.events import Emit
from llmfun.invocation import Invocation
from llmfun.models.base import Model
from llmfun.safefs import locate
from llmfun.skills.skill import Skill
from llmfun.text import shorten

DEFAULT_JOBS = 4
MAX_RUNS = 10_000
_ERRORS_TO_GIVE_UP = 3  # With no result so far, and not counting timeouts.


@dataclass(frozen=True)
class Options:
    repeats: int = 3
    jobs: int | None = None
    against: str | None = None
    has_baseline: bool = True
    preload: bool = False
    judge_model: str | None = None
    cases: Sequence[str] = ()
    triggers: Sequence[Path] = ()
    only: Literal["cases", "triggers"] | None = None
    gates: Gates = Gates()  # noqa: RUF009 - frozen


@dataclass(frozen=True)
class _Job:
    label: str
    work: Callable[[], Awaitable[Run]]
    results: list[Run]
    is_query: bool = False


@dataclass(frozen=True)
class Evaluator:
    evaluation: Evaluation  # It fills as the runs finish.
    benches: Benches
    jobs: Sequence[_Job]
    at_once: int

    async def run(self, report: Callable[[str], None]) -> None:
        """Makes the runs, and gives `report` a line for each."""
        pending, done, start = iter(self.jobs), list[Run](), time.monotonic()
        workers = [asyncio.create_task(self._work(pending, done, report)) for _ in range(self.at_once)]
        try:
            await asyncio.gather(*workers)
        finally:
            await stop_all(workers)
            self.evaluation.seconds = time.monotonic() - start
            self.evaluation.spent = self.benches.allowance.spent if self.benches.allowance else None

    async def _work(self, pending: Iterator[_Job], done: list[Run], report: Callable[[str], None]) -> None:
        while not self.evaluation.stopped and (job := next(pending, None)):
            try:
                run = await job.work()
            except LlmfunError as error:
                run = Run(error=RunError(str(error), error.exit_code))
            except OSError as error:
                run = Run(error=RunError(f"{error}. Lower --jobs, or free some disk space."))
            if run.error and run.error.exit_code == ExitCode.BUDGET and self.benches.is_spent:
                self.evaluation.stop("--max-cost is spent", ExitCode.BUDGET)
                return
            job.results.append(run)
            done.append(run)
            report(f"[{len(done)}/{len(self.jobs)}] {job.label}: {_ending(run, job)}")
            if run.error and _ERRORS_TO_GIVE_UP <= len(done) < len(self.jobs) and all(map(_is_broken, done)):
                self.evaluation.stop("its first runs all ended in errors", run.error.exit_code)


def _is_broken(run: Run) -> bool:
    return bool(run.error and run.error.exit_code not in (ExitCode.BUDGET, ExitCode.FAILED))


def _ending(run: Run, job: _Job) -> str:
    if run.error:
        return f"error: {shorten(run.error.message, 200)}"
    if job.is_query:
        return "loaded" if run.loaded else "not loaded"
    return "passed" if run.passed else "failed"


@asynccontextmanager
async def prepare(
    invocation: Invocation, skill: Skill, options: Options, listener: Emit
) -> AsyncIterator[Evaluator]:
    """Raises `UsageError` for all that is known to be wrong before the first request is paid for."""
    if invocation.config.disable_skills:
        raise UsageError("disableSkills is on, so no agent could load the skill. Turn it off.")
    invocation = _isolated(invocation)
    suite = _suite(skill, options, invocation)
    with tempfile.TemporaryDirectory(prefix="llmfun-eval-") as scratch:
        offers, baseline = _offers(skill, options, invocation, Path(scratch))
        async with Benches(invocation, listener) as benches, App(invocation, (), benches.models) as app:
            app.check_settings(model=False)
            app.check_prices()
            model, is_judged = app.model(), any(case.spec.expectations for case in suite.cases)
            judge = _name(app.model(options.judge_model)) if is_judged else None
            evaluation = Evaluation(
                skill.name, baseline, _name(model), judge, options.repeats, options.preload, options.gates
            )
            evaluation.notes += suite.notes
            jobs = _jobs(Runner.of(benches, skill, options.judge_model), suite, offers, evaluation)
            info = await model.info()
            if is_small(app.config.agent, info) and (suite.queries or not options.preload):
                advice = ", or pass --preload to put the skill in the prompt" * bool(suite.cases)
                raise UsageError(
                    f"{model.name} runs in small-model mode, which offers no skills. Set agent.smallModel to "
                    f"off{advice}."
                )
            at_once = options.jobs or (1 if info.embedded else DEFAULT_JOBS)
            yield Evaluator(evaluation, benches, jobs, at_once)


def _name(model: Model) -> str:
    """Reports get passed around, so a model file goes by its base name."""
    return Path(model.name).name if Path(model.name).is_absolute() else model.name


def _isolated(invocation: Invocation) -> Invocation:
    """Takes away what could show an agent the answers: the user's memory and indexes, and the host."""
    config = invocation.config
    primary = config.rag_primary.model_copy(update={"path": None, "description": ""})
    sandbox = config.sandbox_config.model_copy(update={"allow_host_environment": False})
    update = {"no_memory": True, "rag_primary": primary, "rag_secondary": {}, "sandbox_config": sandbox}
    return invocation.with_config(config.model_copy(update=update))


def _suite(skill: Skill, options: Options, invocation: Invocation) -> Suite:
    suite = Suite()
    if options.only != "triggers":
        read_cases(skill, invocation.config, suite)
    if options.cases:
        choose(suite, options.cases)
    if options.triggers:
        read_queries([locate(path, invocation.project.root) for path in options.triggers], None, suite)
    elif options.only == "triggers" or not (options.only or options.cases or options.preload):
        read_queries(trigger_files(skill), skill.project or skill.folder, suite)
    if not (suite.cases or suite.queries):
        wanted = f"a prompt case as tests/CASE/case.yaml or in {EVALS_FILE}"
        wanted = "a trigger set as evals/triggers.json" if options.only == "triggers" else wanted
        raise UsageError(f"{skill.name} has nothing to be evaluated on. Write {wanted}.")
    if options.gates.min_gain is not None and not (suite.cases and options.has_baseline):
        raise UsageError(
            "--min-gain compares prompt cases with a baseline, and there are none. Leave it out."
        )
    return suite


def _offers(
    skill: Skill, options: Options, invocation: Invocation, scratch: Path
) -> tuple[dict[Arm, Offer], str | None]:
    """Returns what each side is offered, and the baseline's label."""
    earlier, label = None, "no skill" if options.has_baseline else None
    if options.against:
        earlier, label = earlier_version(skill, options.against, invocation.project.root, scratch / "commit")
    versions: dict[Arm, Skill | None] = {"skill": skill, "baseline": earlier} if label else {"skill": skill}
    names, offers = frozenset(each.name for each in versions.values() if each), {}
    for arm, version in versions.items():
        if version:
            # Both sides run in one environment, so that only the skill differs.
            version = replace(version, environment=skill.environment, source=skill.source)
            version = without_answers(version, scratch / arm, invocation.config, options.triggers)
        offers[arm] = Offer(version, names, options.preload)
    return offers, label


def _jobs(runner: Runner, suite: Suite, offers: dict[Arm, Offer], evaluation: Evaluation) -> list[_Job]:
    """Orders the runs round by round, with a case's sides together, so that a part of them is still fair."""
    jobs = []
    for case in suite.cases:
        evaluation.cases.append(row := CaseRuns(case.name, case.spec.prompt, {arm: [] for arm in offers}))
        for arm, runs in row.runs.items():
            work = partial(runner.run_case, case, offers[arm])
            jobs.append(_Job(f"{case.name}, {evaluation.label(arm)}", work, runs))
    for query in suite.queries:
        arms = [arm for arm, offer in offers.items() if offer.skill]
        evaluation.queries.append(
            asked := QueryRuns(query.text, query.should_trigger, {arm: [] for arm in arms})
        )
        for arm, runs in asked.runs.items():
            work = partial(runner.run_query, query.text, offers[arm])
            jobs.append(
                _Job(f'"{shorten(query.text, 50)}", {evaluation.label(arm)}', work, runs, is_query=True)
            )
    evaluation.planned = len(jobs) * evaluation.repeats
    if evaluation.planned > MAX_RUNS:
        raise UsageError(
            f"That is {evaluation.planned:,} runs, and the limit is {MAX_RUNS:,}. Lower --repeats."
        )
    return jobs * evaluation.repeats
