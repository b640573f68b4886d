"""The tool broker: tagged tools stay out of the prompt until the model asks for them."""

import json
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Any

from pydantic import Field

from llmfun.chat import ToolCall
from llmfun.config.schema import Config
from llmfun.config.sections.tools import NameFilter
from llmfun.errors import ConfigError
from llmfun.sessions.history import History
from llmfun.tools.dispatch import BadCall
from llmfun.tools.edits import ApplyPatch
from llmfun.tools.registry import MCP_PREFIX, Parameters, Tool, ToolContext, ToolResult
from llmfun.tools.variants.names import PLANNERS, RELATED, folded
from llmfun.tools.variants.resolve import CALL_TOOL, resolve

HISTORY_TAGS = ("dialogue", "reasoning")  # Their tools search what compaction has evicted.
_STATE_KEY = "activeTools"
DISCOVERY = ("listToolTags", "toolSearch")
_FAMILIES = ("jobs",)  # Tags whose tools are of no use alone.
_PATCH_DOES = ("writeFile", "applyDiff", "removeFile")  # To exclude one is to exclude our `applyPatch`.
_SMALL_MODEL_TOOLS = ("readFile", "writeFile", "searchAndReplace", "executeCommand", "taskDone")
_MAX_VISIBLE = 128  # OpenAI refuses a request with more.
_MAX_ACTIVE = 100  # Beyond this, the tools that were activated first are hidden again.

LateTools = Callable[[], Awaitable[Sequence[Tool]]]  # Lists tools that are known only once a server answers.


