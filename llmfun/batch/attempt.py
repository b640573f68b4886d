"""Runs one task on this machine, in a chat session and a workarea that are gone afterwards."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from llmfun.agent.session import SessionRunner
from llmfun.app import App
from llmfun.batch.models import SharedModels
from llmfun.batch.results import TaskRecord, TaskResult
from llmfun.batch.tasks import BatchTask
from llmfun.events import MAIN_AGENT, Emit, Event, Result
from llmfun.invocation import Invocation
from llmfun.models.select import choose_model
from llmfun.sessions.markdown import to_markdown
from llmfun.sessions.store import SessionStore
from llmfun.text import printable

Stop = asyncio.Future[int]  # Gets the exit code when the batch is told to stop.


async def attempt(
    task: BatchTask,
    invocation: Invocation,
    models: SharedModels,
    emit: Emit,
    stop: Stop,
    outputs: Sequence[Path] = (),
) -> TaskRecord:
    began = time.monotonic()
    async with App(invocation, outputs, models.lend) as app:
        app.bus.subscribe(lambda event: emit(_labelled(event, task)))
        app.check_settings()
        async with _throwaway_session(app) as runner:
            result = await _turn(runner, task.prompt, stop)
            model = choose_model(app.config)
            ours = TaskResult(
                **vars(replace(result, session_id=None)),
                id=task.id,
                task_digest=task.digest(),
                model=model.model_name or model.label,
                steps=runner.budget.steps,
                seconds=round(time.monotonic() - began, 3),
            )
            return await asyncio.to_thread(_record, ours, runner)


@asynccontextmanager
async def _throwaway_session(app: App) -> AsyncIterator[SessionRunner]:
    """It lies apart from the project's own chat sessions, where `prune` finds it after a crash."""
    scratch = app.project.store_dir / "scratch"
    scratch.mkdir(mode=0o700, exist_ok=True)
    session = SessionStore(scratch).create()
    try:
        async with app.open_session(session, activate=False, throwaway=True) as runner:
            yield runner
        if runner.history.evicted:
            await asyncio.to_thread(app.dialogue.delete, session.id)
    finally:
        shutil.rmtree(session.folder, ignore_errors=True)


async def _turn(runner: SessionRunner, prompt: str, stop: Stop) -> Result:
    def pass_on(_: Stop) -> None:
        runner.stop(stop.result())

    stop.add_done_callback(pass_on)
    try:
        return await runner.run_turn(prompt)
    finally:
        stop.remove_done_callback(pass_on)


def _record(result: TaskResult, runner: SessionRunner) -> TaskRecord:
    path = runner.session.history_path
    transcript = printable(to_markdown(result.id, runner.history.entries))
    return TaskRecord(result, runner.changes.patch(), transcript, path.read_bytes() if path.exists() else b"")


def _labelled(event: Event, task: BatchTask) -> Event:
    return replace(event, agent=task.id if event.agent == MAIN_AGENT else f"{task.id}/{event.agent}")
