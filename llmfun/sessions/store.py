"""A project's chat sessions: one folder each, and a note of which one is active."""

import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pydantic import Field

from llmfun.errors import UsageError
from llmfun.safefs import try_lock
from llmfun.sessions.jsonfile import Fields, JsonFile

if TYPE_CHECKING:  # `diff` and `apply` have no other use for the conversation's classes.
    from llmfun.chat import SessionId

SESSION_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{4}")


class Meta(Fields):
    title: str = ""
    titled: bool = False  # Whether the user set the title, or the summary model was asked for one.
    preview: str = ""
    created_at: float = 0
    updated_at: float = 0
    branch: str | None = None
    last_turn: int = 0
    messages: int = 0


class ActiveSession(Fields):
    active_chat_session_id: str | None = None
    # The last active one on each branch. "" stands for no branch.
    by_branch: dict[str, str] = Field(default_factory=dict)


class ChatSession:
    def __init__(self, chat_dir: Path, session_id: str) -> None:
        if not SESSION_ID.fullmatch(session_id):
            raise UsageError(
                f"{session_id!r} is not a chat session id, which looks like 20260301-120000-0a1f."
            )
        self.id = cast("SessionId", session_id)
        self.folder = chat_dir / session_id
        self.history_path = self.folder / "history.jsonl"
        self.workarea_dir = self.folder / "workarea"
        self._transcripts = self.folder / "subagents"
        self.meta = JsonFile(self.folder / "meta.json", Meta)

    def rename(self, title: str) -> None:
        if not title.strip():
            raise UsageError("A title cannot be blank.")
        self.meta.update(title=" ".join(title.split()), titled=True)

    def new_transcript(self, kind: str) -> Path:
        """Creates the next numbered transcript file, which reserves an agent's name in the chat session."""
        self._transcripts.mkdir(mode=0o700, exist_ok=True)
        paths = (self._transcripts / f"{kind}-{number}.jsonl" for number in count(1))
        path = next(path for path in paths if not path.exists())
        path.touch(mode=0o600)
        return path

    def transcripts(self) -> dict[str, Path]:
        """Returns the history files of the attempts and subagents, by name."""
        paths = sorted(self._transcripts.glob("*.jsonl"), key=lambda path: (len(path.name), path.name))
        return {path.stem: path for path in paths}

    def transcript_of(self, agent: str) -> Path:
        if agent not in (known := self.transcripts()):
            advice = f"Name one of: {', '.join(known)}." if known else "It has had no attempt or subagent."
            raise UsageError(f"Chat session {self.id} has no agent {agent!r}. {advice}")
        return known[agent]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps every other process from running or deleting this chat session."""
        with ExitStack() as stack:
            if not try_lock(stack, self.folder / "run.lock"):
                raise UsageError(
                    f"Chat session {self.id} is in use by another llmfun process. "
                    "Wait for it to end, or start another chat session with --new."
                )
            yield


class SessionStore:
    def __init__(self, store_dir: Path, branch: Callable[[], str | None] = lambda: None) -> None:
        """`branch` returns the git branch that is checked out."""
        self._branch = branch
        self._chat_dir = store_dir / "chat"
        self._state = JsonFile(store_dir / "state.json", ActiveSession)

    def create(self, branch: str | None = None, session_id: str | None = None) -> ChatSession:
        """Creates a chat session, with `session_id` if that is free and a new id otherwise."""
        self._chat_dir.mkdir(mode=0o700, exist_ok=True)
        while True:
            session = ChatSession(self._chat_dir, session_id or _new_id())
            try:
                session.folder.mkdir(mode=0o700)
            except FileExistsError:
                session_id = None
                continue
            session.meta.write(Meta(created_at=time.time(), updated_at=time.time(), branch=branch))
            return session

    def listing(self) -> list[tuple[ChatSession, Meta]]:
        """Lists the chat sessions, the latest first. A reference by number counts from 1 in this order."""
        folders = self._chat_dir.iterdir() if self._chat_dir.is_dir() else ()
        sessions = [session for folder in folders if (session := self.get(folder.name))]
        rows = [(session, session.meta.read()) for session in sessions]
        return sorted(rows, key=lambda row: (row[1].updated_at, row[0].id), reverse=True)

    def get(self, session_id: str) -> ChatSession | None:
        exists = SESSION_ID.fullmatch(session_id) and (self._chat_dir / session_id).is_dir()
        return ChatSession(self._chat_dir, session_id) if exists else None

    def active(self) -> ChatSession | None:
        """Returns the chat session that was last active on this branch, else the last active one."""
        state = self._state.read()
        here = self.get(state.by_branch.get(self._branch() or "", ""))
        return here or self.get(state.active_chat_session_id or "")

    def activate(self, session: ChatSession) -> None:
        def activated(old: ActiveSession) -> ActiveSession:
            by_branch = {branch: each for branch, each in old.by_branch.items() if self.get(each)}
            # Version 0.1 stored only the active chat session.
            if not old.by_branch and (last := self.get(old.active_chat_session_id or "")):
                by_branch[last.meta.read().branch or ""] = last.id
            by_branch[self._branch() or ""] = session.id
            return old.model_copy(update={"active_chat_session_id": session.id, "by_branch": by_branch})

        self._state.change(activated)

    def find(self, reference: str | None) -> ChatSession:
        """Returns the chat session with this number, id or title. With no reference, the active one."""
        if reference is not None:
            return self.get(reference) or self._search(reference)
        if active := self.active():
            return active
        raise UsageError('This project has no active chat session. Start one: llmfun -p "TASK"')

    def delete(self, session: ChatSession) -> None:
        with session.held():
            shutil.rmtree(session.folder)

    def _search(self, reference: str) -> ChatSession:
        rows = self.listing()
        if reference.isdecimal() and 1 <= int(reference) <= len(rows):
            return rows[int(reference) - 1][0]
        found = [session for session, meta in rows if meta.title.casefold() == reference.strip().casefold()]
        if len(found) > 1:
            ids = ", ".join(session.id for session in found)
            raise UsageError(f"Several chat sessions are titled {reference!r}. Name one by id: {ids}")
        if not found:
            raise UsageError(f"No chat session matches {reference!r}. See: llmfun sessions list")
        return found[0]


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
