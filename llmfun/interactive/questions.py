"""Questions for the user: whether to allow a blocked host, and whether a pipeline may pass a human gate."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llmfun.environments.hosts import patterns_in
from llmfun.errors import UsageError
from llmfun.events import HostBlocked
from llmfun.interactive.view import View


@dataclass(frozen=True, eq=False)
class Question:
    text: str
    on_answer: Callable[[bool, str], object]  # Called with yes or no, and the user's reason.
    blocking: bool = False  # True if the turn waits for the answer. Only then is the reason used.


class Questions:
    def __init__(self, view: View) -> None:
        self.open: list[Question] = []  # Oldest first, so a new one never replaces the one being answered.
        self._view = view

    def answer(self, question: Question, yes: bool, reason: str = "") -> None:
        if question in self.open:
            self.open.remove(question)
            try:
                question.on_answer(yes, reason)
            except UsageError as error:
                self._view.transcript.note(f"error: {error}", "red")
            self._view.changed.set()

    async def ask(self, text: str) -> tuple[bool, str]:
        """Waits for the answer. Returns True for yes, and the user's reason."""
        answered: asyncio.Future[tuple[bool, str]] = asyncio.get_running_loop().create_future()

        def take(yes: bool, reason: str) -> None:
            if not answered.done():  # A stop cancels it.
                answered.set_result((yes, reason))

        question = Question(text, take, blocking=True)
        self.open.append(question)
        self._view.changed.set()
        try:
            return await answered
        finally:
            self.answer(question, False)

    def offer_to_allow(self, blocked: HostBlocked, allow: Callable[[Sequence[str]], None]) -> None:
        patterns = patterns_in(blocked.flag)
        text = f"Let commands reach {' and '.join(patterns)} until you quit?"
        if patterns and all(question.text != text for question in self.open):
            self.open.append(Question(text, lambda yes, _: allow(patterns) if yes else None))
