"""Gathers the tools on offer: ours, and those that other packages add through an entry point."""

import re
from collections.abc import Iterable

from llmfun import logs
from llmfun.config.schema import Config
from llmfun.plugins import load_plugins
from llmfun.tools import commands, edits, encoding, files, history, jobs, memory, metrics, rag, skills, vision
from llmfun.tools.registry import Tool, tools_in
from llmfun.tools.shell_variants import with_variants

# The tool names that every provider accepts.
_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_]{0,63}")


def builtin_tools(config: Config) -> list[Tool]:
    """Returns the tools of our own that work without an agent loop."""
    modules = [files, edits, commands, jobs, encoding, vision, rag, history, metrics]
    modules += [] if config.disable_skills else [skills]
    modules += [] if config.no_memory else [memory]
    lenient = [
        with_variants(commands.execute_command, patches=True),
        with_variants(jobs.start_job, patches=False),
    ]
    return list({tool.name: tool for tool in (*tools_in(*modules), *lenient)}.values())


def with_plugins(ours: list[Tool], reserved: Iterable[Tool]) -> list[Tool]:
    """Adds the plugins' tools. `applyPatch` gives way to one of its name, which plugins are free to use."""
    theirs = plugin_tools({tool.name for tool in (*ours, *reserved)} - {"applyPatch"})
    replaced = {tool.name for tool in theirs}
    return [tool for tool in ours if tool.name not in replaced] + theirs


def plugin_tools(taken: set[str]) -> list[Tool]:
    """Returns the plugins' tools. One whose name is taken or invalid is left out with a warning."""
    found: dict[str, Tool] = {}
    for plugin, tools in load_plugins("llmfun.tools", Tool, "tool"):
        for tool in tools:
            if tool.name in taken or tool.name in found or not _NAME.fullmatch(tool.name):
                text = f"The plugin {plugin} cannot add {tool.name}: that name is taken or invalid."
                logs.warning(text)
            else:
                found[tool.name] = tool
    return list(found.values())
