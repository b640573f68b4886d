"""The tool broker: tagged tools stay out of the prompt until the model asks for them."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from pydantic import Field

from llmfun.config.schema import Config
from llmfun.config.sections.tools import NameFilter
from llmfun.errors import ConfigError, ToolError
from llmfun.metrics.monitor import Monitor
from llmfun.sessions.history import History
from llmfun.tools.dispatch import BadCall
from llmfun.tools.registry import Parameters, Tool, ToolContext, tool

HISTORY_TAGS = ("dialogue", "reasoning")  # Their tools search what compaction has evicted.
_STATE_KEY = "activeTools"
_DISCOVERY = ("listToolTags", "toolSearch")
_SMALL_MODEL_TOOLS = ("readFile", "writeFile", "searchAndReplace", "executeCommand", "taskDone")


class Broker:
    """Decides which tools the model sees. Activated tools go last, which preserves the prompt cache."""

    def __init__(self, tools: Sequence[Tool], config: Config, history: History) -> None:
        self._settings = config.tool_broker
        self._history = history
        self._always = {"taskDone", "pipelineOutput", *self._settings.never_hide_tools}
        self.tools = {each.name: each for each in filtered(tools, config.tool_filter, keep=self._always)}
        self.small = False

    @property
    def reaches_sandbox(self) -> bool:
        return any(each.side == "sandbox" for each in self.tools.values())

    @property
    def visible(self) -> list[Tool]:
        if self.small:
            return [each for each in self.tools.values() if each.name in _SMALL_MODEL_TOOLS or each.essential]
        if not self._hides:
            return [each for name, each in self.tools.items() if name not in _DISCOVERY]
        fixed = [each for each in self.tools.values() if not self._starts_hidden(each)]
        return fixed + [self.tools[name] for name in self._active if name in self.tools]

    @property
    def tags(self) -> dict[str, list[Tool]]:
        hidden = [each for each in self.tools.values() if self._starts_hidden(each)]
        names = sorted({tag for each in hidden for tag in each.tags})
        return {tag: [each for each in hidden if tag in each.tags] for tag in names}

    def find(self, name: str) -> Tool:
        visible = {each.name: each for each in self.visible}
        if name in visible:
            return visible[name]
        if name in self.tools and self._hides and not self.small:
            tag = self.tools[name].tags[0]
            raise BadCall(f'{name} is hidden. Call listToolTags with {{"tag": "{tag}"}} to get it.')
        nearest = get_close_matches(name, visible, n=1)
        advice = f"Did you mean {nearest[0]}?" if nearest else f"Use one of: {', '.join(visible)}."
        raise BadCall(f"There is no tool named {name[:80]!r}. {advice}")

    def activate(self, tools: Iterable[Tool]) -> list[str]:
        """Makes tools visible. Returns the names that were not visible before."""
        new = [each.name for each in tools if self._starts_hidden(each) and each.name not in self._active]
        if new := list(dict.fromkeys(new)):
            self._history.note(_STATE_KEY, [*self._active, *new])
        return new

    def prune(self, keep: Iterable[Tool] = ()) -> int:
        """Hides the activated tools that were never called, and returns how many. Only for compaction."""
        called = self._history.called_tools | {each.name for each in keep}
        unused = [name for name in self._active if name not in called]
        if unused:
            self._history.note(_STATE_KEY, [name for name in self._active if name in called])
        return len(unused)

    @property
    def _active(self) -> list[str]:
        return list(self._history.state.get(_STATE_KEY, ()))

    @property
    def _hides(self) -> bool:
        return self._settings.enabled and any(name in self.tools for name in _DISCOVERY)

    def _starts_hidden(self, tool: Tool) -> bool:
        return bool(tool.tags) and tool.name not in self._always


def filtered(tools: Iterable[Tool], names: NameFilter, keep: Collection[str] = ()) -> list[Tool]:
    def matches(patterns: Iterable[str], name: str) -> bool:
        try:
            return any(re.search(pattern, name) for pattern in patterns)
        except re.error as error:
            raise ConfigError(
                f"The tool filter {error.pattern!r} is not a regular expression: {error}."
            ) from None

    def passes(name: str) -> bool:
        return (not names.include or matches(names.include, name)) and not matches(names.exclude, name)

    return [each for each in tools if each.name in keep or passes(each.name)]


class ListToolTags(Parameters):
    tag: str = Field("", description="The tag to activate. Leave it out to list each tag's tools.")


def _describe_tags(context: ToolContext) -> str:
    told = context.config.tool_broker.tool_tag_descriptions
    tags = (f"{tag} ({told[tag]})" if tag in told else tag for tag in context.service(Broker).tags)
    return f"Get more tools by activating a tag: {', '.join(tags)}."


@tool(_describe_tags, side="host")
async def list_tool_tags(params: ListToolTags, context: ToolContext) -> str:
    broker, monitor = context.service(Broker), context.service(Monitor)
    if not params.tag:
        return "\n".join(f"{tag}: {_names(tools)}" for tag, tools in broker.tags.items())
    tools = broker.tags.get(params.tag.strip().lower()) or broker.tags.get(params.tag)
    monitor.record_event("tag_discovery", context.agent, tag=params.tag, known=bool(tools))
    if not tools:
        raise ToolError(f"There is no tag {params.tag!r}. Choose from: {', '.join(broker.tags)}.")
    activated = broker.activate(tools)
    monitor.record_event("tag_activation", context.agent, tag=params.tag, toolsActivated=len(activated))
    return f"You can now call: {_names(tools)}."


class ToolSearch(Parameters):
    query: str = Field(min_length=1, description="Text from a tool's name, description or tag.")


@tool("Find and activate more tools.", side="host")
async def tool_search(params: ToolSearch, context: ToolContext) -> str:
    broker, words = context.service(Broker), params.query.casefold().split()
    schemas = {name: each.schema(context) for name, each in broker.tools.items() if name not in _DISCOVERY}
    texts = {
        name: f"{name} {s.description} {broker.tools[name].tags}".casefold() for name, s in schemas.items()
    }
    hits = [name for name, text in texts.items() if words and all(word in text for word in words)]
    activated = broker.activate(broker.tools[name] for name in hits)
    context.service(Monitor).record_event(
        "tool_search", context.agent, query=params.query, matched=len(hits), activated=len(activated)
    )
    if not hits:
        return "No tool matches. Try one word, or call listToolTags."
    return json.dumps([{"name": name, "description": schemas[name].description} for name in hits])


def _names(tools: Iterable[Tool]) -> str:
    return ", ".join(each.name for each in tools)
