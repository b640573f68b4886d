"""Runs tasks on a Ray cluster. Ray places and retries them; only this process writes results."""

import asyncio
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from llmfun.batch.archive import pack, pack_commit
from llmfun.batch.ledger import Ledger
from llmfun.batch.node import run_on_node
from llmfun.batch.permissions import with_environment, with_model
from llmfun.batch.plan import Plan
from llmfun.batch.remote_task import RemoteTask, check_travel, left_behind
from llmfun.batch.results import TaskRecord, TaskResult
from llmfun.batch.run import Stop
from llmfun.batch.tasks import BatchTask
from llmfun.config.resources import install_extra
from llmfun.config.trust import PROJECT_MCP_FILE
from llmfun.environments.catalog import Catalog
from llmfun.environments.environment import Environment
from llmfun.errors import LlmfunError, SandboxError, UsageError
from llmfun.events import Emit, Notice
from llmfun.invocation import Invocation
from llmfun.project.paths import listed
from llmfun.text import last_line

RETRIES = 3  # Only for a lost node or worker process. A task that fails is not run again.
_CONNECT_SECONDS = 10
_CLEAN_UP_SECONDS = 30
_LEDGER_CALLS = 1_000_000  # At once. Requests that wait for money must never keep a payment out.


class RayExecutor:
    def __init__(self, plan: Plan, emit: Emit, address: str, jobs: int | None = None) -> None:
        self._endpoint = _endpoint(address)
        if find_spec("ray") is None:
            raise UsageError(f"--ray needs the `cluster` extra. Install it with: {install_extra('cluster')}")
        self.jobs = jobs or 0
        self._plan, self._emit, self._address = plan, emit, address
        self._version = version("llmfun")
        # Running tasks share their project's archive. Ray frees it when the last of them ends.
        self._archives: WeakValueDictionary[tuple[Path, str], asyncio.Future[Any]] = WeakValueDictionary()
        self._ledger: Any = None

    def check(self, task: BatchTask, invocation: Invocation) -> None:
        """The node judges the line's choices again, and alone those of an environment that only it knows."""
        check_travel(invocation.config)
        with_model(task, invocation)
        if task.environment or task.image:
            known = {each.tag for each in _environments(invocation)}
            named = (task.environment, invocation.config.sandbox_config.default_environment)
            if known.issuperset(filter(None, named)):
                with_environment(task, invocation)
        if keys := ", ".join(left_behind(invocation.config)):
            self._emit(Notice(f"These settings do not travel, so each node uses its own: {keys}.", "warning"))
        if invocation.loaded.mcp_pin:
            self._emit(Notice(f"A Ray node does not start the MCP servers in {PROJECT_MCP_FILE}.", "warning"))

    def open(self) -> None:
        if self._endpoint:  # Ray would keep trying a dead address for minutes.
            with self._connecting():
                socket.create_connection(self._endpoint, _CONNECT_SECONDS).close()
        # Under `uv run`, Ray would upload the current folder, secrets and all.
        os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
        import ray

        # Ray puts the current folder on its workers' import path, and that may be an untrusted project.
        with chdir("/"), self._connecting():
            ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
        self.jobs = self.jobs or 2 * max(int(ray.cluster_resources().get("CPU", 0)), 1)
        self._remote = ray.remote(num_cpus=1, max_retries=RETRIES)(run_on_node)
        if limit := self._plan.max_cost:
            from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

            # On this machine, so that the count is lost only together with the batch.
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            options = {"num_cpus": 0, "max_concurrency": _LEDGER_CALLS, "scheduling_strategy": here}
            self._ledger = ray.remote(Ledger).options(**options).remote(limit)

    async def run(self, task: BatchTask, files: str, stop: Stop) -> TaskRecord:
        invocation = self._plan.load(task)
        archive = self._archive(task, files, invocation)
        remote_task = await asyncio.to_thread(
            RemoteTask.of, self._plan.completed(task, invocation), invocation
        )
        arguments = (remote_task, await archive, self._version, self._ledger)
        reference = self._remote.options(name=task.id).remote(*arguments)
        outcome = asyncio.ensure_future(self._outcome(reference))
        either: list[asyncio.Future[Any]] = [outcome, stop]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if outcome.done():
            return outcome.result()
        await _cancel(reference, outcome)
        return TaskRecord(TaskResult("interrupted", stop.result(), id=task.id, task_digest=task.digest()))

    async def close(self) -> None:
        import ray

        ray.shutdown()

    def _archive(self, task: BatchTask, files: str, invocation: Invocation) -> asyncio.Future[Any]:
        key = invocation.project.root, files
        if (archive := self._archives.get(key)) is None:
            archive = self._archives[key] = asyncio.ensure_future(self._send(task, invocation))
        return archive

    async def _send(self, task: BatchTask, invocation: Invocation) -> Any:
        import ray

        root = invocation.project.root
        if commit := self._plan.commit_of(task):
            archive = await asyncio.to_thread(pack_commit, invocation.project, commit, invocation.config)
            for gap in archive.gaps(f"{task.project} at {task.ref}"):
                self._emit(Notice(gap, "warning"))
        else:
            archive = await asyncio.to_thread(pack, root, invocation.config, [self._plan.out])
            if archive.withheld:
                self._emit(Notice(f"Not sent to the cluster from {root}: {listed(archive.withheld)}."))
        return await asyncio.to_thread(ray.put, archive)

    async def _outcome(self, reference: Any) -> TaskRecord:
        from ray.exceptions import RayError

        try:
            record, warnings = await reference
        except RayError as error:
            cause = last_line(str(error))
            raise LlmfunError(
                f"Ray could not run the task: {cause} Check that each node has this llmfun and enough memory."
            ) from error
        for warning in warnings:
            self._emit(warning)
        return cast(TaskRecord, record)

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Ray raises different types for a bad version, token or address.
            raise SandboxError(
                f"Cannot join the Ray cluster at {self._address}: {str(error).rstrip('.')}. "
                "Check the address with `ray status`, on a machine that is part of the cluster."
            ) from error


async def _cancel(reference: Any, outcome: asyncio.Future[TaskRecord]) -> None:
    """Cancels a task and waits for its clean-up, which Ray would cut short if this process exited."""
    import ray

    ray.cancel(reference)
    await asyncio.wait([outcome], timeout=_CLEAN_UP_SECONDS)
    outcome.cancel()
    await asyncio.gather(outcome, return_exceptions=True)  # It fails because it was cancelled.


def _environments(invocation: Invocation) -> tuple[Environment, ...]:
    """Returns this machine's environments, even if the one that `--env` names is only on the nodes."""
    config = invocation.config.with_section("sandbox_config", default_environment=None, services=())
    return Catalog.load(config, invocation.project.root).all()


def _endpoint(address: str) -> tuple[str, int] | None:
    """Parses HOST:PORT, or returns None for `auto`. Given anything else, Ray might start its own cluster."""
    if address == "auto":
        return None
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    raise UsageError(f"--ray takes the head's HOST:PORT, as `ray start` prints it, or auto; not {address!r}.")
