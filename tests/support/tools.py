"""Calls tools as the agent does, on one real sandbox or on the host's stores alone."""

import json
import re
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from llmfun.chat import SessionId, ToolCall
from llmfun.config.schema import Config
from llmfun.events import MAIN_AGENT
from llmfun.metrics.monitor import Monitor
from llmfun.tools import jobs
from llmfun.tools.dispatch import Dispatcher
from llmfun.tools.registry import ToolContext, ToolResult


class OneSandbox:
    """Stands in for `Workarea` where a test needs a worker but no snapshots. Nothing in it is ignored."""

    setup_failure = None

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.current = sandbox.environment
        self.catalog = SimpleNamespace(all=lambda: [self.current], toolchain_hint=lambda stderr: None)

    async def sandbox(self, tag=None):
        return self._sandbox

    async def is_ignored(self, path):
        return False

    is_undelivered = is_ignored

    async def tracked_paths(self):
        return []


def tool_context(sandbox=None, **fields) -> ToolContext:
    """Returns a context for tools. `fields` replace its defaults, such as `config`, `services` or `emit`."""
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
    """Calls a tool through the real dispatcher. `arguments` have the model's camelCase names."""
    call = ToolCall("call_1", tool.name, json.dumps(arguments))
    with tempfile.TemporaryDirectory() as folder, closing(Monitor(Path(folder, "monitor.jsonl"))) as monitor:
        return (await Dispatcher(monitor, lambda text: text).dispatch(call, lambda _: tool, context)).result


async def started_job(context, command):
    """Starts a background job, and returns its id."""
    return re.search(r"job (\S+)\.", (await call_tool(jobs.start_job, context, command=command)).text)[1]
