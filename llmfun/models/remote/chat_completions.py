"""OpenAI's chat completions, in the dialects of the many servers that speak it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any

from llmfun.chat import Json, Message, ToolCall, ToolSchema, Usage
from llmfun.events import Emit
from llmfun.models.base import Request
from llmfun.models.remote.call_pieces import DraftCall
from llmfun.models.remote.dialect import Dialect
from llmfun.models.remote.effort import BUDGETS
from llmfun.models.remote.encoding import rendered
from llmfun.models.remote.failures import Failure
from llmfun.models.remote.history import alternate
from llmfun.models.remote.think_tags import ThinkTags, split_unopened
from llmfun.models.remote.wire import CACHE_MARK, Attempt, Body, ModelTarget, count, own_fields

# The placeholder signature that Gemini documents for a call made by another model.
FOREIGN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
REASONING_FIELDS = ("reasoning_content", "reasoning")
TOOL_IMAGES = "The images from the tool results above:"


class ChatCompletion(Attempt):
    def __init__(self, target: ModelTarget, request: Request, emit: Emit) -> None:
        super().__init__(target, request, emit)
        self._positions: dict[int, int] = {}
        self._extra_content: dict[str, Json] = {}
        self._think_tags = ThinkTags()
        self._reasoning_field = ""
        self._reasoning_details: list[Body] = []

    def body(self, history: Sequence[Message]) -> Body:
        target, request, dialect = self.target, self.request, self.target.dialect
        one_call = request.one_call and bool(request.tools)
        return {
            "model": target.name or None,
            "stream": True,
            "stream_options": {"include_usage": True} if dialect.stream_options else None,
            "temperature": target.settings.temp,
            dialect.cap_field: target.max_tokens,
            "tools": [_tool(tool) for tool in request.tools] or None,
            "tool_choice": "required" if one_call and dialect.llama_cpp else None,
            "parallel_tool_calls": False if one_call and dialect.parallel_switch else None,
            **_thinking(target),
            "messages": self._messages(history),
        }

    def _messages(self, history: Sequence[Message]) -> list[Body]:
        if any(message.role == "tool" for message in filter(attrgetter("images"), history)):
            history = alternate(list(_lift_images(history)), strict=self.target.dialect.strict_turns)
        messages = [{"role": "system", "content": self.request.system}] if self.request.system else []
        messages += rendered(history, self.request.memo, _wire_messages, self.target.dialect)
        if self.target.dialect.cache_marks:
            messages[0], messages[-1] = _marked(messages[0]), _marked(messages[-1])
        return messages

    def read(self, event: Json) -> bool:
        self._read_usage(event)
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                # Some servers end a stream by sending the whole message again.
                whole = None if "delta" in choice and (self.text or self.calls) else choice.get("message")
                self._read_delta(choice.get("delta") or whole or {})
                self._read_finish(choice)
        return False

    def provider_fields(self) -> Body:
        return {
            "reasoningField": self._reasoning_field,
            "reasoningDetails": self._reasoning_details,
            "extraContent": self._extra_content,
        }

    def message(self, origin: str) -> Message:
        self._add(*self._think_tags.close())
        reasoning, text = split_unopened("".join(self.text))
        if not (reasoning and self.reasoning):  # A server that sent reasoning has split the reply itself.
            self.reasoning.append(reasoning)
            self.text = [text]
        return super().message(origin)

    def _add(self, reasoning: str, text: str) -> None:
        self.add_reasoning(reasoning)
        self.add_text(text)

    def _read_finish(self, choice: Json) -> None:
        native = str(choice.get("native_finish_reason"))  # OpenRouter reports some failures as `stop`.
        if error := choice.get("error") or ("malformed" in native.lower() and native):
            raise Failure(f"gave up on its reply: {error}")
        if (reason := choice.get("finish_reason")) not in (None, "", "null"):
            self.end(reason)
        self.complete = self.complete or ("message" in choice and "delta" not in choice)

    def _read_delta(self, delta: Json) -> None:
        if name := next((name for name in REASONING_FIELDS if delta.get(name)), None):
            self._reasoning_field = name
            self.add_reasoning(delta[name])
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        content = delta.get("content")
        if isinstance(content, list):  # Mistral's reasoning models send typed parts.
            self.add_reasoning("".join(one["text"] for part in content for one in part.get("thinking", ())))
            content = "".join(part.get("text", "") for part in content)
        self._read_text(content or delta.get("refusal") or "", delta.get("extra_content") or {})
        for piece in delta.get("tool_calls") or ():
            self._read_call(piece)

    def _read_text(self, text: str, extra: Json) -> None:
        is_thought = (extra.get("google") or {}).get("thought")
        # Gemini's own endpoint puts tags around its thoughts too, but Vertex only flags them.
        if is_thought and not self._think_tags.has_opened and not text.lstrip().startswith("<th"):
            self.add_reasoning(text)
        else:
            self._add(*self._think_tags.feed(text))

    def _read_detail(self, detail: Json) -> None:
        """Merges the streamed pieces of an OpenRouter reasoning block, which must be sent back whole."""
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last.update({name: value for name, value in detail.items() if value}, **{key: text})
        else:
            self._reasoning_details.append(dict(detail))

    def _read_call(self, piece: Json) -> None:
        position = self._position(piece)
        if position == len(self.calls):
            self.calls.append(DraftCall())
        if piece.get("index") is not None:
            self._positions[piece["index"]] = position
        call, function = self.calls[position], piece.get("function") or {}
        call.id = call.id or piece.get("id") or ""
        name = function.get("name") or ""
        call.name = name if name.startswith(call.name) else call.name + name
        call.add(function.get("arguments"))
        if piece.get("extra_content"):
            self._extra_content[str(position)] = piece["extra_content"]

    def _position(self, piece: Json) -> int:
        """Returns which call a piece belongs to. Servers omit or reuse `index`, and omit or repeat `id`."""
        index, call_id = piece.get("index"), piece.get("id")
        function = piece.get("function") or {}
        named, arguments = function.get("name"), function.get("arguments")
        new = len(self.calls)
        position = self._positions.get(index, new) if index is not None else max(new - 1, 0)
        if position == new:
            return new if named or call_id or not self.calls or "extra_content" not in piece else new - 1
        call = self.calls[position]
        if call_id and call.id and call_id != call.id:
            known = [other.id for other in self.calls]
            return known.index(call_id) if call_id in known else new if named else position
        if not (named and arguments and call.is_whole):
            return position
        is_labelled = named == call.name and (index is not None or call_id)
        return position if is_labelled and call.is_resent_by(arguments, call_id) else new

    def _read_usage(self, event: Json) -> None:
        timings = event.get("timings")  # llama.cpp's own counts.
        kept = count(timings, "cache_n")
        if usage := event.get("usage"):
            details = usage.get("prompt_tokens_details")
            read = count(usage, "prompt_tokens")
            # Gemini counts thinking in the total only.
            written = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - read)
            cached = count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens") or kept
            self.usage = Usage(read, written, cached, _reported_cost(usage))
            self.cache_writes = count(details, "cache_write_tokens")
        elif count(timings, "prompt_n"):
            self.usage = Usage(count(timings, "prompt_n") + kept, count(timings, "predicted_n"), kept)


def _thinking(target: ModelTarget) -> Body:
    """Returns the fields that say how hard to think."""
    level, settings, style = target.effort, target.settings, target.dialect.effort_style
    if target.dialect.llama_cpp:
        template: Body = {"enable_thinking": level != "none"} if level else {}
        template |= {"reasoning_effort": level} if level not in (None, "none") else {}
        template |= {"preserve_thinking": True} if settings.preserve_thinking else {}
        return {"thinking_budget_tokens": settings.reasoning_budget, "chat_template_kwargs": template or None}
    if style == "openRouter":
        return {"reasoning": level and {"effort": level}}
    if style == "deepseek" and level == "none":
        return {"thinking": {"type": "disabled"}}
    if style == "gemini" and target.wants_summary:
        # Gemini refuses `reasoning_effort` beside this, so the level goes inside.
        config: Body = {"include_thoughts": True}
        if level and target.dialect.thinking_budget:
            config["thinking_budget"] = BUDGETS[level]
        elif level:
            config["thinking_level"] = level
        return {"extra_body": {"google": {"thinking_config": config}}}
    return {"reasoning_effort": level}


def _reported_cost(usage: Json) -> float | None:
    """Returns OpenRouter's figure. With the user's own key, the provider's bill comes on top of it."""
    details = usage.get("cost_details") if usage.get("is_byok") else None
    parts = (usage.get("cost"), (details or {}).get("upstream_inference_cost"))
    amounts = [part for part in parts if isinstance(part, int | float) and 0 <= part < math.inf]
    return sum(amounts) if amounts else None


