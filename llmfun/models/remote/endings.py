"""Says what the reason that a server gives for a reply's end means. An unknown one is never an answer."""

import re

from llmfun.models.remote.failures import Failure

_FINISHED = {
    *("stop", "tool_calls", "function_call"),  # OpenAI
    *("end_turn", "tool_use", "stop_sequence"),  # Anthropic
    *("eos", "eos_token", "complete", "completed", "tool_call"),  # Together, TGI, Cohere, Responses
}
_AT_LIMIT = {"length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_WITHHELD = re.compile("content_filter|safety|recitation|prohibited|blocklist|spii|sensitive|guardrail")


def is_cut_off(reason: str) -> bool:
    """Returns True if the reply met a limit, and False if it is whole. Otherwise raises `Failure`."""
    word = reason.strip().lower()
    if word in _FINISHED or word in _AT_LIMIT:
        return word in _AT_LIMIT
    if word.startswith("refusal"):
        raise Failure("refused to answer", "Reword the task, or use another model.", transient=False)
    if _WITHHELD.search(word):
        raise Failure(f"withheld its reply (content filter: {reason})", "Reword the task.", transient=False)
    raise Failure(f"gave up on its reply: {reason}", "Try again, or use another model.")
