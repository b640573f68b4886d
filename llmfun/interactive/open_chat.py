"""The chat session on screen. Showing it reads only its tail; the whole history waits for the first turn."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing
from typing import TypeVar

from llmfun.agent.session import SessionRunner
from llmfun.app import App
from llmfun.changes.changeset import ChangeSet
from llmfun.chat import Entry
from llmfun.memory_agents.agents import MemoryAgents
from llmfun.sessions.history import recent_entries
from llmfun.sessions.jsonfile import Fields, JsonFile
from llmfun.sessions.store import ChatSession

T = TypeVar("T")
_PAGE = 50


class Gauge(Fields):
    """How full the window was when the chat session was left, since measuring it takes the whole history."""

    model: str = ""
    updated_at: float = 0
    context_tokens: int = 0
    window: int = 0


class OpenChat:
    def __init__(self, app: App, session: ChatSession) -> None:
        """Raises `UsageError` if another process holds the chat session."""
        self.session = session
        self.runner: SessionRunner | None = None
        self.memory_agents: MemoryAgents | None = None
        self.has_earlier = False
        self.gauge = JsonFile(session.folder / "gauge.json", Gauge)
        self._app = app
        self._oldest: Entry | None = None
        self._asked = 0
        self._hold = ExitStack()
        self._hold.enter_context(session.held())
        self._closing = AsyncExitStack()
        self._opening = asyncio.Lock()

    def latest_page(self) -> list[Entry]:
        self._oldest, self._asked = None, 0
        return self.earlier_page()

    def earlier_page(self) -> list[Entry]:
        """The entries before those already given. A page never starts with a result, apart from its call."""
        while True:
            self._asked += _PAGE
            found = recent_entries(self.session.history_path, self._asked + 1)
            self.has_earlier = len(found) > self._asked
            page = [entry for entry in found if not self._oldest or entry.id < self._oldest.id]
            while self.has_earlier and page and page[0].kind not in ("task", "reply"):
                del page[0]
            if page or not self.has_earlier:
                self._oldest = page[0] if page else self._oldest
                return page

    async def open_runner(self) -> SessionRunner:
        async with self._opening:
            if self.runner is None:
                self._hold.close()  # The runner takes the lock over.
                self.runner = await self._closing.enter_async_context(self._app.open_session(self.session))
                memory_agents = self._app.memory_agents(self.runner)
                self.memory_agents = await self._closing.enter_async_context(memory_agents)
            return self.runner

    async def close(self) -> None:
        """A chat session in which nothing was ever said, named or changed is not kept."""
        self._hold.close()
        await self._closing.aclose()
        is_blank = not self.session.history_path.exists() and not self.session.meta.read().title
        if is_blank and not await unapplied(self._app, self.session):
            await asyncio.to_thread(self._app.sessions.delete, self.session)


async def with_changes(app: App, session: ChatSession, work: Callable[[ChangeSet], T]) -> T:
    """Runs `work` in a thread. It needs no runner, and is safe beside one."""

    def run() -> T:
        with closing(ChangeSet(app.project, session.workarea_dir, app.config)) as changes:
            return work(changes)

    return await asyncio.to_thread(run)


async def unapplied(app: App, session: ChatSession) -> tuple[str, ...]:
    return await with_changes(app, session, ChangeSet.changed_paths) if session.workarea_dir.exists() else ()
