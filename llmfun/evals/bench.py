"""Opens the throwaway workareas in which skills are tried, tested and evaluated."""

import asyncio
import re
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from llmfun.app import App
from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.events import Emit
from llmfun.invocation import Invocation
from llmfun.models.allowance import CostLimit
from llmfun.models.select import ModelCache
from llmfun.project.root import Project
from llmfun.skills.discovery import SearchPath
from llmfun.skills.files import SkillFile
from llmfun.skills.library import owned
from llmfun.skills.script_packages import PACKAGE_CACHE
from llmfun.skills.trial import Bench


@dataclass(frozen=True)
class AppBench(Bench):
    app: App


@asynccontextmanager
async def open_bench(
    invocation: Invocation,
    listener: Emit,
    out: Path | None,
    folder: Path | None,
    wanted: Sequence[str] = (),
    models: ModelCache | None = None,
    allowance: CostLimit | None = None,
) -> AsyncIterator[AppBench]:
    """Opens a throwaway workarea for a skill. `folder`, if given, is used as a temporary project.

    The `wanted` files go in even if they look secret or are ignored.
    """
    own = invocation.project
    async with AsyncExitStack() as stack:
        if folder:
            data_dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="llmfun-skill-")))
            config = _including(_without_project_skills(invocation), wanted)
            loaded = replace(invocation.loaded, config=config, project_trusted=False)
            invocation = Invocation(Project(folder, data_dir), loaded)
            # Scripts' packages outlive the bench. No agent's code can write to that cache.
            (packages := own.store_dir / PACKAGE_CACHE).mkdir(mode=0o700, exist_ok=True)
            (invocation.project.store_dir / PACKAGE_CACHE).symlink_to(packages)
        outputs = [own.data_dir, *([out] if out else [])]
        app = await stack.enter_async_context(App(invocation, outputs, models, allowance))
        app.mcp_servers = None  # A run shares nothing with other runs.
        app.bus.subscribe(listener)
        workarea = await stack.enter_async_context(app.throwaway())
        yield AppBench(workarea, app.egress, app)


class Benches:
    """Opens a bench for each run. The runs share only models, `--max-cost` and scripts' packages."""

    def __init__(self, invocation: Invocation, listener: Emit) -> None:
        self.invocation, self._listener = invocation, listener
        self.models = ModelCache(listener)
        limit = invocation.config.agent.max_cost
        self.allowance = CostLimit(limit) if limit else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.models.close()

    @property
    def is_spent(self) -> bool:
        return bool(self.allowance and self.allowance.has_refused)

    @asynccontextmanager
    async def open(self, inputs: Mapping[str, SkillFile]) -> AsyncIterator[AppBench]:
        """Opens a workarea that holds only `inputs`, with stores of its own."""
        with tempfile.TemporaryDirectory(prefix="llmfun-case-") as name:
            await asyncio.to_thread(write_files, inputs, folder := Path(name))
            async with open_bench(
                self.invocation, self._listener, None, folder, list(inputs), self.models, self.allowance
            ) as bench:
                yield bench


def write_files(files: Mapping[str, SkillFile], folder: Path) -> None:
    for name, file in files.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(file.data)
        except OSError as error:
            raise UsageError(f"The input {name} cannot be written: {error.strerror}. Rename it.") from None
        (folder / name).chmod(0o755 if file.executable else 0o644)


def _without_project_skills(invocation: Invocation) -> Config:
    """Drops search paths in an untrusted project, whose skills would pass for the user's in another one."""
    config, root = invocation.config, invocation.project.root
    settings = {"skill_paths_user": config.skill_paths_user, "skill_paths_system": config.skill_paths_system}
    update = {
        name: tuple(path for path in paths if owned(SearchPath(path, "user"), root).source == "user")
        for name, paths in settings.items()
        if paths and not invocation.loaded.project_trusted
    }
    return config.model_copy(update=update)


def _including(config: Config, names: Sequence[str]) -> Config:
    patterns = ("/" + re.sub(r"[*?[\\ ]", r"\\\g<0>", name) for name in names)
    return config.with_section("workarea_config", include=(*config.workarea_config.include, *patterns))
