"""Gathers the tools on offer: ours, and those that other packages add through an entry point."""

import re
from importlib.metadata import entry_points

import structlog

from llmfun.config.schema import Config
from llmfun.tools import commands, edits, encoding, files, history, jobs, memory, metrics, rag, skills, vision
from llmfun.tools.registry import Tool, tools_in

ENTRY_POINT = "llmfun.tools"
# The names that every provider takes.
_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_]{0,63}")


def builtin_tools(config: Config) -> list[Tool]:
    """Those that need no agent loop behind them."""
    modules = [files, edits, commands, jobs, encoding, vision, rag, history, metrics]
    modules += [] if config.disable_skills else [skills]
    modules += [] if config.no_memory else [memory]
    return list({tool.name: tool for tool in tools_in(*modules)}.values())


def plugin_tools(taken: set[str]) -> list[Tool]:
    """An entry point names a tool, or a module of them. A broken one costs a warning."""
    found: dict[str, Tool] = {}
    for point in sorted(entry_points(group=ENTRY_POINT), key=lambda point: point.name):
        try:
            loaded = point.load()
            tools = [loaded] if isinstance(loaded, Tool) else tools_in(loaded)
        except Exception:
            structlog.get_logger().exception(f"The tool plugin {point.name} did not load.")
            continue
        for tool in tools:
            if tool.name in taken or tool.name in found or not _NAME.fullmatch(tool.name):
                text = f"The plugin {point.name} cannot add {tool.name}: that name is taken or invalid."
                structlog.get_logger().warning(text)
            else:
                found[tool.name] = tool
    return list(found.values())
