"""Runs tasks on this machine, all in this process: a task mostly waits for its model or its container."""

import asyncio
import resource
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from llmfun.agent.inputs import Input
from llmfun.agent.session import SessionRunner
from llmfun.app import App
from llmfun.batch.archive import pack_commit, private_copy
from llmfun.batch.permissions import with_choices
from llmfun.batch.plan import Plan, in_copy, with_receipt
from llmfun.batch.results import TaskRecord, TaskResult
from llmfun.batch.run import Stop
from llmfun.batch.tasks import RECEIPT, BatchTask
from llmfun.errors import BudgetSpent, ExitCode
from llmfun.events import ATTEMPT, MAIN_AGENT, Emit, Event, Notice, Result
from llmfun.invocation import Invocation
from llmfun.models.allowance import Allowance, CostLimit
from llmfun.models.select import ModelCache, choose_model
from llmfun.sessions.history import History
from llmfun.sessions.markdown import to_markdown
from llmfun.sessions.store import SessionStore
from llmfun.text import printable

if TYPE_CHECKING:  # Slow to import.
    from llmfun.tools.output_schema import OutputSchema

DEFAULT_JOBS = 4
_FILES_PER_TASK = 64


class LocalExecutor:
    def __init__(self, plan: Plan, emit: Emit, jobs: int | None = None) -> None:
        self.jobs = jobs or DEFAULT_JOBS
        self._plan = plan
        self._emit = emit
        self._models = ModelCache(emit)
        self._allowance: Allowance | None = None

    def check(self, task: BatchTask, invocation: Invocation) -> None:
        App(with_choices(task, invocation), (), self._models).check_settings()

    def open(self) -> None:
        """Also raises the limit on open files to suit the number of tasks. macOS allows 256 by default."""
        self._allowance = CostLimit(self._plan.max_cost) if self._plan.max_cost else None
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _FILES_PER_TASK * (self.jobs + 1)
        if allowed != resource.RLIM_INFINITY and allowed < wanted:
            limit = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))

    async def run(self, task: BatchTask, files: str, stop: Stop) -> TaskRecord:
        # The copy of `--instructions-from` lasts only as long as `original` does.
        invocation = original = self._plan.load(task)
        whole = self._plan.completed(task, invocation)
        async with AsyncExitStack() as stack:
            if commit := self._plan.commit_of(task):
                archive = await asyncio.to_thread(pack_commit, invocation.project, commit, invocation.config)
                for gap in archive.gaps(f"{task.project} at {task.ref}"):
                    self._emit(Notice(gap, "warning"))
                copy = await stack.enter_async_context(private_copy(archive, invocation.config.data_dir))
                invocation = in_copy(original, copy, original.instructions_root, original.loaded.source.label)
                del archive  # It holds every file, and the task may take long.
            return await attempt(
                whole, invocation, self._models, self._allowance, self._emit, stop, [self._plan.out]
            )

    async def close(self) -> None:
        await self._models.close()


@dataclass
class _Share:
    """One task's use of the batch's allowance."""

    allowance: Allowance
    refusal: str = ""

    async def reserve(self, least: float, most: float) -> float:
        try:
            return await self.allowance.reserve(least, most)
        except BudgetSpent as error:
            self.refusal = str(error)
            raise

    async def settle(self, held: float, cost: float) -> None:
        await self.allowance.settle(held, cost)


async def attempt(
    task: BatchTask,
    invocation: Invocation,
    models: ModelCache,
    allowance: Allowance | None,
    emit: Emit,
    stop: Stop,
    outputs: Sequence[Path] = (),
) -> TaskRecord:
    """Runs a task of `Plan.completed` in a temporary chat session. Its receipt comes back in the record."""
    began, invocation = time.monotonic(), with_choices(task, invocation)
    share = _Share(allowance) if allowance else None
    async with AsyncExitStack() as stack:
        if invocation.config.agent.receipt:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="llmfun-"))
            invocation = with_receipt(invocation, Path(folder) / RECEIPT)
        app = await stack.enter_async_context(App(invocation, outputs, models, share))
        app.bus.subscribe(lambda event: emit(_labelled(event, task)))
        app.output_schema = _schema_of(task)
        app.check_settings()
        app.exposed_ports.task = task.id
        runner = await stack.enter_async_context(_throwaway_session(app))
        result = await _turn(runner, task, stop)
        # An attempt that failed is no verdict if the others got no money.
        refusal = share.refusal if share and result.status in ("failed", "budget") else ""
        if refusal:
            result = replace(result, status="budget", exit_code=ExitCode.BUDGET, error=refusal)
        model = choose_model(app.config)
        ours = TaskResult(
            **vars(replace(result, session_id=None)),
            id=task.id,
            task_digest=task.digest(),
            model=model.model_name or model.label,
            steps=runner.budget.steps,
            seconds=round(time.monotonic() - began, 3),
            stopped_by_max_cost=bool(refusal),
        )
        return await asyncio.to_thread(_record, ours, runner, app.config.agent.receipt)


@asynccontextmanager
async def _throwaway_session(app: App) -> AsyncIterator[SessionRunner]:
    """Opens a temporary chat session, apart from the project's own. `prune` removes it after a crash."""
    scratch = app.project.store_dir / "scratch"
    scratch.mkdir(mode=0o700, exist_ok=True)
    session = await asyncio.to_thread(SessionStore(scratch).create)
    try:
        async with app.open_session(session, activate=False, throwaway=True) as runner:
            yield runner
        if runner.history.evicted:
            await asyncio.to_thread(app.dialogue.delete, session.id)
    finally:
        shutil.rmtree(session.folder, ignore_errors=True)


def _schema_of(task: BatchTask) -> "OutputSchema | None":
    if task.output_schema is None:
        return None
    from llmfun.tools.output_schema import OutputSchema

    return OutputSchema(task.output_schema)


async def _turn(runner: SessionRunner, task: BatchTask, stop: Stop) -> Result:
    def pass_on(_: Stop) -> None:
        runner.stop(stop.result())

    stop.add_done_callback(pass_on)
    try:
        return await runner.run_turn(
            task.prompt, inputs=[Input(*each) for each in (task.inputs or {}).items()]
        )
    finally:
        stop.remove_done_callback(pass_on)


def _record(result: TaskResult, runner: SessionRunner, receipt: Path | None) -> TaskRecord:
    parts = [to_markdown(result.id, runner.history.entries)]
    for name, path in runner.session.transcripts().items():
        if name.startswith(f"{ATTEMPT}-"):
            parts.append(to_markdown(f"{result.id}: {name}", History(path, read_only=True).entries))
    transcript = printable("\n".join(parts))
    history = _contents(runner.session.history_path)
    return TaskRecord(result, runner.changes.patch(), transcript, history, _contents(receipt))


def _contents(path: Path | None) -> bytes:
    return path.read_bytes() if path and path.exists() else b""


def _labelled(event: Event, task: BatchTask) -> Event:
    return replace(event, agent=task.id if event.agent == MAIN_AGENT else f"{task.id}/{event.agent}")
