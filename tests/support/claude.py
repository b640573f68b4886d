"""A scripted Claude that signs its thinking, and checks it as Anthropic's "Preserved thinking" page says."""

import hashlib
import itertools
import json

from tests.support.model_server import Scripted, fail, say, whole

_INVALID = "Invalid `signature` in `thinking` block"


def refusal(message: str) -> Scripted:
    return fail(400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})


def thoughts(body: dict) -> list[str]:
    """The text of each thinking block in a request."""
    blocks = (block for turn in body["messages"] for block in turn["content"])
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


class Claude:
    """A script for `ModelServer`. Its thoughts are "1", "2" and so on. Without `replies`, it only talks."""

    def __init__(self, *replies: Scripted) -> None:
        self.refusals: list[str] = []
        self.signed: dict[str, tuple[str, str | None]] = {}  # Each signature's prefix, and the one before it.
        self._replies = iter(replies)
        self._numbers = itertools.count(1)

    def __call__(self, body: dict) -> Scripted:
        prefix, last = [without_cache_marks(body.get("system")), body.get("tools")], None
        for index, turn in enumerate(body["messages"]):
            for block in turn["content"]:
                if block["type"] != "thinking":
                    prefix.append([turn["role"], without_cache_marks([block])])
                elif fault := self._fault(block["signature"], prefix, last):
                    self.refusals.append(fault)
                    return refusal(f"messages.{index}.content.0: {fault}")
                else:
                    last = block["signature"]
        number = str(next(self._numbers))
        self.signed[number] = (_digest(prefix), last)
        reply = next(self._replies, say("Yes.")) if body.get("tools") else say("A summary.")
        content = [{"type": "thinking", "thinking": number, "signature": number}]
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        for name, text in reply.calls:
            content.append({"type": "tool_use", "id": f"t{number}", "name": name, "input": json.loads(text)})
        stop = "tool_use" if reply.calls else "end_turn"
        return whole({"type": "message", "content": content, "stop_reason": stop})

    def _fault(self, signature: str, prefix: list, previous: str | None) -> str | None:
        if signature not in self.signed:
            return _INVALID
        made_with, made_after = self.signed[signature]
        if made_with != _digest(prefix) or previous not in (None, made_after):
            return f"{_INVALID}. The block is bound to a different conversation."
        return None


def without_cache_marks(blocks: list[dict] | None) -> list[dict]:
    return [{key: value for key, value in one.items() if key != "cache_control"} for one in blocks or ()]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
