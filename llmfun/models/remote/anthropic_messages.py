"""Anthropic's Messages protocol, with prompt caching and signed thinking."""

import json
from collections.abc import Sequence
from itertools import groupby, pairwise

from llmfun.chat import Image, Json, Message, ToolSchema, Usage
from llmfun.events import Emit
from llmfun.models.base import Request
from llmfun.models.remote.call_pieces import DraftCall
from llmfun.models.remote.effort import BUDGETS
from llmfun.models.remote.encoding import rendered
from llmfun.models.remote.wire import CACHE_MARK, Attempt, Body, ModelTarget, count, own_fields

SMALLEST_THINKING_BUDGET = 1024


class AnthropicMessage(Attempt):
    def __init__(self, target: ModelTarget, request: Request, emit: Emit) -> None:
        super().__init__(target, request, emit)
        self._open_calls: dict[int, DraftCall] = {}
        self._thoughts: dict[int, Body] = {}
        self._counts: Body = {}

    def body(self, history: Sequence[Message]) -> Body:
        target, request = self.target, self.request
        max_tokens = target.max_tokens or target.reply_tokens
        thinking = self._thinking(max_tokens, history)
        one_call = request.one_call and request.tools
        effort = target.effort if target.dialect.effort_field and target.effort != "none" else None
        return {
            "model": target.name,
            "stream": True,
            "max_tokens": max_tokens,
            "temperature": None if thinking and target.thinks else target.settings.temp,
            "thinking": thinking,
            "output_config": {"effort": effort} if effort else None,
            "tools": [_tool(tool) for tool in request.tools] or None,
            "tool_choice": {"type": "auto", "disable_parallel_tool_use": True} if one_call else None,
            "system": [{**block, **CACHE_MARK} for block in _text(request.system)] or None,
            "messages": _marked(rendered(history, request.memo, _turns)),
        }

    def _thinking(self, max_tokens: int, history: Sequence[Message]) -> Body | None:
        target, dialect = self.target, self.target.dialect
        if target.effort == "none":
            return {"type": "disabled"}
        if not target.thinks:
            return None
        display = {"display": "summarized"} if dialect.summaries else {}
        own_budget = target.settings.reasoning_budget
        if dialect.adaptive_thinking and not (own_budget and dialect.thinking_budget):
            return {"type": "adaptive", **display}
        wanted = own_budget or min(BUDGETS[target.effort or "none"], max_tokens * 3 // 4)
        budget = min(wanted, max_tokens - SMALLEST_THINKING_BUDGET)
        if budget < SMALLEST_THINKING_BUDGET or _began_without_thinking(history):
            return None
        return {"type": "enabled", "budget_tokens": budget, **display}

    def read(self, event: Json) -> bool:
        match event.get("type"):
            case "message_start":
                self._read_usage(event["message"].get("usage"))
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "content_block_delta":
                self._read_delta(event["index"], event["delta"])
            case "message_delta":
                self._read_end(event["delta"], event.get("usage"))
            case "message":
                for index, block in enumerate(event["content"]):
                    self._start_block(index, block)
                self._read_end(event, event.get("usage"))
        return event.get("type") in ("message", "message_stop")

    def provider_fields(self) -> Body:
        """Returns the signed thinking blocks, which must go back unchanged and in their positions."""
        signed = (
            (at, block) for at, block in self._thoughts.items() if block.get("signature") or "data" in block
        )
        return {"thinking": [{"at": at, "block": block} for at, block in signed]}

    def _start_block(self, index: int, block: Json) -> None:
        match block["type"]:
            case "text":
                self.add_text(block.get("text"))
            case "thinking" | "redacted_thinking":
                self._thoughts[index] = dict(block)
                self.add_reasoning(block.get("thinking"))
            case "tool_use":
                arguments = [json.dumps(block["input"])] if block.get("input") else []
                self._open_calls[index] = DraftCall(block["id"], block["name"], arguments)
                self.calls.append(self._open_calls[index])

    def _read_delta(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self.add_text(delta["text"])
            case "input_json_delta" if index in self._open_calls:
                self._open_calls[index].add(delta["partial_json"])
            case "thinking_delta":
                self._thoughts[index]["thinking"] += delta["thinking"]
                self.add_reasoning(delta["thinking"])
            case "signature_delta":
                self._thoughts[index]["signature"] = delta["signature"]

    def _read_end(self, end: Json, usage: Json | None) -> None:
        self._read_usage(usage)
        if reason := end.get("stop_reason"):
            self.end(reason)

    def _read_usage(self, usage: Json | None) -> None:
        """Reads the cumulative counts. Their `input_tokens` leaves out the cache's reads and writes."""
        self._counts |= {key: value for key, value in (usage or {}).items() if value}
        cached = count(self._counts, "cache_read_input_tokens")
        self.cache_writes = count(self._counts, "cache_creation_input_tokens")
        read = count(self._counts, "input_tokens") + cached + self.cache_writes
        self.usage = Usage(read, count(self._counts, "output_tokens"), cached)


def _began_without_thinking(history: Sequence[Message]) -> bool:
    """Returns True if the current run of tool calls began without thinking, so it must stay off."""
    opening = None
    for previous, message in pairwise(history):
        if message.role == "assistant" and opening is None:
            opening = message if message.calls else None
        elif (previous.role, message.role) == ("assistant", "user"):
            opening = None
    return opening is not None and not own_fields(opening).get("thinking")


def _turns(history: Sequence[Message]) -> list[Body]:
    return [
        {"role": role, "content": [block for message in group for block in _blocks(message)]}
        for role, group in groupby(history, lambda one: "assistant" if one.role == "assistant" else "user")
    ]


def _marked(turns: list[Body]) -> list[Body]:
    # The last cache mark writes the cache. The earlier one points at the previous request's entry, since the
    # server looks back only twenty blocks by itself.
    for turn in turns[-1:-4:-2]:
        turn["content"][-1] |= CACHE_MARK
    return turns


def _blocks(message: Message) -> list[Body]:
    blocks = _text(message.content) + [_image(image) for image in message.images]
    if message.role == "tool":
        return [
            {
                "type": "tool_result",
                "tool_use_id": message.call_id,
                "content": blocks,
                "is_error": not message.ok,
            }
        ]
    for call in message.calls:
        blocks.append(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
        )
    for thought in own_fields(message).get("thinking", ()):
        blocks.insert(min(thought["at"], len(blocks) - 1), thought["block"])  # It must not be last.
    return blocks


def _text(text: str) -> list[Body]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _image(image: Image) -> Body:
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": image.media_type, "data": image.base64},
    }


def _tool(tool: ToolSchema) -> Body:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
