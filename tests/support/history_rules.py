"""The rules by which real chat-completions servers reject a request, gathered in one place."""

import json
import re
from collections.abc import Iterator
from typing import Any

Body = dict[str, Any]


def find_fault(body: Body, *, strict: bool = False) -> str | None:
    messages = body.get("messages")
    if not messages:
        return "messages must not be empty"
    checks = [_tools(body), _roles(messages), _contents(messages), _pairs(messages)]
    return next((fault for check in checks + [_mistral(messages)] * strict for fault in check), None)


def _tools(body: Body) -> Iterator[str]:
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if body.get("tools") == [] or (not names and {"tool_choice", "parallel_tool_calls"} & body.keys()):
        yield "tools must not be empty"
    if len(set(names)) < len(names):
        yield "tool names must be unique"
    yield from (f"invalid tool name {name!r}" for name in names if not _is_name(name))


def _roles(messages: list[Body]) -> Iterator[str]:
    roles = [message["role"] for message in messages]
    spoken = roles[1:] if roles[0] == "system" else roles
    if "system" in spoken:
        yield "the system message must be at the beginning"
    if spoken[:1] != ["user"]:
        yield "the first message must be the user's"
    if roles[-1] == "assistant":
        yield "the last message must not be the assistant's"
    for index in range(1, len(roles)):
        if roles[index] == roles[index - 1] != "tool":
            yield f"messages[{index}] is a second {roles[index]} message in a row"


def _contents(messages: list[Body]) -> Iterator[str]:
    for index, message in enumerate(messages):
        if not message.get("content") and not message.get("tool_calls"):
            yield f"messages[{index}] has neither content nor tool_calls"
        if message["role"] == "tool" and not isinstance(message["content"], str):
            yield f"messages[{index}]: a tool result must be text"
        for call in message.get("tool_calls", ()):
            if not _is_name(call["function"]["name"]):
                yield f"messages[{index}] calls a tool with an invalid name"
            if not _is_object(call["function"]["arguments"]):
                yield f"messages[{index}] has arguments that are not a JSON object"


def _pairs(messages: list[Body]) -> Iterator[str]:
    waiting: set[str] = set()
    seen: set[str] = set()
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                yield f"messages[{index}] is a result that answers no call"
            waiting.discard(message["tool_call_id"])
        elif waiting:
            break
        for call in message.get("tool_calls", ()):
            if call["id"] in seen or not 0 < len(call["id"]) <= 40:
                yield f"messages[{index}] has an empty, long or repeated call id"
            seen.add(call["id"])
            waiting.add(call["id"])
    if waiting:
        yield f"these calls have no result: {sorted(waiting)}"


def _mistral(messages: list[Body]) -> Iterator[str]:
    turns = [m["role"] for m in messages if m["role"] in ("user", "assistant") and not m.get("tool_calls")]
    if any(role != ("user", "assistant")[index % 2] for index, role in enumerate(turns)):
        yield "conversation roles must alternate user and assistant roles except for tool calls and results"
    for message in messages:
        if message["role"] == "tool" and not re.fullmatch("[a-zA-Z0-9]{9}", message["tool_call_id"]):
            yield "Tool call IDs should be alphanumeric strings with length 9!"


def _is_name(name: str) -> bool:
    return bool(re.fullmatch("[a-zA-Z0-9_-]{1,64}", name))


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
