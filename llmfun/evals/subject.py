"""The agent under test: offers it a skill or withholds one, runs a turn, and sees if it took the skill."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from llmfun.agent.budget import Budget
from llmfun.agent.spec import AgentSpec, Outcome
from llmfun.aio import stop_all
from llmfun.chat import Entry, Usage
from llmfun.config.schema import Config
from llmfun.config.sections.agent import AgentConfig
from llmfun.errors import ExitCode
from llmfun.evals.bench import AppBench
from llmfun.sessions.history import History
from llmfun.skills.files import files_of, skill_dir
from llmfun.skills.library import Skills
from llmfun.skills.paths import FullPaths
from llmfun.skills.scripts import place_skill
from llmfun.skills.skill import Skill


@dataclass(frozen=True)
class Offer:
    """What an agent gets of the skill under test. Other skills are offered as in any run."""

    skill: Skill | None
    withheld: frozenset[str] = frozenset()  # The names of its other versions.
    preload: bool = False  # Puts its instructions in the system prompt.


@dataclass(frozen=True)
class SubjectRun:
    outcome: Outcome
    loaded: bool
    could_load: bool
    entries: Sequence[Entry]
    usage: Usage
    steps: int
    seconds: float
    had_all_steps: bool  # Its last step was the last allowed, and the model answered it in time.


class _WatchedSkills(Skills):
    """Notices when any agent's tool fetches one skill, to load it or to run its script."""

    def __init__(self, others: Skills, offer: Offer, config: Config) -> None:
        self._watched, self.fetched = offer.skill, asyncio.Event()
        own = [offer.skill] if offer.skill else []
        names = offer.withheld | {skill.name for skill in own}
        super().__init__([*own, *(skill for skill in others.all() if skill.name not in names)], config)

    def get(self, name: str) -> Skill:
        if (skill := super().get(name)) is self._watched:
            self.fetched.set()
        return skill


async def ask(
    bench: AppBench, offer: Offer, prompt: str, limits: AgentConfig, *, until_loaded: bool = False
) -> SubjectRun:
    app, skill, role = bench.app, offer.skill, ""
    app.check_prices()
    app.skills = skills = _WatchedSkills(await asyncio.to_thread(lambda: app.skills), offer, app.config)
    if skill and offer.preload:
        files, folder = await asyncio.to_thread(files_of, skill, app.config), skill_dir(skill)
        await place_skill(bench.workarea, files, folder)
        body = await asyncio.to_thread(FullPaths(files, folder).in_text, skill.body)
        role = app.prompts.render("eval/PRELOADED.md", name=skill.name, folder=folder, body=body)
    session = await asyncio.to_thread(app.sessions.create)
    history = History(session.history_path)
    agent = app.build_agent(
        app.pool(session).configure(AgentSpec(session.id, history, bench.workarea, role=role))
    )
    budget, start = Budget(limits), time.monotonic()
    turn, fetched = asyncio.create_task(agent.run(prompt, budget)), asyncio.create_task(skills.fetched.wait())
    try:
        await asyncio.wait([turn, fetched] if until_loaded else [turn], return_when=asyncio.FIRST_COMPLETED)
        seconds = time.monotonic() - start
    finally:
        await stop_all([turn, fetched])
    outcome = Outcome("finished", ExitCode.FINISHED) if turn.cancelled() else turn.result()
    entries = list(history.entries)
    loaded = skills.fetched.is_set() or bool(role)
    if skill and not loaded and outcome.status != "error":
        loaded = _was_read(skill, entries) or (
            skill.always_apply and skill.body in agent.preamble.system.text
        )
    had_all_steps = budget.steps >= limits.max_steps and seconds < (limits.max_time or math.inf)
    had_all_steps &= sum(entry.kind == "reply" for entry in entries) >= budget.steps
    could_load = not agent.broker.small
    return SubjectRun(
        outcome, loaded, could_load, entries, budget.usage, budget.steps, seconds, had_all_steps
    )


def _was_read(skill: Skill, entries: Sequence[Entry]) -> bool:
    """Returns True if a call that worked named a file in the skill's copy, as `cat` or `python` would."""
    worked = {entry.message.call_id for entry in entries if entry.kind == "result" and entry.message.ok}
    calls = (call for entry in entries for call in entry.message.calls if call.id in worked)
    return any(f"{skill_dir(skill)}/" in call.arguments for call in calls)
