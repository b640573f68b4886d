"""What runs on a Ray node: one task, on a copy of its project, with that node's Docker engine and key."""

import asyncio
import shutil
import signal
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from llmfun.batch.local import attempt
from llmfun.batch.remote_task import ProjectArchive, RemoteTask, unpack
from llmfun.batch.results import TaskRecord
from llmfun.batch.run import Stop
from llmfun.errors import ExitCode, LlmfunError, UsageError
from llmfun.events import Event, HostBlocked, Notice
from llmfun.invocation import Invocation
from llmfun.models.select import ModelCache


def run_on_node(
    remote_task: RemoteTask, archive: ProjectArchive, senders_version: str
) -> tuple[TaskRecord, list[Event]]:
    """Runs a task, and returns its record and warnings. It has no side effects, so Ray can retry it."""
    import ray

    warnings: list[Event] = []
    try:
        _check_version(senders_version)
        record = _run(remote_task, archive, warnings)
    except LlmfunError as error:
        record = TaskRecord.of_error(remote_task.task, error)
    node = ray.get_runtime_context().get_node_id()
    return replace(record, result=replace(record.result, node=node)), warnings


def _check_version(senders: str) -> None:
    if (ours := version("llmfun")) != senders:
        raise UsageError(f"The node has llmfun {ours}, not {senders}. Install one version everywhere.")


def _run(remote_task: RemoteTask, archive: ProjectArchive, warnings: list[Event]) -> TaskRecord:
    with tempfile.TemporaryDirectory(prefix="llmfun-") as folder:
        root = Path(folder) / "project"
        unpack(archive, root)
        invocation = remote_task.load(root)
        store_dir = invocation.project.store_dir
        try:
            return asyncio.run(_attempt(remote_task, invocation, warnings))
        finally:
            shutil.rmtree(store_dir, ignore_errors=True)


async def _attempt(remote_task: RemoteTask, invocation: Invocation, warnings: list[Event]) -> TaskRecord:
    def note(event: Event) -> None:
        if isinstance(event, HostBlocked) or (isinstance(event, Notice) and event.level == "warning"):
            warnings.append(event)

    loop = asyncio.get_running_loop()
    stop: Stop = loop.create_future()
    # Ray cancels a task with this signal.
    loop.add_signal_handler(
        signal.SIGINT, lambda: None if stop.done() else stop.set_result(ExitCode.INTERRUPTED)
    )
    models = ModelCache(note)
    try:
        return await attempt(remote_task.task, invocation, models, note, stop)
    finally:
        await models.close()
