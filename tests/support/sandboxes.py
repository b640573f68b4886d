"""Real workers for tests: as a subprocess on a folder, or in a container on a throwaway workarea."""

import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

from llmfun.config.schema import Config
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.environment import Environment
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.sandbox.client.worker import WorkerSandbox
from llmfun.sandbox.commands import standard_variables
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.helper_containers import remove_container
from llmfun.sandbox.docker.images import Images
from llmfun.sandbox.docker.volumes import remove_volume
from llmfun.sandbox.launcher import Launcher
from llmfun.sandbox.local import start_on_host
from llmfun.sandbox.owner import DATA_FOLDER_LABEL, ResourceOwner
from llmfun_worker.protocol import WorkerSettings

HOST = Environment("host", backend="host")
BASE = Environment("base", "llmfun/base")


@asynccontextmanager
async def host_sandbox(folder, environment=HOST):
    with tempfile.TemporaryDirectory() as home:
        root = str(folder.resolve())
        settings = WorkerSettings(root, home, standard_variables(root, home), {}, (root, home), 1 << 40, 600)
        sandbox = WorkerSandbox(environment, lambda: start_on_host(settings), 30_000)
        try:
            await sandbox.connect()
            yield sandbox
        finally:
            await sandbox.close()


@asynccontextmanager
async def open_launcher(data_dir, emit=lambda event: None, config=None, **sandbox_settings):
    """Yields a launcher with `data_dir` for its data folder."""
    config = config or Config.model_validate({"sandbox_config": sandbox_settings})
    config = config.model_copy(update={"data_dir": data_dir})
    launcher = Launcher(config, emit, EgressGateway(config, emit))
    try:
        yield launcher
    finally:
        await launcher.close()


@asynccontextmanager
async def docker_sandbox(environment=None, config=None, **sandbox_settings):
    with tempfile.TemporaryDirectory() as folder:
        async with open_launcher(Path(folder), config=config, **sandbox_settings) as launcher:
            yield await launcher.open(environment or BASE, WorkareaId("test", "main", throwaway=True))


def base_image(engine, config=None):
    """Returns the base image's id, building it if need be."""
    return Images(engine, config or Config(), lambda event: None).ensure(BASE)


def owned_by(data_dir, engine=None):
    """Returns the containers and the volume names that runs with this data folder have on the engine."""
    folder_id = Path(data_dir) / "sandboxes" / "scope"
    if not folder_id.exists():
        return [], []
    if engine is None:
        with closing(Engine()) as own:
            return owned_by(data_dir, own)
    api, filters = engine.client.api, {"label": f"{DATA_FOLDER_LABEL}={folder_id.read_text()}"}
    volumes = api.volumes(filters=filters)["Volumes"] or ()
    return api.containers(all=True, filters=filters), sorted(volume["Name"] for volume in volumes)


def sweep_all(launcher, environment, data_dir):
    """Removes every workarea of the environment's backend that is not in use, as `prune --all` does."""
    with closing(ResourceOwner(data_dir)) as owner:
        launcher.backends[environment.backend].sweep(owner, 0)


def remove_leftovers(data_dir):
    """Removes a data folder's containers and volumes, which can outlive their run on purpose."""
    engine = Engine()
    containers, volumes = owned_by(data_dir, engine)
    for container in containers:
        remove_container(engine, container["Id"])
    for name in volumes:
        remove_volume(engine, name)
    engine.close()


async def output_of(sandbox, line, **options):
    """Returns the standard output of a command that must succeed."""
    result = await sandbox.run(Command(line, **options))
    assert result.exit_code == 0, result
    return result.stdout
