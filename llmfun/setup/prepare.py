"""Runs an environment's own `setup` in a workarea, or seeds the workarea from an earlier run of it."""

import hashlib
import json
import re
from pathlib import Path

from llmfun.errors import ToolError
from llmfun.events import Emit, Notice, Progress, progress
from llmfun.sandbox.base import Egress, Sandbox
from llmfun.setup.cache import CACHE_ERRORS, SetupCache
from llmfun.setup.plan import Sourced
from llmfun.setup.steps import SetupFailed, run_steps
from llmfun_worker.protocol import (
    CacheBeginRequest,
    CachePackRequest,
    CacheUnpackRequest,
    SetupMarkRequest,
    SetupStateRequest,
)

_LOCK_FILE = re.compile(
    r"(?:^|/)(?:requirements/[^/]*\.txt|[^/]*(?:requirements|constraints)[^/]*\.(?:txt|in)|[^/]*\.lockb?"
    r"|pylock[^/]*\.toml|pyproject\.toml|setup\.(?:py|cfg)|Pipfile|environment\.ya?ml"
    r"|package(?:-lock)?\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|Cargo\.toml|go\.(?:mod|sum)|Gemfile"
    r"|composer\.json|pom\.xml|build\.gradle(?:\.kts)?|gradle\.lockfile|conanfile\.(?:txt|py)|vcpkg\.json)$"
)
_ADVICE = "It will be tried again at the next start."
_LISTING_SECONDS = 600


def is_lock_file(path: str) -> bool:
    """Returns True if a change to this file of the project can change what setup installs."""
    return bool(_LOCK_FILE.search(path))


async def prepare(
    sandbox: Sandbox,
    egress: Egress,
    cache_dir: Path | None,
    inputs_hash: str,
    emit: Emit,
    *,
    pristine: bool = True,
) -> Exception | None:
    """Runs the workarea's setup, unless already done. Warns of a failure, and returns it.

    The result is cached only if the workarea is `pristine`, which means that no agent has had a hand in it.
    With no `cache_dir`, the commands always run.
    """
    if not sandbox.environment.setup.commands:
        return None
    preparation = _Preparation(sandbox, egress, cache_dir, inputs_hash, emit)
    try:
        await preparation.run(pristine)
    except (ToolError, OSError) as error:
        preparation.warn(f"did not finish. {error}")
        return error
    return preparation.failure


class _Preparation:
    def __init__(
        self, sandbox: Sandbox, egress: Egress, cache_dir: Path | None, inputs_hash: str, emit: Emit
    ) -> None:
        self._sandbox = sandbox
        self._egress = egress
        self._emit = emit
        self._environment = sandbox.environment
        self._key = _key(sandbox, inputs_hash)
        self._cache = SetupCache(cache_dir, self._key) if cache_dir else None
        self._task = f"Setting up {self._environment.tag}"
        self.failure: SetupFailed | None = None

    async def run(self, pristine: bool) -> None:
        state = await self._sandbox.call(SetupStateRequest())
        if state.done == self._key:
            return
        with progress(self._emit, self._task):
            await self._sandbox.call(SetupMarkRequest(done="unfinished"))
            # Installers embed absolute paths, which differ for each workarea that is not in a container.
            cache = self._cache if state.fresh and self._environment.is_confined else None
            if await (self._through_cache(cache, pristine) if cache else self._run_commands()):
                await self._sandbox.call(SetupMarkRequest(done=self._key))

    def warn(self, text: str) -> None:
        self._emit(Notice(f"The setup of {self._environment.tag} {text}", "warning"))

    async def _through_cache(self, cache: SetupCache, pristine: bool) -> bool:
        async with cache.lock():
            if not cache.is_filled:
                return await (self._run_and_save(cache) if pristine else self._run_commands())
        self._emit(Progress(self._task, "from the cache"))
        try:
            await cache.restore(self._sandbox, CacheUnpackRequest())
        except CACHE_ERRORS as error:
            self.warn(f"runs again, as its cache cannot be used. {error}")
            return await self._run_commands()
        return True

    async def _run_and_save(self, cache: SetupCache) -> bool:
        await self._sandbox.call(CacheBeginRequest(), timeout=_LISTING_SECONDS)
        if succeeded := await self._run_commands():
            try:
                await cache.save(self._sandbox, CachePackRequest())
            except CACHE_ERRORS as error:
                self.warn(f"worked, but was not cached. {error}")
        return succeeded

    async def _run_commands(self) -> bool:
        setup = self._environment.setup
        steps = [Sourced(line, "the environment's `setup`") for line in setup.commands]
        with self._egress.allowing(self._sandbox, setup.allow_net):
            try:
                await run_steps(self._sandbox, steps, self._task, self._emit, _ADVICE)
            except SetupFailed as failure:
                self.failure = failure
                self.warn(str(failure))
                return False
        return True


def _key(sandbox: Sandbox, inputs_hash: str) -> str:
    environment = sandbox.environment
    inputs = [sandbox.image_id, inputs_hash, environment.setup.commands, environment.shell]
    text = json.dumps([*inputs, sorted(environment.variables.items())])
    return hashlib.sha256(text.encode()).hexdigest()[:24]
