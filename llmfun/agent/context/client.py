"""Sends an agent's conversation to its model, and goes on without any image that the model refuses."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from llmfun.agent.context.pairing import sendable
from llmfun.agent.context.summarizer import Summarizer
from llmfun.chat import Entry, EntryId, ToolSchema
from llmfun.errors import ContextOverflow, ModelError, UsageError
from llmfun.events import AttemptDiscarded, Emit, Event, Notice, TextDelta
from llmfun.models.base import Model, Reply, Request
from llmfun.models.memo import Memo
from llmfun.sessions.history import History

_ABOUT_IMAGES = re.compile(r"image|\bvision|multi.?modal|must be a string|answered 413", re.IGNORECASE)
_LEFT_OUT = "[The image was left out, because the model's server refused it.]"


class ModelClient:
    def __init__(
        self,
        open_model: Callable[[], Model],
        summarizer_for: Callable[[Model], Summarizer],
        history: History,
        emit: Emit,
    ) -> None:
        self.parameters: dict[str, Any] = {}  # Merged into each request.
        self._open_model, self._summarizer_for = open_model, summarizer_for
        self._history, self._emit = history, emit
        self._refused: set[EntryId] = set()  # Their images stay in the history, for other models.
        self._memo = Memo()

    @cached_property
    def model(self) -> Model:
        """The agent's model. It is opened on first use, since `undo` and `!command` need none."""
        return self._open_model()

    @property
    def summarizer(self) -> Summarizer:
        return self._summarizer_for(self.model)

    def switch(self, model: Model) -> None:
        self.model, self._refused = model, set()

    async def complete(self, system: str, tools: Sequence[ToolSchema], *, small: bool, room: int) -> Reply:
        """`room` is how many tokens of the window the request leaves free."""
        await self._vet_attachments()
        while True:
            entries = self._history.context
            if self._refused:
                entries = [_without_images(each) if each.id in self._refused else each for each in entries]
            messages = sendable(entries, self._memo)
            try:
                return await self._send(
                    Request(system, messages, tools, None, small, self.parameters, room=room, memo=self._memo)
                )
            except ModelError as error:
                if not self._drop_images(error):
                    raise
                self._history.add_discarded(str(error))
                self._emit(Notice(f"Going on without the images. {error}", "warning"))

    async def _vet_attachments(self) -> None:
        """Refuses the user's own image of a type that the model cannot read. Any other gets a note."""
        task = self._history.task
        images = task.message.images if task and task.turn == self._history.turn else ()
        if images and (kind := (await self.model.info()).unreadable(images)):
            raise UsageError(f"{self.model.name} reads no image of type {kind}. Attach it as PNG or JPEG.")

    async def _send(self, request: Request) -> Reply:
        streamed: list[str] = []

        def watch(event: Event) -> None:
            if isinstance(event, TextDelta):
                streamed.append(event.text)
            elif isinstance(event, AttemptDiscarded):
                self._history.add_discarded(event.reason, "".join(streamed))
                streamed.clear()
            self._emit(event)

        return await self.model.complete(request, watch)

    def _drop_images(self, error: ModelError) -> bool:
        """Drops images that the model refused, except the current task's. Returns True if it dropped any."""
        sent = [
            each for each in self._history.context if each.message.images and each.id not in self._refused
        ]
        if not sent or not _ABOUT_IMAGES.search(str(error)):
            return False
        spare = {entry.id for entry in sent if (entry.kind, entry.turn) != ("task", self._history.turn)}
        if not spare and not isinstance(error, ContextOverflow):
            raise ModelError(f"{error} For a model that cannot see, set visionModel.") from error
        self._refused |= spare
        return bool(spare)


def _without_images(entry: Entry) -> Entry:
    content = f"{entry.message.content}\n{_LEFT_OUT}"
    return replace(entry, message=replace(entry.message, content=content, images=()))
