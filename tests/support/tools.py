"""Calls tools as the agent does, on one real sandbox or on the host's stores alone."""

from types import SimpleNamespace

from llmfun.chat import SessionId
from llmfun.config.schema import Config
from llmfun.errors import ToolError
from llmfun.events import MAIN_AGENT
from llmfun.tools.registry import ToolContext, ToolResult


class OneSandbox:
    """Stands in for `Workareas` where a test needs a worker but no snapshots. Nothing in it is ignored."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.current = sandbox.environment
        self.catalog = SimpleNamespace(all=lambda: [self.current], toolchain_hint=lambda stderr: None)

    async def sandbox(self, tag=None):
        return self._sandbox

    def is_ignored(self, path):
        return False


def tool_context(sandbox=None, **fields) -> ToolContext:
    """`fields` replace the defaults: `config`, `workarea`, `services`, `emit`, `result_bytes` and so on."""
    defaults = {
        "config": Config(),
        "workarea": sandbox and OneSandbox(sandbox),
        "emit": lambda event: None,
        "session_id": SessionId("20260301-120000-0a1f"),
        "agent": MAIN_AGENT,
        "result_bytes": 30_000,
    }
    return ToolContext(**defaults | fields)


async def call_tool(tool, context, /, **arguments) -> ToolResult:
    """`arguments` have the model's camelCase names. A `ToolError` becomes a failed result."""
    try:
        result = await tool.function(tool.parameters.model_validate(arguments), context)
    except ToolError as error:
        return ToolResult(str(error), ok=False)
    return ToolResult(result) if isinstance(result, str) else result
