"""Runs one tool call for any caller: checks its arguments, and turns every failure into a capped result."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import ValidationError

from llmfun import logs
from llmfun.chat import ToolCall
from llmfun.errors import BudgetSpent, LlmfunError, SandboxError, ToolError
from llmfun.events import ToolFinished, ToolStarted
from llmfun.metrics.monitor import Monitor
from llmfun.text import cut_end
from llmfun.tools.registry import Parameters, Tool, ToolContext, ToolResult

# Most tools cap their own results and then add notes. This margin keeps the fallback cap from cutting those.
_SPARE_BYTES = 500
_ASK_FOR_LESS = "Ask for less at a time."


class BadCall(ToolError):
    """The call names no usable tool, or its arguments do not fit, so nothing ran."""


@dataclass(frozen=True)
class Dispatched:
    result: ToolResult
    tool: Tool | None  # None if the call was refused before it ran.
    parameters: Parameters | None = None


@dataclass(frozen=True)
class Dispatcher:
    monitor: Monitor
    mask: Callable[[str], str]  # Hides the values of passed variables.

    async def dispatch(self, call: ToolCall, find: Callable[[str], Tool], context: ToolContext) -> Dispatched:
        """Runs a call and emits its events. `find` returns the tool of a name, or raises `BadCall`."""
        context.emit(ToolStarted(call.id, call.name, call.arguments))
        start, tool, parameters = time.monotonic(), None, None
        try:
            found = find(call.name)
            parameters = _parse(found, call.arguments)
        except BadCall as error:
            result = _failure(f"{error} This call was not run.")
        else:
            tool = found
            result = await _run(tool, parameters, replace(context, call_id=call.id))
        text = cut_end(self.mask(result.text), context.result_bytes + _SPARE_BYTES, _ASK_FOR_LESS)
        result = replace(result, text=text, diff=self.mask(result.diff))
        seconds = time.monotonic() - start
        self.monitor.record_call(context.agent, call.name, call.arguments, result.ok, text, seconds)
        context.emit(
            ToolFinished(call.id, call.name, result.ok, text, seconds, result.diff, result.exit_code)
        )
        return Dispatched(result, tool, parameters)


def _parse(tool: Tool, text: str) -> Parameters:
    try:
        arguments = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise BadCall(f"The arguments are not valid JSON ({error}). Send the whole call again.") from None
    if not isinstance(arguments, dict):
        raise BadCall(f"The arguments must be a JSON object. Call {tool.signature}.")
    try:
        # Some models send null for each parameter that they mean to leave out.
        given = {k: v for k, v in arguments.items() if v is not None or k in tool.nullable}
        return tool.parameters.model_validate(given)
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        raise BadCall(f"Wrong arguments ({faults}). Call {tool.signature}.") from None


async def _run(tool: Tool, parameters: Parameters, context: ToolContext) -> ToolResult:
    try:
        result = await tool.function(parameters, context)
    except (SandboxError, BudgetSpent):
        raise
    except LlmfunError as error:
        return _failure(str(error))
    except Exception as error:
        logs.exception(f"The tool {tool.name} broke.")
        return _failure(f"{tool.name} broke ({type(error).__name__}: {error}). Try another way.")
    return ToolResult(result) if isinstance(result, str) else result


def _failure(text: str) -> ToolResult:
    return ToolResult(f"error: {text}", ok=False)
