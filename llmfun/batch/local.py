"""Runs tasks on this machine, all in this process: a task mostly waits for its model or its container."""

import resource

from llmfun.app import App
from llmfun.batch.attempt import Stop, attempt
from llmfun.batch.models import SharedModels
from llmfun.batch.plan import Plan
from llmfun.batch.results import TaskRecord
from llmfun.batch.tasks import BatchTask
from llmfun.events import Emit
from llmfun.invocation import Invocation

DEFAULT_JOBS = 4
_FILES_PER_TASK = 64


class Local:
    def __init__(self, plan: Plan, emit: Emit, jobs: int | None = None) -> None:
        self.jobs = jobs or DEFAULT_JOBS
        self._plan = plan
        self._emit = emit
        self._models = SharedModels(emit)

    def check(self, invocation: Invocation) -> None:
        App(invocation, lend_model=self._models.lend).check_settings()

    def open(self) -> None:
        """macOS starts a process with room for only 256 open files."""
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _FILES_PER_TASK * (self.jobs + 1)
        if allowed != resource.RLIM_INFINITY and allowed < wanted:
            limit = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))

    async def run(self, task: BatchTask, stop: Stop) -> TaskRecord:
        return await attempt(task, self._plan.load(task), self._models, self._emit, stop, [self._plan.out])

    async def close(self) -> None:
        await self._models.close()
