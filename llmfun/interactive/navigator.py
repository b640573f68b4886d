"""Which chat session is on screen, and the ways to move to another."""

import asyncio
from typing import TYPE_CHECKING

from llmfun.changes.render import counted
from llmfun.chat import SessionId
from llmfun.errors import UsageError
from llmfun.interactive.agents import Agents
from llmfun.interactive.open_chat import OpenChat, unapplied
from llmfun.interactive.transcript import Transcript
from llmfun.sessions.store import ChatSession

if TYPE_CHECKING:
    from llmfun.interactive.controller import Controller


class Navigator:
    current: OpenChat

    def __init__(self, controller: "Controller") -> None:
        self.listing_changed = asyncio.Event()
        self.doomed: SessionId | None = None  # The one that a second /delete would delete.
        self._controller = controller
        self._app = controller.app
        self._left_behind: dict[SessionId, int] = {}  # How many unapplied files each has.

    def start(self, reference: str | None, *, new: bool) -> None:
        """A second llmfun in the same project gets a chat session of its own."""
        chosen = self._app.choose_session(reference, new=new)
        try:
            self.current = OpenChat(self._app, chosen)
        except UsageError:
            if reference is not None:
                raise
            self.current = OpenChat(self._app, self._app.choose_session(new=True))
            self._controller.say(f"Another llmfun is using chat session {chosen.id}, so this is a new one.")
        notes = self._controller.transcript.blocks
        self.show()
        self._controller.transcript.blocks += notes
        self._controller.spawn(self.count_unapplied)

    async def switch(self, session: ChatSession) -> None:
        if session.id == self.current.session.id:
            return
        self._save_gauge()
        previous, self.current = self.current, OpenChat(self._app, session)
        self._app.sessions.activate(session)
        self._controller.agents, self._controller.status.unapplied = Agents(), ()
        self.show()
        await self._leave(previous)
        await self.count_unapplied()

    async def new(self) -> None:
        await self.switch(self._app.choose_session(new=True))

    async def delete(self, session: ChatSession) -> None:
        if session.id == self.current.session.id:
            await self.new()
        if session.folder.exists():  # A blank one went when it was left.
            await self._app.delete_session(session)
        self._left_behind.pop(session.id, None)
        self.listing_changed.set()

    async def loss_on_delete(self, session: ChatSession) -> str:
        """A sentence, or nothing if there is no unapplied work."""
        count = len(await unapplied(self._app, session))
        return f"Its changes to {counted(count, 'file')} are not applied, and would be lost." if count else ""

    def show(self) -> None:
        """Fills the transcript from the end of the stored history."""
        stored = Transcript()
        stored.replay(self.current.latest_page())
        self._controller.transcript.blocks = stored.blocks
        self._read_gauge()
        self._controller.changed.set()
        self.listing_changed.set()

    def show_earlier(self) -> None:
        stored = Transcript()
        stored.replay(self.current.earlier_page())
        self._controller.transcript.blocks[:0] = stored.blocks

    async def count_unapplied(self) -> None:
        chat = self.current
        paths = await unapplied(self._app, chat.session)
        if chat is self.current:
            self._controller.status.unapplied = paths
            self._controller.changed.set()

    async def close(self) -> None:
        self._save_gauge()
        await self._leave(self.current)

    def parting_words(self) -> list[str]:
        """How to get the work that is not applied, in each chat session that was on screen."""
        if self._app.config.sandbox_config.in_place:
            return []
        active, words = self._app.sessions.active(), []
        for session_id, count in self._left_behind.items():
            which = "" if active and active.id == session_id else f" --session {session_id}"
            advice = f"Review with `llmfun diff{which}`, then `llmfun apply{which}`."
            words += [f"Not applied yet: {counted(count, 'changed file')}.\n{advice}"] if count else []
        return words

    def _read_gauge(self) -> None:
        gauge, status = self.current.gauge.read(), self._controller.status
        is_true = (gauge.model, gauge.updated_at) == (
            status.model,
            self.current.session.meta.read().updated_at,
        )
        status.context_tokens, status.window = (gauge.context_tokens, gauge.window) if is_true else (0, 0)

    def _save_gauge(self) -> None:
        status, chat = self._controller.status, self.current
        if status.window and chat.runner:
            try:
                chat.gauge.update(
                    model=status.model,
                    updated_at=chat.session.meta.read().updated_at,
                    context_tokens=status.context_tokens,
                    window=status.window,
                )
            except OSError as error:
                self._controller.transcript.note(f"The size of the context was not saved: {error}.", "yellow")

    async def _leave(self, chat: OpenChat) -> None:
        await chat.close()
        self._left_behind[chat.session.id] = len(await unapplied(self._app, chat.session))
        self.listing_changed.set()
