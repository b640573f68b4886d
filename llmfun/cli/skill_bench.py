"""Joins `skills run` and `skills test` to the app, which gives them throwaway workareas and agent turns."""

import asyncio
import re
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from llmfun.agent.budget import Budget
from llmfun.agent.spec import AgentSpec
from llmfun.app import App
from llmfun.config.schema import Config
from llmfun.events import Emit
from llmfun.invocation import Invocation
from llmfun.models.allowance import Allowance, CostLimit
from llmfun.project.root import Project
from llmfun.sandbox.base import CommandResult
from llmfun.sessions.history import History
from llmfun.skills.skill import Skill
from llmfun.skills.trial import Bench, OpenBench
from llmfun.workarea.base import Workarea


@asynccontextmanager
async def open_bench(
    invocation: Invocation,
    listener: Emit,
    out: Path | None,
    folder: Path | None,
    wanted: Sequence[str] = (),
    allowance: Allowance | None = None,
) -> AsyncIterator[Bench]:
    """Opens a throwaway workarea for a skill. `folder`, if given, is used as a temporary project."""
    own = invocation.project
    async with AsyncExitStack() as stack:
        if folder:
            data_dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="llmfun-skill-")))
            loaded = replace(
                invocation.loaded, config=_including(invocation.config, wanted), project_trusted=False
            )
            invocation = Invocation(Project(folder, data_dir), loaded)
        outputs = [own.data_dir, *([out] if out else [])]
        app = await stack.enter_async_context(App(invocation, outputs, allowance=allowance))
        app.bus.subscribe(listener)
        workarea = await stack.enter_async_context(app.throwaway())
        yield Bench(workarea, own.store_dir, app.egress, partial(_ask, app, workarea))


def case_opener(invocation: Invocation, listener: Emit) -> OpenBench:
    """Returns what opens a bench for each test case. All the cases share one `--max-cost`."""
    limit = invocation.config.agent.max_cost
    return partial(open_bench, invocation, listener, None, allowance=CostLimit(limit) if limit else None)


def _including(config: Config, names: Sequence[str]) -> Config:
    patterns = ("/" + re.sub(r"[*?[\\ ]", r"\\\g<0>", name) for name in names)
    workarea = config.workarea_config
    workarea = workarea.model_copy(update={"include": (*workarea.include, *patterns)})
    return config.model_copy(update={"workarea_config": workarea})


async def _ask(app: App, workarea: Workarea, skill: Skill, prompt: str) -> CommandResult:
    app.check_prices()
    app.skills = app.skills.including(skill)
    session, start = await asyncio.to_thread(app.sessions.create), time.monotonic()
    agent = app.build_agent(AgentSpec(session.id, History(session.history_path), workarea))
    outcome = await agent.run(prompt, Budget(app.config.agent))
    return CommandResult(outcome.exit_code, outcome.answer, outcome.error or "", time.monotonic() - start)
