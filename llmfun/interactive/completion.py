"""Completion of slash commands, their arguments, and `@paths`."""

import asyncio
import heapq
import re
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Never

from llmfun.app import App
from llmfun.errors import LlmfunError
from llmfun.interactive.registry import SlashCommand
from llmfun.interactive.view import View
from llmfun.project.listing import list_files
from llmfun.project.paths import folders_of
from llmfun.text import printable

_COMMAND = re.compile(r"/([\w-]*)")
_ARGUMENT = re.compile(r"/([\w-]+) +(.*)")
_MENTION = re.compile(r"(?:^|\s)@(\S*)$")
_MOST_PATHS = 50
_FRESH_SECONDS = 10


class Suggestion(NamedTuple):
    """A completion: `text` replaces `typed`, which ends at the cursor."""

    typed: str
    text: str
    hint: str = ""


class Completer:
    def __init__(self, app: App, view: View, commands: Mapping[str, SlashCommand[Never]]) -> None:
        self._app, self._view, self._by_name = app, view, commands
        self._listing: asyncio.Future[list[str]] | None = None
        self._listed_at = 0.0

    async def suggest(self, before_cursor: str) -> list[Suggestion]:
        if found := _MENTION.search(before_cursor[-1000:]):
            paths = [*await self._project_paths(), *self._view.status.unapplied]
            best = await asyncio.to_thread(_best_paths, found[1], paths)
            return [
                Suggestion(f"@{found[1]}", f"@{path}{'' if path.endswith('/') else ' '}") for path in best
            ]
        if found := _COMMAND.fullmatch(before_cursor):
            return self._commands(found[1])
        if found := _ARGUMENT.fullmatch(before_cursor):
            return self._arguments(found[1], found[2])
        return []

    def _commands(self, start: str) -> list[Suggestion]:
        names = [name for name, it in self._by_name.items() if it.name == name and name.startswith(start)]
        named = {name: self._by_name[name] for name in [start, *names] if name in self._by_name}
        return [
            Suggestion(f"/{start}", f"/{name}{' ' * bool(it.argument)}", it.description)
            for name, it in named.items()
        ]

    def _arguments(self, name: str, start: str) -> list[Suggestion]:
        command = self._by_name.get(name)
        choices = command.choices(self._app, self._view.status) if command and command.choices else ()
        wanted = start.casefold()
        return [
            Suggestion(start, it) for it in choices if it.casefold().startswith(wanted) and _is_typable(it)
        ]

    async def _project_paths(self) -> list[str]:
        if self._listing is None or (
            self._listing.done() and time.monotonic() > self._listed_at + _FRESH_SECONDS
        ):
            self._listing, self._listed_at = asyncio.ensure_future(self._list()), time.monotonic()
        return await asyncio.shield(self._listing)

    async def _list(self) -> list[str]:
        """Lists what the agent would see: no ignored file, and none that looks like a secret."""
        try:
            files = (await asyncio.to_thread(list_files, self._app.project.root, self._app.config)).files
        except (LlmfunError, OSError) as error:
            self._view.transcript.note(f"Paths cannot be completed: {error}", "yellow")
            return []
        return [*files, *(f"{folder}/" for folder in folders_of(files) if folder)]


def _best_paths(typed: str, paths: Iterable[str]) -> list[str]:
    """Ranks the paths that contain `typed`: first those that start with it, then those whose name does."""
    wanted = typed.casefold()

    def rank(path: str) -> tuple[bool, bool, int, str]:
        folded = path.casefold().rstrip("/")
        name = folded.rpartition("/")[2]
        return not folded.startswith(wanted), not name.startswith(wanted), folded.count("/"), path

    found = {path for path in paths if wanted in path.casefold() and _is_typable(path)}
    return heapq.nsmallest(_MOST_PATHS, found - {typed} if typed.endswith("/") else found, key=rank)


def _is_typable(text: str) -> bool:
    return printable(text) == text and "\n" not in text and "\t" not in text
