"""Runs a batch: decides which tasks still need to run, runs them concurrently, and saves each result."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from llmfun import logs
from llmfun.batch.output import Output
from llmfun.batch.plan import Plan
from llmfun.batch.results import TaskRecord, TaskResult
from llmfun.batch.tasks import BatchTask
from llmfun.errors import LlmfunError, StoreError
from llmfun.events import AgentChanged, Emit, Notice
from llmfun.invocation import Invocation

Stop = asyncio.Future[int]  # Gets the exit code when the batch is told to stop.
_THREADS_PER_TASK = 8


class Executor(Protocol):
    jobs: int

    def check(self, task: BatchTask, invocation: Invocation) -> None:
        """Raises `UsageError` for settings that cannot work here."""

    def open(self) -> None: ...

    async def run(self, task: BatchTask, files: str, stop: Stop) -> TaskRecord:
        """Runs a task. `files` is the digest of its project."""

    async def close(self) -> None: ...


class Batch:
    """Runs the tasks that are due, and emits each one's `TaskResult` once that is on disk."""

    def __init__(
        self, plan: Plan, output: Output, emit: Emit, *, retry_failed: bool = False, rerun_stale: bool = False
    ) -> None:
        self._plan, self._output, self._emit = plan, output, emit
        self.results: dict[str, TaskResult] = {}
        self.due: list[BatchTask] = []
        self._replaces_a_verdict: set[str] = set()
        self._is_spent = False
        for task in plan.listed.tasks:
            earlier = output.result_of(task)
            if not (earlier and earlier.is_verdict):
                self.due.append(task)
            elif kept := self._kept(task, earlier, retry_failed=retry_failed, rerun_stale=rerun_stale):
                self.results[task.id] = kept
            else:
                self.due.append(task)
                self._replaces_a_verdict.add(task.id)

    async def run(self, executor: Executor, stop: Stop) -> None:
        """Runs the due tasks. Once `stop` is set or the money is spent, no more start."""
        waiting = iter(self.due)
        # The default pool is sized for the cores, but these threads mostly wait for Docker.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS_PER_TASK * executor.jobs))
        try:
            await asyncio.gather(*(self._work(waiting, executor, stop) for _ in range(executor.jobs)))
        finally:
            await executor.close()

    def _kept(
        self, task: BatchTask, result: TaskResult, *, retry_failed: bool, rerun_stale: bool
    ) -> TaskResult | None:
        """Returns an earlier verdict, marked if it is stale. Returns None if the task must run again."""
        if (result.id, result.task_digest) != (task.id, task.digest()):
            self._emit(Notice(f"The task {task.id} is stale, as its line has changed, so it runs again."))
            return None
        if result.exit_code and retry_failed:
            return None
        if not result.exit_code and self._plan.check_digest(task) not in (None, result.check_digest):
            self._emit(Notice(f"The task {task.id} finished without this check or schema, so it runs again."))
            return None
        if self._has_the_same_project(task, result):
            return replace(result, stale=None)
        return None if rerun_stale else replace(result, stale="project")

    def _has_the_same_project(self, task: BatchTask, result: TaskResult) -> bool:
        if result.project_digest is None:  # Earlier releases stored none.
            return True
        try:
            return result.project_digest == self._plan.project_digest(task)
        except LlmfunError as error:
            self._emit(Notice(str(error), "warning"))
            return False

    async def _work(self, waiting: Iterator[BatchTask], executor: Executor, stop: Stop) -> None:
        while not (stop.done() or self._is_spent) and (task := next(waiting, None)):
            self._emit(AgentChanged("running", agent=task.id))
            record = await self._run(task, executor, stop)
            self._is_spent |= record.result.stopped_by_max_cost
            self.results[task.id] = await self._save(task, record)
            self._emit(self.results[task.id])

    async def _run(self, task: BatchTask, executor: Executor, stop: Stop) -> TaskRecord:
        """Runs a task, and turns any error into its result, so that the other tasks go on."""
        try:
            files = await asyncio.to_thread(self._plan.project_digest, task)
            record = await executor.run(task, files, stop)
        except Exception as error:
            if not isinstance(error, LlmfunError):
                logs.exception(f"The task {task.id} broke off.")
            return TaskRecord.of_error(task, error)
        with suppress(LlmfunError):  # If it cannot be read, the next run says so and calls the task stale.
            if self._plan.is_in_place(task):  # The task's own edits do not make it stale.
                files = await asyncio.to_thread(self._plan.project_digest, task)
        return replace(record, result=replace(record.result, task_digest=task.digest(), project_digest=files))

    async def _save(self, task: BatchTask, record: TaskRecord) -> TaskResult:
        record = replace(record, result=replace(record.result, check_digest=self._plan.check_digest(task)))
        try:
            if task.id in self._replaces_a_verdict:
                kept = await asyncio.to_thread(self._output.keep_earlier, task)
                self._emit(Notice(f"The earlier result of {task.id} is kept in {kept}."))
            await asyncio.to_thread(self._output.save, record)
        except OSError as error:
            problem = StoreError(f"Its results could not be written: {error}. Check the disk, and run again.")
            return TaskRecord.of_error(task, problem).result
        return record.result
