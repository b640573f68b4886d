"""Reads and writes chat sessions in the single-file format of upstream, llmfun's predecessor in D."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from llmfun.chat import Entry, EntryId, EntryKind, Image, Message, ToolCall, TurnId
from llmfun.errors import UnsafeFile, UsageError
from llmfun.safefs import read_regular
from llmfun.sessions.history import History
from llmfun.sessions.history_file import Added, HistoryFile
from llmfun.sessions.store import SESSION_ID, ChatSession, SessionStore
from llmfun.text import decode_document

MAX_FILE_BYTES = 256 << 20
_HEADER_KEY = "upstreamHeader"  # In meta.json: the header's keys that mean nothing to us.
_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,(.*)", re.S)


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class _Function(_Open):
    name: str
    arguments: str | dict[str, Any] = ""


class _Call(_Open):
    id: str = ""
    function: _Function


class _Part(_Open):
    text: str = ""
    image_url: dict[str, str] = {}


class _SaveData(_Open):
    turn_id: int = 0
    user: bool = False
    success: bool = True
    summary_turn_end: int | None = None


class _Message(_Open):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str = ""
    name: str = ""
    save_data: _SaveData = _SaveData.model_construct()


class _File(_Open):
    title: str = ""
    createdAt: float = 0
    updatedAt: float = 0
    next_turn_id: int = 0
    messages: list[_Message]


def import_file(store: SessionStore, path: Path, branch: str | None) -> ChatSession:
    """Imports an upstream chat file. Its name becomes the id, unless it is not a valid id or is taken."""
    file = _parse(path)
    entries = list(_entries([message for message in file.messages if message.role != "system"]))
    session = store.create(branch, path.stem if SESSION_ID.fullmatch(path.stem) else None)
    with session.held():
        HistoryFile(session.history_path).replace(Added(entry) for entry in entries)
        tasks = [entry.message.content for entry in entries if entry.kind == "task"]
        session.meta.update(
            title=file.title,
            titled=bool(file.title),
            preview=" ".join("".join(tasks[-1:]).split())[:120],
            created_at=file.createdAt,
            updated_at=file.updatedAt,
            last_turn=max([file.next_turn_id, *(entry.turn for entry in entries)]),
            messages=len(entries),
            **{_HEADER_KEY: file.model_extra},
        )
    return session


def export_json(session: ChatSession) -> str:
    meta, history = session.meta.read(), History(session.history_path, read_only=True)
    answers = {e.message.call_id: e.answer for e in history.entries if e.answer}
    document = {
        **(meta.model_extra or {}).get(_HEADER_KEY, {}),
        "title": meta.title,
        "createdAt": int(meta.created_at),
        "updatedAt": int(meta.updated_at),
        "next_turn_id": max(meta.last_turn, history.turn),
        "messages": [_exported(entry, answers) for entry in history.entries],
    }
    return json.dumps(document, indent=1)


def _parse(path: Path) -> _File:
    try:
        return _File.model_validate(json.loads(decode_document(read_regular(path.resolve(), MAX_FILE_BYTES))))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc'])) or 'the file'}: {fault['msg']}"
    except (ValueError, RecursionError, OSError, UnsafeFile) as error:
        cause = str(error)
    raise UsageError(f"Cannot import {path} ({cause}). Name a chat session's <id>.json file.")


def _entries(messages: Sequence[_Message]) -> Iterator[Entry]:
    marks_tasks = any(message.save_data.user for message in messages)
    kinds = [_kind(message, marks_tasks) for message in messages]
    answer = None
    for number, (message, kind, turn) in enumerate(
        zip(messages, kinds, _turns(messages, kinds), strict=True), 1
    ):
        notes: dict[str, Any] = {"answer": answer} if answer and kind == "result" else {}
        saved = message.save_data.model_dump(exclude_unset=True, exclude={"turn_id", "user", "success"})
        answer = saved.pop("taskDoneAnswer", None)
        if saved or message.model_extra:
            notes["upstream"] = {**(message.model_extra or {}), "save_data": saved}
        yield Entry(EntryId(number), TurnId(turn), kind, _converted(message, kind), notes=notes)


def _kind(message: _Message, marks_tasks: bool) -> EntryKind:
    if message.role == "user":
        return "task" if message.save_data.user or not marks_tasks else "nudge"
    if message.role == "tool":
        return "result"
    return "reply" if message.save_data.summary_turn_end is None else "summary"


def _turns(messages: Sequence[_Message], kinds: Sequence[EntryKind]) -> Iterator[int]:
    """Yields each message's turn id. A missing id repeats the last; with no ids, each task starts a turn."""
    stamps = [max(message.save_data.turn_id, 0) for message in messages]
    first = next(filter(None, stamps), 0)
    turn = first
    for stamp, kind in zip(stamps, kinds, strict=True):
        turn = max(turn, stamp) if first else turn + (kind == "task")
        yield max(turn, 1)


def _converted(message: _Message, kind: EntryKind) -> Message:
    parts = message.content if isinstance(message.content, list) else [_Part(text=message.content or "")]
    urls = (_DATA_URL.fullmatch(part.image_url.get("url", "")) for part in parts)
    return Message(
        role="tool" if kind == "result" else "assistant" if kind == "reply" else "user",
        content="\n".join(part.text for part in parts if part.text),
        reasoning=message.reasoning_content or "",
        calls=tuple(
            ToolCall(call.id, call.function.name, _text(call.function)) for call in message.tool_calls or ()
        ),
        images=tuple(Image(url[1], url[2]) for url in urls if url),
        call_id=message.tool_call_id,
        tool=message.name,
        ok=message.save_data.success,
    )


def _text(function: _Function) -> str:
    return function.arguments if isinstance(function.arguments, str) else json.dumps(function.arguments)


def _exported(entry: Entry, answers: dict[str, str]) -> dict[str, Any]:
    message, kept = entry.message, entry.notes.get("upstream", {})
    saved = {**kept.get("save_data", {}), "turn_id": entry.turn}
    body = {**kept, "role": "assistant" if entry.kind == "summary" else message.role, "save_data": saved}
    if entry.kind == "result":
        saved["success"] = message.ok
        return {**body, "content": message.content, "tool_call_id": message.call_id, "name": message.tool}
    if entry.kind == "task":
        saved["user"] = True
    if message.calls:
        if message.calls[-1].id in answers:
            saved["taskDoneAnswer"] = answers[message.calls[-1].id]
        body["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
    return {**body, "content": _content(message), "reasoning_content": message.reasoning}


def _content(message: Message) -> object:
    if not message.images:
        return message.content or None
    urls = (image.data_url for image in message.images)
    images = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
    return [{"type": "text", "text": message.content}, *images]
