"""OpenAI's Responses protocol, without storage: encrypted reasoning travels with the conversation."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from llmfun.chat import Json, Message, ToolSchema, Usage
from llmfun.events import Emit
from llmfun.models.base import Request
from llmfun.models.remote.call_pieces import DraftCall
from llmfun.models.remote.encoding import rendered
from llmfun.models.remote.failures import from_event
from llmfun.models.remote.wire import Attempt, Body, ModelTarget, count, own_fields

SMALLEST_CAP = 16


class OpenAiResponse(Attempt):
    def __init__(self, target: ModelTarget, request: Request, emit: Emit) -> None:
        super().__init__(target, request, emit)
        self._items: dict[int, Json] = {}
        self._arguments: defaultdict[int, DraftCall] = defaultdict(DraftCall)  # As they were streamed.

    def body(self, history: Sequence[Message]) -> Body:
        target, request = self.target, self.request
        opening = ascii((request.system, history[0].content)).encode()
        reasoning = {"effort": target.effort, "summary": "auto" if target.wants_summary else None}
        return {
            "model": target.name,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"] if target.dialect.reasoning else None,
            "reasoning": {key: value for key, value in reasoning.items() if value} or None,
            "prompt_cache_key": hashlib.sha256(opening).hexdigest()[:32],
            "temperature": target.settings.temp,
            "max_output_tokens": target.max_tokens and max(target.max_tokens, SMALLEST_CAP),
            "tools": [_tool(tool) for tool in request.tools] or None,
            "parallel_tool_calls": False if request.one_call and request.tools else None,
            "instructions": request.system or None,
            "input": rendered(history, request.memo, _input),
        }

    def read(self, event: Json) -> bool:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.add_text(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.add_reasoning(event["delta"])
            case "response.reasoning_summary_part.added" if self.reasoning:
                self.add_reasoning("\n\n")
            case "response.function_call_arguments.delta":
                self._arguments[event["output_index"]].add(event["delta"])
            case "response.output_item.done":
                self._items[event["output_index"]] = event["item"]
            case "response.completed" | "response.incomplete" | "response.failed":
                self._read_end(event["response"], event["type"].removeprefix("response."))
            case None if event.get("object") == "response":
                self._read_end(event, "completed")
        return self.complete

    def provider_fields(self) -> Body:
        items = list(self._items.values())
        keys = ("type", "id", "summary", "encrypted_content")
        return {
            "reasoning": [
                {"at": at, "item": {"summary": [], **{key: item[key] for key in keys if key in item}}}
                for at, item in enumerate(items)
                if item["type"] == "reasoning" and item.get("encrypted_content")
            ],
            "phase": next((item.get("phase") for item in reversed(items) if item["type"] == "message"), None),
        }

    def _read_end(self, response: Json, status: str) -> None:
        status = response.get("status") or status
        self._read_usage(response.get("usage") or {})
        if response.get("error") or status == "failed":
            raise from_event(response)
        why = (response.get("incomplete_details") or {}).get("reason")
        self.end(why or ("max_output_tokens" if status == "incomplete" else status))
        self._items = dict(enumerate(response.get("output") or ())) or self._items
        self._read_items(list(self._items.values()))

    def _read_items(self, items: Sequence[Json]) -> None:
        """Reads the tool calls from the finished items, and any text or reasoning that was not streamed."""
        for index, item in self._items.items():
            if item["type"] == "function_call":
                self.calls.append(call := DraftCall(item["call_id"], item["name"]))
                is_given = item.get("arguments") not in (None, "", "{}")
                call.add(item["arguments"] if is_given else self._arguments[index].text or "{}")
        if not self.reasoning:
            self.add_reasoning(
                "\n\n".join(part["text"] for item in items for part in item.get("summary") or ())
            )
        if not self.text:
            parts = (part for item in items if item["type"] == "message" for part in item["content"])
            self.add_text("".join(part.get("text") or part.get("refusal", "") for part in parts))

    def _read_usage(self, usage: Json) -> None:
        details = usage.get("input_tokens_details")
        self.usage = Usage(
            count(usage, "input_tokens"), count(usage, "output_tokens"), count(details, "cached_tokens")
        )
        self.cache_writes = count(details, "cache_write_tokens")


def _input(history: Sequence[Message]) -> list[Body]:
    return [item for message in history for item in _items(message)]


def _items(message: Message) -> list[Body]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": _content(message)}]
    if message.role == "user":
        return [{"role": "user", "content": _content(message)}]
    own = own_fields(message)
    phase = {"phase": own["phase"]} if "phase" in own else {}
    items = [{"role": "assistant", "content": message.content, **phase}] if message.content.strip() else []
    for call in message.calls:
        items.append(
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        )
    for thought in own.get("reasoning", ()):
        items.insert(min(thought["at"], len(items) - 1), thought["item"])  # An item must follow it.
    return items


def _content(message: Message) -> str | list[Body]:
    if not message.images:
        return message.content
    text = [{"type": "input_text", "text": message.content}] if message.content else []
    return text + [
        {"type": "input_image", "image_url": one.data_url, "detail": "auto"} for one in message.images
    ]


def _tool(tool: ToolSchema) -> Body:
    # Strict mode, which is the default here, would make every optional argument required.
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": False,
    }
