"""Checks that a sandbox can run here, one finding at a time. It builds and pulls nothing."""

import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from llmfun.config.schema import Config
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError
from llmfun.events import Emit
from llmfun.sandbox.base import Command, Sandbox, WorkareaId
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.images import Images
from llmfun.sandbox.launcher import Launcher


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: Literal["ok", "warning", "failed"]
    detail: str


async def examine(
    config: Config, environment: Environment, project: Path, emit: Emit
) -> AsyncIterator[Finding]:
    """Raises at the first thing that is wrong enough to make the rest pointless."""
    launcher = Launcher(config, emit, EgressGateway(config, emit))
    try:
        if environment.type == "container":
            for finding in _engine_findings(launcher.engine):
                yield finding
            if missing := _missing_image(Images(launcher.engine, config, emit), environment):
                advice = "The first run builds or pulls it, as does `llmfun images build`."
                yield Finding(
                    "image", "warning", f"{missing} is not here yet, so no sandbox was tried. {advice}"
                )
                return
            yield Finding(
                "image", "ok", f"{environment.image or environment.dockerfile}, for {environment.tag}"
            )
        started = time.monotonic()
        place = WorkareaId("doctor", "doctor", True, project if config.sandbox_config.in_place else None)
        await _probe(await launcher.open(environment, place))
        yield Finding("sandbox", "ok", f"started and ran a command in {time.monotonic() - started:.1f} s")
    finally:
        await launcher.close()


def _engine_findings(engine: Engine) -> Iterator[Finding]:
    facts = engine.facts
    name = f"{'rootless ' * facts.rootless}{facts.name} {facts.version} ({facts.architecture})"
    yield Finding("engine", "ok", f"{name} at {engine.endpoint}")
    limits = {"memory": facts.limits_memory, "processes": facts.limits_processes}
    if lacking := " or ".join(name for name, enforced in limits.items() if not enforced):
        advice = "Use cgroup v2, and delegate its controllers if the engine is rootless."
        yield Finding("limits", "warning", f"The engine cannot limit {lacking}. {advice}")
    else:
        yield Finding("limits", "ok", "the engine can limit memory and processes")


def _missing_image(images: Images, environment: Environment) -> str | None:
    needed = (environment, Environment("base", "llmfun/base"))
    return next((each.image or str(each.dockerfile) for each in needed if not images.find(each)), None)


async def _probe(sandbox: Sandbox) -> None:
    result = await sandbox.run(Command("echo ready", timeout=60))
    if result.stdout.strip() != "ready":
        said = result.stderr.strip() or f"exit code {result.exit_code}"
        raise SandboxError(f"A command failed in the sandbox ({said}). Check the environment's shell.")
