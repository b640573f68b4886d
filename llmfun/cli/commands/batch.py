"""`llmfun batch`: many unattended tasks, on this machine or on a Ray cluster."""

import asyncio
import json
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from llmfun.cli import common, stopping
from llmfun.cli.options import ProjectOptions, RunOptions
from llmfun.cli.progress import ProgressPrinter
from llmfun.cli.render import say, show_diagnostics
from llmfun.events import AgentChanged, Event, Notice, Progress
from llmfun.project.paths import listed

if TYPE_CHECKING:
    from llmfun.batch.plan import Plan
    from llmfun.batch.results import TaskResult
    from llmfun.batch.run import Batch, Executor

_JOBS = "How many tasks run at once. Default: 4, or on Ray twice the cluster's CPUs."


class BatchProgress:
    """Prints a line when a task starts and when it ends. `verbose` adds what each agent does."""

    def __init__(self, total: int, *, quiet: bool, verbose: bool, as_json: bool) -> None:
        self._total, self._done = total, 0
        self._quiet, self._verbose, self._as_json = quiet, verbose, as_json
        self._print = ProgressPrinter(quiet=quiet)
        self._warn = ProgressPrinter(quiet=True)
        self._said: set[str] = set()
        self._stdout = sys.stdout

    def begin(self, kept: Collection["TaskResult"]) -> None:
        self._done = len(kept)
        if kept:
            self._say(f"Skipping {len(kept)} of {self._total} tasks, which an earlier run completed.")
        for result in kept:
            self._show(result)

    def __call__(self, event: Event) -> None:
        from llmfun.batch.reports import reason
        from llmfun.batch.results import TaskResult

        if isinstance(event, TaskResult):
            self._done += event.status != "interrupted"
            text = " ".join(event.error.split()) if event.error else reason(event)
            ending = f"{event.status} in {event.seconds:.1f} s{f': {text}' if text else ''}"
            self._say(f"[{self._done}/{self._total}] {event.id}: {ending}")
            self._show(event)
        elif isinstance(event, Notice) and not self._verbose:
            if event.text not in self._said:  # Tasks on the same project repeat the same notices.
                self._said.add(event.text)
                self._print(event)
        else:
            is_shown = self._verbose or isinstance(event, AgentChanged | Progress)
            (self._print if is_shown else self._warn)(event)

    def end(self, summary: str, folder: Path, results: Collection["TaskResult"]) -> None:
        if not self._as_json:
            print(summary, end="", file=self._stdout)
        self._say(f"The results are in {folder}.")
        verdicts = [result for result in results if result.is_verdict]
        if any(result.stopped_by_max_cost for result in results):
            left = self._total - len(verdicts)
            text = f"--max-cost is spent, with {left} of {self._total} tasks left."
            self._warn(Notice(f"{text} Run the command again to spend as much again on them.", "warning"))
        elif len(verdicts) < self._total:
            self._say("Run the same command again for the tasks that had an error or were not completed.")
        if stale := [result.id for result in results if result.stale]:
            text = f"Stale, as the project has changed: {listed(stale)}."
            self._warn(Notice(f"{text} Add --rerun-stale to run those again.", "warning"))
        if any(result.exit_code for result in verdicts):
            self._say("Add --retry-failed to rerun the tasks that failed or spent their budget.")

    def _show(self, result: "TaskResult") -> None:
        if self._as_json:
            print(json.dumps(result.to_json()), file=self._stdout)

    def _say(self, text: str) -> None:
        if not self._quiet:
            say(text)


@common.command
def batch(
    tasks: Annotated[
        Path, Argument(metavar="TASKS.jsonl", help="One task a line, with `id`, `project` and `prompt`.")
    ],
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="Where results go, and are resumed from.")
    ],
    project: ProjectOptions,
    run: RunOptions,
    jobs: Annotated[int | None, Option("--jobs", "-j", metavar="N", min=1, max=1024, help=_JOBS)] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the Ray cluster at HOST:PORT, or at `auto`.")
    ] = None,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Also rerun the tasks that failed or spent their budget.")
    ] = False,
    rerun_stale: Annotated[
        bool, Option("--rerun-stale", help="Also rerun the tasks whose project has changed.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print each task's result as a line of JSON.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only the summary and warnings.")] = False,
) -> int:
    """Run a list of tasks side by side. Each leaves a patch, a transcript and a result."""
    from llmfun.batch.cluster import RayExecutor
    from llmfun.batch.local import LocalExecutor
    from llmfun.batch.plan import Plan
    from llmfun.batch.task_list import TaskList

    show_diagnostics(verbose=project.verbose)
    task_list = TaskList(tasks, project.workarea)
    trust = {"trusted_config": project.trusted_config, "no_cwd_config": project.no_cwd_config}
    plan = Plan(task_list, out.absolute(), project.config, flags=run.settings(), **trust)
    progress = BatchProgress(len(task_list.tasks), quiet=quiet, verbose=project.verbose, as_json=as_json)
    with redirect_stdout(sys.stderr):  # Ray prints its own messages, such as when a node dies.
        executor = (
            LocalExecutor(plan, progress, jobs) if ray is None else RayExecutor(plan, progress, ray, jobs)
        )
        return _run(plan, executor, progress, retry_failed=retry_failed, rerun_stale=rerun_stale)


def _run(
    plan: "Plan", executor: "Executor", progress: BatchProgress, *, retry_failed: bool, rerun_stale: bool
) -> int:
    from llmfun.batch.output import Output
    from llmfun.batch.results import exit_code_of
    from llmfun.batch.run import Batch

    plan.check(executor.check)
    output = Output(plan.out, plan.listed.tasks)
    with output.held():
        batch = Batch(plan, output, progress, retry_failed=retry_failed, rerun_stale=rerun_stale)
        progress.begin(batch.results.values())
        signalled = None
        if batch.due:
            output.report(batch.results)  # So that a killed run does not leave an earlier run's reports.
            executor.open()
            signalled = asyncio.run(_until_signal(batch, executor))
        progress.end(output.report(batch.results), plan.out, batch.results.values())
    return signalled or exit_code_of(list(batch.results.values()))


async def _until_signal(batch: "Batch", executor: "Executor") -> int | None:
    stop: asyncio.Future[int] = asyncio.get_running_loop().create_future()
    stopping.on_stop_signal(stop.set_result)
    await batch.run(executor, stop)
    return stop.result() if stop.done() else None