def _wire_messages(history: Sequence[Message], dialect: Dialect) -> list[Body]:
    return [_message(message, dialect) for message in history]


def _message(message: Message, dialect: Dialect) -> Body:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.content}
    if message.role == "user":
        return {"role": "user", "content": _parts(message) if message.images else message.content}
    own = own_fields(message)
    wire: Body = {"role": "assistant", "content": message.content or None}
    if dialect.demands_reasoning:
        wire["reasoning_content"] = ""
    if own.get("reasoningField") in REASONING_FIELDS and "reasoningDetails" not in own:
        wire[own["reasoningField"]] = message.reasoning
    if "reasoningDetails" in own:
        wire["reasoning_details"] = own["reasoningDetails"]
    if message.calls:
        wire["tool_calls"] = [_call(call, index, own, dialect) for index, call in enumerate(message.calls)]
    return wire


def _call(call: ToolCall, position: int, own: Json, dialect: Dialect) -> Body:
    wire = {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": call.arguments},
    }
    extra = own.get("extraContent", {}).get(str(position))
    if not extra and position == 0 and dialect.demands_signatures:
        extra = FOREIGN_SIGNATURE
    return {**wire, "extra_content": extra} if extra else wire


def _tool(tool: ToolSchema) -> Body:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _parts(message: Message) -> list[Body]:
    text: list[Body] = [{"type": "text", "text": message.content}] if message.content else []
    return text + [{"type": "image_url", "image_url": {"url": image.data_url}} for image in message.images]


def _lift_images(history: Sequence[Message]) -> Iterator[Message]:
    """Moves tool results' images to a user message after them, as a result can hold only text here."""
    for role, group in groupby(history, lambda message: message.role):
        messages = list(group)
        images = tuple(image for message in messages for image in message.images)
        if role == "tool" and images:
            yield from (replace(message, images=()) for message in messages)
            yield Message("user", TOOL_IMAGES, images=images)
        else:
            yield from messages


def _marked(message: Body) -> Body:
    content: Any = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*parts[:-1], {**parts[-1], **CACHE_MARK}]}
