"""Gives an agent a folder's own AGENTS.md when it first touches that folder.

A guide arrives as a message, which leaves the system prompt as it is. If a compaction evicts the message,
the guide joins the system prompt, which is rebuilt then anyway.
"""

import asyncio
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence

from llmfun.agent.context.instructions import cut
from llmfun.agent.context.tokens import estimate_text
from llmfun.chat import Message
from llmfun.config.prompts import Prompts
from llmfun.environments.environment import in_workarea
from llmfun.project.guides import Guide, Guides
from llmfun.project.paths import folders_of, listed, parents, shown
from llmfun.sessions.history import History
from llmfun.tools.registry import Parameters
from llmfun.workarea.base import Workarea

_KEY = "guides"  # In the history's state, the folders told of. In an entry's notes, its guides' digests.
_WORD = re.compile(r"\"[^\"\n]*\"|'[^'\n]*'|[^\s\"'<>|;&()=:,]+")
_COMMAND_CHARACTERS = 4000
_MAX_NAMED = 20
_DIGESTED_CHARACTERS = 30_000  # No model is given more of a guide.


class NestedGuides:
    """What one agent has touched, and which guides it has."""

    def __init__(
        self, history: History, workarea: Workarea, prompts: Prompts, guides: Callable[[], Guides]
    ) -> None:
        self._history, self._workarea, self._prompts = history, workarea, prompts
        self._guides = guides
        self._named: set[str] = set()  # By calls, since the last message.
        self._changed: set[str] = set()
        self._in_system_prompt: set[str] = set()
        self._folders: tuple[int, set[str]] = (-1, set())  # With the version of base.
        self._by_folder: dict[str, Guide | None] = {}  # Those that were read, which happens once in a run.

    def note_call(self, parameters: Parameters | None, written: Iterable[str]) -> None:
        """Notes the paths that a call wrote or names: its `path`, or its `command`'s words."""
        self._named.update(map(in_workarea, written))
        if isinstance(path := getattr(parameters, "path", None), str):
            self._named.add(in_workarea(path))
        command = getattr(parameters, "command", "")
        line = " ".join(map(str, command)) if isinstance(command, list | tuple) else str(command)
        words = (word.strip("\"'") for word in _WORD.findall(line[:_COMMAND_CHARACTERS]))
        self._named.update(in_workarea(each) for word in words for each in (word, *word.split()))

    async def pin(self) -> None:
        """Reads the guides before an agent that works in place can write its own."""
        if self._workarea.is_mounted:
            await asyncio.to_thread(lambda: self._guides().pin(self._project_folders()))

    async def tell(self, tokens: int, *, edits_only: bool = False) -> str:
        """Adds a message with the guides that the agent newly needs, if any, and returns its text."""
        edited, base_version = await self._workarea.changes.look(
            lambda state: (state.changed - self._changed, state.base_version)
        )
        self._changed |= edited
        touched = edited if edits_only else edited | self._named
        self._named = self._named if edits_only else set()
        if not (touched and (found := await self._needed_for(touched, base_version))):
            return ""
        texts = self._fitting(found, tokens)
        told, rest = found[: len(texts)], [guide.path for guide in found[len(texts) :]]
        if rest and self._guides().are_in_workarea:
            texts.append(self._prompts.render("INSTRUCTIONS_MORE.md", paths=listed(rest, _MAX_NAMED)))
        text = "\n\n".join(texts)
        folders = [*self._history.state.get(_KEY, ()), *(guide.folder for guide in told)]
        self._history.note(_KEY, list(dict.fromkeys(folders)))
        self._history.add("nudge", Message("user", text), {_KEY: list(map(_digest, told))})
        return text

    def told(self) -> list[Guide]:
        """Returns the guides that the agent was ever given, the newest first. It blocks."""
        return self._guides().nested(reversed(self._history.state.get(_KEY, ())))

    def for_system_prompt(self, tokens: int) -> str:
        """Returns the guides that have left the conversation: the newest that fit. It blocks.

        One that does not fit comes again when its folder is next touched.
        """
        self._in_system_prompt = set()
        evicted = self._missing(self.told())
        texts = self._fitting(evicted, tokens)
        self._in_system_prompt = set(map(_digest, evicted[: len(texts)]))
        return "\n\n".join(reversed(texts))

    async def _needed_for(self, paths: set[str], base_version: int) -> list[Guide]:
        """Most steps stay in folders that are known by now, and those need no thread."""
        version, known = self._folders
        if version != base_version:
            known = await asyncio.to_thread(self._project_folders)
        touched = {folder for path in paths for folder in (path, *parents(path))} & known
        folders = sorted(touched, key=lambda folder: folder.split("/"))
        if unread := [folder for folder in folders if folder not in self._by_folder]:
            read = await asyncio.to_thread(lambda: self._guides().nested(unread))
            self._by_folder |= dict.fromkeys(unread) | {guide.folder: guide for guide in read}
        found = [guide for folder in folders if (guide := self._by_folder[folder])]
        return self._missing(found) if found else []

    def _project_folders(self) -> set[str]:
        """Returns the folders that hold the user's files, which leaves out ignored ones like node_modules."""
        with self._workarea.changes.state() as state:
            if self._folders[0] != state.base_version:
                self._folders = state.base_version, folders_of(state.base)
        return self._folders[1]

    def _missing(self, found: Iterable[Guide]) -> list[Guide]:
        held = self._in_system_prompt.union(*(entry.notes.get(_KEY, ()) for entry in self._history.context))
        return [guide for guide in found if _digest(guide) not in held]

    def _fitting(self, found: Sequence[Guide], tokens: int) -> list[str]:
        """Renders guides until the tokens are spent. The first is cut if it has to be."""
        texts: list[str] = []
        for guide in found:
            path, folder = shown(guide.path), shown(guide.folder)
            readable = path if self._guides().are_in_workarea else ""
            text = guide.text if texts else cut(guide.text, tokens, readable)
            text = self._prompts.render("INSTRUCTIONS_NESTED.md", path=path, folder=folder, text=text)
            if (tokens := tokens - estimate_text(text)) < 0 and texts:
                break
            texts.append(text)
        return texts


def _digest(guide: Guide) -> str:
    text = guide.text[:_DIGESTED_CHARACTERS]
    return hashlib.sha256(f"{guide.path}\0{text}".encode(errors="replace")).hexdigest()[:16]