class Broker:
    """Decides which tools the model sees. Activated tools go last, which preserves the prompt cache."""

    def __init__(
        self, tools: Sequence[Tool], config: Config, history: History, late: LateTools | None = None
    ) -> None:
        self._settings, self._filter = config.tool_broker, config.tool_filter
        self._late, self.awaits_tools = late, late is not None
        self._history = history
        self._always = {"taskDone", "pipelineOutput", *self._settings.never_hide_tools}
        self.tools = {each.name: each for each in filtered(tools, config.tool_filter, keep=self._always)}
        self.small = False
        # True if the model's thinking is bound to the list of tools. `callTool` then reaches the hidden ones.
        self.fixed = False

    @property
    def reaches_sandbox(self) -> bool:
        return bool(self._late) or any(each.side == "sandbox" for each in self.tools.values())

    async def load(self) -> None:
        """Adds the late tools. One whose name is taken is left out."""
        for each in filtered(await self._late() if self._late else (), self._filter, keep=self._always):
            self.tools.setdefault(each.name, each)
        self.awaits_tools = False

    @property
    def hides_every_server(self) -> bool:
        """True if there are MCP tools, and the model is too small to be shown any."""
        theirs = [each for name, each in self.tools.items() if name.startswith(MCP_PREFIX)]
        return self.small and bool(theirs) and not any(map(_suits_a_small_model, theirs))

    @property
    def visible(self) -> list[Tool]:
        return self._unhidden()[:_MAX_VISIBLE]

    def _unhidden(self) -> list[Tool]:
        if self.small:
            return [each.simple for each in self.tools.values() if _suits_a_small_model(each)]
        if not self._hides:
            return [each for name, each in self.tools.items() if name not in DISCOVERY]
        first = [each for each in self.tools.values() if not self._starts_hidden(each)]
        if "toolSearch" in self.tools and "listToolTags" not in self._always:  # It takes a tag too.
            first = [each for each in first if each.name != "listToolTags"]
        if self._wraps:
            return [*first, _call_tool()] if self.tags else first
        return first + [self.tools[name] for name in self._active if name in self.tools]

    @property
    def tags(self) -> dict[str, list[Tool]]:
        hidden = [each for each in self.tools.values() if self._starts_hidden(each)]
        names = sorted({tag for each in hidden for tag in each.tags})
        return {tag: [each for each in hidden if tag in each.tags] for tag in names}

    def resolve(self, call: ToolCall) -> ToolCall:
        """Returns the call in our own names. Whether it may run is for `find` to say."""
        return resolve(call, self.tools)

    def find(self, name: str) -> Tool:
        """Returns a tool that may run, and activates it if it was hidden. Raises `BadCall`."""
        found = self.tools.get(name)
        if name == CALL_TOOL and not found:
            raise BadCall(f"{CALL_TOOL} needs the name of another tool, and its arguments as an object.")
        # A small model's other ways to write would get round the guards that watch its few tools.
        if found is None or (self.small and found.writes and not _suits_a_small_model(found)):
            raise BadCall(f"There is no tool named {name[:80]!r}. {self._advice(name)}")
        if self._hides and not self.small:
            self.activate([found])
            if name == "loadSkill":
                return self._offering_named_tools(found)
        return found

    def activate(self, tools: Iterable[Tool]) -> list[str]:
        """Makes tools visible, with their families. Returns the names that were not visible before."""
        active = self._active
        new = [each.name for each in self.with_families(tools) if self._starts_hidden(each)]
        if new := [name for name in new if name not in active]:
            self._history.note(_STATE_KEY, [*active, *new][-_MAX_ACTIVE:])
        return new

    def with_families(self, tools: Iterable[Tool]) -> list[Tool]:
        chosen = {each.name: each for each in tools}
        tags = {tag for each in chosen.values() for tag in each.tags if tag in _FAMILIES}
        return list((chosen | {name: t for name, t in self.tools.items() if tags & set(t.tags)}).values())

    def offer(self, tools: Iterable[Tool], context: ToolContext) -> str:
        """Tells the model of the tools that it activated, with their schemas if a fixed list lacks those."""
        tools = self.with_families(tools)
        if not self._wraps or not (hidden := [each for each in tools if self._starts_hidden(each)]):
            return f"You can now call: {names_of(tools)}."
        schemas = (each.schema(context) for each in hidden)
        lines = (
            f"{s.name} {json.dumps(s.parameters, separators=(',', ':'))} {s.description}" for s in schemas
        )
        return "\n".join([f"Run these with {CALL_TOOL}:", *lines])

    def _offering_named_tools(self, loader: Tool) -> Tool:
        """Makes loading a skill activate the hidden tools that its text tells the model to use."""

        async def load(params: Parameters, context: ToolContext) -> str | ToolResult:
            result = await loader.function(params, context)
            result = ToolResult(result) if isinstance(result, str) else result
            words = set(re.findall(r"\b[a-z]\w*[A-Z]\w*", result.text))
            named = [each for name, each in self.tools.items() if name in words and self._starts_hidden(each)]
            self.activate(named)
            if named and self._wraps:
                return replace(result, text=f"{result.text}\n\n{self.offer(named, context)}")
            return result

        return replace(loader, function=load)

    def _advice(self, name: str) -> str:
        visible = [each.name for each in self.visible]
        if folded(name) in PLANNERS:
            return "None is needed: keep your plan in your replies, and go on."
        usable = visible if self.small else list(self.tools)
        related = [each for each in RELATED.get(folded(name), ()) if each in usable]
        related += [each for each in usable if each.startswith(MCP_PREFIX) and each.endswith(f"__{name}")]
        if nearest := related or get_close_matches(name[:80], usable, n=1, cutoff=0.75):
            return f"Did you mean {' or '.join(self.tools[each].signature for each in nearest)}?"
        return f"Use one of: {', '.join(visible)}."

    def prune(self, keep: Iterable[Tool] = ()) -> int:
        """Hides the activated tools that were never called, and returns how many. Only for compaction."""
        used = (each for name, each in self.tools.items() if name in self._history.called_tools)
        called = self._history.called_tools | {each.name for each in self.with_families([*used, *keep])}
        unused = [name for name in self._active if name not in called]
        if unused:
            self._history.note(_STATE_KEY, [name for name in self._active if name in called])
        return len(unused)

    @property
    def _active(self) -> list[str]:
        return list(self._history.state.get(_STATE_KEY, ()))

    @property
    def _hides(self) -> bool:
        return self._settings.enabled and any(name in self.tools for name in DISCOVERY)

    @property
    def _wraps(self) -> bool:
        """Whether hidden tools run through `callTool`. They cannot if a plugin has that name."""
        return self.fixed and CALL_TOOL not in self.tools

    def _starts_hidden(self, tool: Tool) -> bool:
        return bool(tool.tags) and tool.name not in self._always


def _suits_a_small_model(tool: Tool) -> bool:
    return tool.name in _SMALL_MODEL_TOOLS or tool.essential


def filtered(tools: Iterable[Tool], names: NameFilter, keep: Collection[str] = ()) -> list[Tool]:
    def matches(patterns: Iterable[str], name: str) -> bool:
        try:
            return any(re.search(pattern, name) for pattern in patterns)
        except re.error as error:
            raise ConfigError(
                f"The tool filter {error.pattern!r} is not a regular expression: {error}."
            ) from None

    def passes(tool: Tool) -> bool:
        also_does = _PATCH_DOES if tool.parameters is ApplyPatch else ()
        is_excluded = any(matches(names.exclude, each) for each in (tool.name, *also_does))
        return (not names.include or matches(names.include, tool.name)) and not is_excluded

    return [each for each in tools if each.name in keep or passes(each)]


class _CallTool(Parameters):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


async def _never_runs(params: _CallTool, context: ToolContext) -> str:
    raise AssertionError("`resolve` replaces this call with the one that it holds.")


@cache
def _call_tool() -> Tool:
    return Tool(CALL_TOOL, "Run a tool that is not listed here.", _CallTool, _never_runs, "host")


def names_of(tools: Iterable[Tool]) -> str:
    return ", ".join(each.name for each in tools)
