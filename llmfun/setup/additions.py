"""Adds the dependencies that the agent wrote into a manifest. None of its code runs with the network open."""

import shlex
from dataclasses import replace
from pathlib import Path

from llmfun.environments.environment import Environment, Setup
from llmfun.events import Emit, Progress
from llmfun.sandbox.base import Sandbox
from llmfun.sandbox.launcher import Launcher
from llmfun.setup.cache import SetupCache, digest_of
from llmfun.setup.plan import DependencyFetch, Sourced
from llmfun.setup.steps import run_steps
from llmfun_worker.protocol import CachePackRequest, CacheUnpackRequest, WriteFileRequest

_TASK, _SOURCE = "Adding dependencies", "a changed manifest"
_ADVICE = "Check each new dependency's name and version in the manifest."


async def add_dependencies(
    fetch: DependencyFetch,
    sandbox: Sandbox,
    launcher: Launcher,
    online: Environment,
    folder: Path,
    emit: Emit,
) -> None:
    """Downloads in an empty container of `online`, and installs in `sandbox`. Raises `SetupFailed`.

    The download is kept in `folder`, so that a fork or a check with the same manifests needs no network.
    """
    recipe = (fetch.fetch, fetch.folder, sorted(fetch.files.items()), sandbox.image_id, online.toolchains)
    cache = SetupCache(folder, digest_of(recipe))
    try:
        async with cache.lock():
            if not cache.is_filled:
                await _download(fetch, launcher, online, cache, emit)
        await cache.restore(sandbox, CacheUnpackRequest())
        await run_steps(sandbox, [Sourced(line, _SOURCE) for line in fetch.install], _TASK, emit, _ADVICE)
    finally:
        emit(Progress(_TASK, finished=True))


async def _download(
    fetch: DependencyFetch, launcher: Launcher, online: Environment, cache: SetupCache, emit: Emit
) -> None:
    environment = replace(online, setup=Setup(timeout=online.setup.timeout))
    async with launcher.empty(environment, "dependencies") as sandbox:
        for path, text in fetch.files.items():
            await sandbox.call(WriteFileRequest(path=path, content=text))
        lines = (f'mkdir -p "$HOME"/{shlex.quote(fetch.folder)}', *fetch.fetch)
        await run_steps(sandbox, [Sourced(line, _SOURCE) for line in lines], _TASK, emit, _ADVICE)
        await cache.save(sandbox, CachePackRequest(whole=[f"home/{fetch.folder}"], added=False))
