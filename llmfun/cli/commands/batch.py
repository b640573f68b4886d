"""`llmfun batch`: many unattended tasks, on this machine or on a Ray cluster."""

import asyncio
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from llmfun.cli.common import on_stop_signal
from llmfun.cli.options import ProjectOptions, RunOptions, grouped

if TYPE_CHECKING:
    from llmfun.batch.plan import Plan
    from llmfun.batch.run import Batch, Executor
    from llmfun.cli.batch_progress import BatchProgress

_JOBS = "How many tasks run at once. Default: 4, or on Ray twice the cluster's CPUs."


@grouped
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
    as_json: Annotated[bool, Option("--json", help="Print each task's result as a line of JSON.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only the summary and warnings.")] = False,
) -> None:
    """Run a list of tasks side by side. Each leaves a patch, a transcript and a result."""
    from llmfun.batch.plan import Plan
    from llmfun.batch.tasks import TaskList
    from llmfun.cli.batch_progress import BatchProgress
    from llmfun.cli.diagnostics import show_diagnostics

    show_diagnostics(verbose=project.verbose)
    listed = TaskList(tasks, project.workarea)
    trust = {"trusted_config": project.trusted_config, "no_cwd_config": project.no_cwd_config}
    plan = Plan(listed, out.absolute(), project.config, flags=run.settings(), **trust)
    progress = BatchProgress(len(listed.tasks), quiet=quiet, verbose=project.verbose, as_json=as_json)
    with redirect_stdout(sys.stderr):  # Ray prints its own news, such as a node's death.
        raise typer.Exit(_run(plan, _venue(plan, progress, jobs, ray), progress, retry_failed))


def _venue(plan: "Plan", progress: "BatchProgress", jobs: int | None, address: str | None) -> "Executor":
    from llmfun.batch.cluster import Cluster
    from llmfun.batch.local import Local

    return Local(plan, progress, jobs) if address is None else Cluster(plan, progress, address, jobs)


def _run(plan: "Plan", venue: "Executor", progress: "BatchProgress", retry_failed: bool) -> int:
    from llmfun.batch.output import Output
    from llmfun.batch.results import exit_code_of
    from llmfun.batch.run import Batch

    plan.check(venue.check)
    output = Output(plan.out, plan.listed.tasks)
    with output.held():
        batch = Batch(plan, output, progress, retry_failed=retry_failed)
        progress.begin(batch.results.values())
        signalled = None
        if batch.due:
            output.report(batch.results)  # If this run is killed, the last one's must not pass for its own.
            venue.open()
            signalled = asyncio.run(_until_signal(batch, venue))
        progress.end(output.report(batch.results), plan.out, batch.results.values())
    return signalled or exit_code_of(list(batch.results.values()))


async def _until_signal(batch: "Batch", venue: "Executor") -> int | None:
    stop: asyncio.Future[int] = asyncio.get_running_loop().create_future()
    on_stop_signal(stop.set_result)
    await batch.run(venue, stop)
    return stop.result() if stop.done() else None
