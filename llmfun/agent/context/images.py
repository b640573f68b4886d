"""Keeps an image that the model refuses from failing every later request of the chat session."""

import re
from collections.abc import Sequence
from dataclasses import replace

from llmfun.chat import Entry, EntryId, TurnId
from llmfun.errors import ContextOverflow, ModelError

_ABOUT_IMAGES = re.compile(r"image|\bvision|multi.?modal|must be a string|answered 413", re.IGNORECASE)
_LEFT_OUT = "[The image was left out, because the model's server refused it.]"


class RefusedImages:
    """The history keeps them, since another model may take them."""

    def __init__(self) -> None:
        self._refused: set[EntryId] = set()

    def left_out_of(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        if not self._refused:
            return entries
        return [_without_images(entry) if entry.id in self._refused else entry for entry in entries]

    def learn(self, error: ModelError, entries: Sequence[Entry], turn: TurnId) -> bool:
        """Returns whether there is less to send now. A task is never tried without its own attachments."""
        sent = [entry for entry in entries if entry.message.images and entry.id not in self._refused]
        if not sent or not _ABOUT_IMAGES.search(str(error)):
            return False
        spare = {entry.id for entry in sent if (entry.kind, entry.turn) != ("task", turn)}
        if not spare and not isinstance(error, ContextOverflow):
            raise ModelError(f"{error} For a model that cannot see, set visionModel.") from error
        self._refused |= spare
        return bool(spare)


def _without_images(entry: Entry) -> Entry:
    content = f"{entry.message.content}\n{_LEFT_OUT}"
    return replace(entry, message=replace(entry.message, content=content, images=()))
