"""Streamed replies of Anthropic's Messages API, and the blocks that they are made of."""

from tests.support.model_server import stream

USAGE = {
    "input_tokens": 100,
    "output_tokens": 1,
    "cache_read_input_tokens": 2000,
    "cache_creation_input_tokens": 400,
}
OPENING = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": USAGE}
THINKING = (
    {"type": "thinking", "thinking": "", "signature": ""},
    {"type": "thinking_delta", "thinking": "Look first."},
    {"type": "signature_delta", "signature": "signed"},
)
REDACTED = ({"type": "redacted_thinking", "data": "opaque"},)
TEXT = ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Reading."})
CALL = (
    {"type": "tool_use", "id": "toolu_1", "name": "readFile", "input": {}},
    *({"type": "input_json_delta", "partial_json": part} for part in ("", '{"path"', ': "a"}')),
)


def events(*blocks, stop="end_turn"):
    yield {"type": "message_start", "message": OPENING}
    yield {"type": "ping"}
    for index, (start, *deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 50}}
    yield {"type": "message_stop"}


def reply(*blocks, **options):
    return stream(*events(*blocks, **options))
