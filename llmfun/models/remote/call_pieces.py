"""Puts a tool call together from its streamed pieces, which some servers send more than once."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

_PLACEHOLDERS = ("", "{}", "null")


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def add(self, arguments: object) -> None:
        """Adds a piece of the arguments, which is text or a whole object."""
        if arguments is not None:
            self.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    @property
    def text(self) -> str:
        """The arguments, once. Text that is not a repeat of one JSON object stays as it was sent."""
        joined = "".join(self.arguments)
        versions = _objects(joined)
        if len(versions) == 1:
            return joined
        if versions:
            text, fullest = max(reversed(versions), key=lambda version: len(version[1]))
            return text if all(_is_part(value, fullest) for _, value in versions) else joined
        pieces = list(dropwhile(lambda piece: piece.strip() in _PLACEHOLDERS, filter(None, self.arguments)))
        if not pieces or len(_objects("".join(pieces))) == 1:
            return "".join(pieces)
        return pieces[-1] if _leads_up_to(pieces[:-1], pieces[-1]) else joined

    @property
    def is_whole(self) -> bool:
        last = next(filter(None, map(str.strip, reversed(self.arguments))), "")
        return bool(self.name) and last.endswith("}") and len(_objects(self.text)) == 1

    def is_resent_by(self, arguments: object, call_id: object) -> bool:
        """Returns True if a piece repeats or fills in this whole call, and so starts no other."""
        again = DraftCall(arguments=[self.text])
        again.add(arguments)
        is_restart = bool(call_id) and call_id == self.id and self.text.startswith(again.arguments[-1])
        return is_restart or self.text.strip() == "{}" or len(_objects(again.text)) == 1


def _objects(text: str) -> list[tuple[str, dict[str, Any]]]:
    """Returns each JSON object of a row of them, with its text. Returns none if there is anything else."""
    found, at, decoder = [], 0, json.JSONDecoder(strict=False)
    while at < len(text):
        if text[at].isspace():
            at += 1
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            return []
        if not isinstance(value, dict):
            return []
        found.append((text[at:end], value))
        at = end
    return found


def _is_part(part: dict[str, Any], whole: dict[str, Any]) -> bool:
    return all(key in whole and whole[key] == value for key, value in part.items())


def _leads_up_to(earlier: Sequence[str], last: str) -> bool:
    """Returns True if the last piece begins with all the earlier ones together, or with each of them."""
    return last.startswith("".join(earlier)) or all(map(last.startswith, earlier))
