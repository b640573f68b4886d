"""Holds the open chat session, and switches, renames and deletes chat sessions."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llmfun.agent.session import SessionRunner
from llmfun.aio import in_thread_to_the_end
from llmfun.app import App
from llmfun.changes.changeset import ChangeSet
from llmfun.chat import Entry, SessionId
from llmfun.errors import UsageError
from llmfun.interactive.blocks import Block
from llmfun.interactive.session_list import Listed
from llmfun.interactive.transcript import Transcript
from llmfun.interactive.view import View
from llmfun.memory_agents.agents import MemoryAgents
from llmfun.models.base import Model
from llmfun.sessions.history import recent_entries
from llmfun.sessions.jsonfile import Fields, JsonFile
from llmfun.sessions.store import ChatSession
from llmfun.text import counted

T = TypeVar("T")
_PAGE = 50


@dataclass
class Overrides:
    """The choices made with /model and /set. They stay in force when the user switches chat session."""

    model: Model
    parameters: dict[str, Any] = field(default_factory=dict)


class Gauge(Fields):
    """How full the window was when the chat session was left. Saved, as measuring reads the whole history."""

    model: str = ""
    updated_at: float = 0
    context_tokens: int = 0
    window: int = 0


class OpenChat:
    """A chat session on screen. Showing it reads only its end; the first turn loads the whole history."""

    def __init__(self, app: App, session: ChatSession) -> None:
        """Locks the chat session. Raises `UsageError` if another process has it locked."""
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
        """Returns the next page of older entries. A call and its result stay on one page."""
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

    async def with_changes(self, work: Callable[[ChangeSet], T]) -> T:
        """Calls `work` with the change set, in a thread. It is safe whether or not a runner is open."""
        return await _with_changes(self._app, self.session, work)

    async def open_runner(self) -> SessionRunner:
        async with self._opening:
            if self.runner is None:
                self._hold.close()  # The runner takes the lock over.
                self.runner = await self._closing.enter_async_context(self._app.open_session(self.session))
                memory_agents = self._app.memory_agents(self.runner)
                self.memory_agents = await self._closing.enter_async_context(memory_agents)
            return self.runner

    async def close_runner(self) -> None:
        """Stops the sandboxes, and keeps the chat session locked. The next turn opens a new runner."""
        async with self._opening:
            if self.runner:
                await self._closing.aclose()
                self.runner = self.memory_agents = None
                self._hold.enter_context(self.session.held())

    async def close(self) -> None:
        """Unlocks the chat session, and deletes it if it has no history, title or unapplied changes."""
        self._hold.close()
        await self._closing.aclose()
        is_blank = not self.session.history_path.exists() and not self.session.meta.read().title
        if is_blank and not await _unapplied(self._app, self.session):
            await asyncio.to_thread(self._app.sessions.delete, self.session)


async def _with_changes(app: App, session: ChatSession, work: Callable[[ChangeSet], T]) -> T:
    def run() -> T:
        with closing(ChangeSet(app.project, session.workarea_dir, app.config)) as changes:
            return work(changes)

    return await asyncio.to_thread(run)


async def _unapplied(app: App, session: ChatSession) -> tuple[str, ...]:
    return await _with_changes(app, session, ChangeSet.changed_paths) if session.workarea_dir.exists() else ()


class Navigator:
    current: OpenChat

    def __init__(self, app: App, view: View, overrides: Overrides) -> None:
        self.listing_changed = asyncio.Event()
        self.pending_delete: SessionId | None = None  # The one that a second /delete would delete.
        self._app, self._view, self._overrides = app, view, overrides
        self._left_behind: dict[SessionId, int] = {}  # How many unapplied files each has.
        # Makes "at once" commands wait for a switch in progress, and a switch wait for a rename.
        self._switching = asyncio.Lock()

    async def start(self, reference: str | None, *, new: bool) -> None:
        """Opens the first chat session. A second llmfun in the same project gets one of its own."""
        chosen = await self._choose(reference, new=new)
        try:
            self.current = OpenChat(self._app, chosen)
        except UsageError:
            if reference is not None:
                raise
            self.current = OpenChat(self._app, await self._choose(new=True))
            text = f"Another llmfun is using chat session {chosen.id}, so this is a new one."
            self._view.transcript.note(text)
        self.show(then=self._view.transcript.blocks)

    async def runner(self) -> SessionRunner:
        """Returns the open chat session's runner, set to the chosen model, environment and parameters."""
        async with self._switching:
            chat = self.current
        runner, overrides = await chat.open_runner(), self._overrides
        runner.use(overrides.model, self._view.status.environment.tag, overrides.parameters)
        return runner

    async def listing(self) -> list[Listed]:
        store = self._app.sessions
        return await asyncio.to_thread(lambda: [Listed.of(*each) for each in store.listing()])

    async def switch(self, session: ChatSession | None = None) -> None:
        """Opens `session`, or a new chat session if it is None."""
        if session and session.id == self.current.session.id:
            return
        async with self._switching:
            await self._save_gauge()
            opened = OpenChat(self._app, session or await self._choose(new=True))
            await asyncio.to_thread(self._app.sessions.activate, opened.session)
            previous, self.current = self.current, opened
        self._view.agents, self._view.status.unapplied = {}, ()
        self.show()
        await self._leave(previous)
        await self.count_unapplied()

    async def rename(self, title: str, session: ChatSession | None = None) -> None:
        """Renames a chat session, by default the open one."""
        async with self._switching:
            await in_thread_to_the_end((session or self.current.session).rename, title)
        self.listing_changed.set()

    async def delete(self, session: ChatSession) -> None:
        if session.id == self.current.session.id:
            await self.switch()
        if session.folder.exists():  # `switch` has already deleted a blank one.
            await self._app.delete_session(session)
        self._left_behind.pop(session.id, None)
        self.listing_changed.set()

    async def loss_on_delete(self, session: ChatSession) -> str:
        """Returns a warning about the unapplied work, or an empty string if there is none."""
        if not session.workarea_dir.exists():
            return ""
        count = len(await _with_changes(self._app, session, ChangeSet.undelivered_paths))
        return f"Its changes to {counted(count, 'file')} are not applied, and would be lost." if count else ""

    def show(self, then: Sequence[Block] = ()) -> None:
        """Fills the transcript with the end of the stored history, followed by `then`."""
        self._view.transcript.blocks = [*Transcript().replay(self.current.latest_page()), *then]
        self._read_gauge()
        self._view.changed.set()
        self.listing_changed.set()

    def show_earlier(self) -> None:
        self._view.transcript.blocks[:0] = Transcript().replay(self.current.earlier_page())

    async def count_unapplied(self) -> None:
        chat = self.current
        paths = await _unapplied(self._app, chat.session)
        if chat is self.current:
            self._view.status.unapplied = paths
            self._view.changed.set()

    async def close(self) -> None:
        await self._save_gauge()
        await self._leave(self.current)

    def parting_words(self) -> list[str]:
        """Returns exit messages on how to review and apply the changes left in each visited chat session."""
        if self._app.config.sandbox_config.in_place:
            return []
        active, words = self._app.sessions.active(), []
        for session_id, count in self._left_behind.items():
            which = "" if active and active.id == session_id else f" --session {session_id}"
            advice = f"Review with `llmfun diff{which}`, then `llmfun apply{which}`."
            words += [f"Not applied yet: {counted(count, 'changed file')}.\n{advice}"] if count else []
        return words

    async def _choose(self, reference: str | None = None, *, new: bool) -> ChatSession:
        return await asyncio.to_thread(self._app.choose_session, reference, new=new)

    def _read_gauge(self) -> None:
        gauge, status = self.current.gauge.read(), self._view.status
        updated_at = self.current.session.meta.read().updated_at
        is_fresh = (gauge.model, gauge.updated_at) == (status.model, updated_at)
        status.context_tokens, status.window = (gauge.context_tokens, gauge.window) if is_fresh else (0, 0)

    async def _save_gauge(self) -> None:
        status, chat = self._view.status, self.current
        if status.window and chat.runner:
            try:
                await asyncio.to_thread(
                    chat.gauge.update,
                    model=status.model,
                    updated_at=chat.session.meta.read().updated_at,
                    context_tokens=status.context_tokens,
                    window=status.window,
                )
            except OSError as error:
                self._view.transcript.note(f"The size of the context was not saved: {error}.", "yellow")

    async def _leave(self, chat: OpenChat) -> None:
        await chat.close()
        self._left_behind[chat.session.id] = len(await _unapplied(self._app, chat.session))
        self.listing_changed.set()
