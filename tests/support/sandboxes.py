"""Real workers for tests: as a subprocess on a folder, or in a container on a throwaway workarea."""

import tempfile
from contextlib import asynccontextmanager

from llmfun.environments.bundle import WorkerSettings
from llmfun.environments.commands import standard_variables
from llmfun.environments.environment import Environment
from llmfun.environments.host import start_on_host
from llmfun.environments.resident import ResidentSandbox
from llmfun.environments.worker import Worker

HOST = Environment("host", type="host")


@asynccontextmanager
async def host_sandbox(folder, environment=HOST):
    with tempfile.TemporaryDirectory() as home:
        root = str(folder.resolve())
        settings = WorkerSettings(root, home, standard_variables(root, home), {}, (root, home), 1 << 40, 600)

        async def start_worker(generation):
            return Worker(await start_on_host(settings), environment, generation, 30_000)

        sandbox = ResidentSandbox(environment, start_worker)
        try:
            await sandbox.start()
            yield sandbox
        finally:
            await sandbox.close()
