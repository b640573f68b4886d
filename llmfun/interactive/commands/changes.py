"""Slash commands to review the agent's changes, and to take or drop them."""

import shlex

from llmfun.app import App
from llmfun.errors import UsageError
from llmfun.interactive.controller import Controller
from llmfun.interactive.registry import command
from llmfun.interactive.view import Status

_MARKERS = "--markers"


def _changed(_: App, status: Status) -> list[str]:
    return [shlex.quote(path) for path in status.unapplied]


@command("Review the changes.", argument="[PATH...]", timing="at once", choices=_changed)
async def diff(chat: Controller, argument: str) -> None:
    await chat.reports.show_diff(_words(argument))


@command("Write the changes to the project.", argument="[PATH...]", choices=_changed)
async def apply(chat: Controller, argument: str) -> None:
    words = _words(argument)
    await chat.review.apply([word for word in words if word != _MARKERS], markers=_MARKERS in words)


@command("Drop changes; . names them all.", argument="PATH...", choices=_changed)
async def discard(chat: Controller, argument: str) -> None:
    await chat.review.discard(_words(argument))


@command("Take back the last turn and its edits.")
async def undo(chat: Controller, _: str) -> None:
    await chat.review.undo()


def _words(argument: str) -> list[str]:
    try:
        words = [word.removeprefix("./") for word in shlex.split(argument)]
    except ValueError as error:
        raise UsageError(f"Cannot read the paths: {str(error).lower()}. Quote them as in a shell.") from None
    if "" in words:
        raise UsageError("An empty path names nothing. Use . for everything.")
    return words
