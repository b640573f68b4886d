"""The tools by which the model finds and activates those that the broker hides."""

import re

from pydantic import Field

from llmfun.agent.broker import DISCOVERY, Broker, names_of
from llmfun.errors import ToolError
from llmfun.metrics.monitor import Monitor
from llmfun.tools.registry import MCP_PREFIX, Parameters, Tool, ToolContext, tool
from llmfun.tools.variants.names import folded


class ListToolTags(Parameters):
    tag: str = Field("", description="The tag to activate. Leave it out to list each tag's tools.")


def _tags(context: ToolContext) -> str:
    tags = context.service(Broker).tags
    told = {tag: "MCP server" for tag, tools in tags.items() if tools[0].name.startswith(MCP_PREFIX)}
    told |= context.config.tool_broker.tool_tag_descriptions
    return ", ".join(f"{tag} ({told[tag]})" if tag in told else tag for tag in tags)


@tool(lambda context: f"Get more tools by activating a tag: {_tags(context)}.", side="host")
async def list_tool_tags(params: ListToolTags, context: ToolContext) -> str:
    broker, monitor = context.service(Broker), context.service(Monitor)
    if not params.tag:
        return _catalog(broker)
    tools = broker.tags.get(params.tag.strip().lower()) or broker.tags.get(params.tag)
    monitor.record_event("tag_discovery", context.agent, tag=params.tag, known=bool(tools))
    if not tools:
        raise ToolError(f"There is no tag {params.tag!r}. Choose from: {', '.join(broker.tags)}.")
    activated = broker.activate(tools)
    monitor.record_event("tag_activation", context.agent, tag=params.tag, toolsActivated=len(activated))
    return broker.offer(tools, context)


class ToolSearch(Parameters):
    query: str


@tool(lambda context: f"Get more tools, by a word or a tag: {_tags(context)}.", side="host")
async def tool_search(params: ToolSearch, context: ToolContext) -> str:
    broker = context.service(Broker)
    hits = _search(params.query, broker, context)
    activated = broker.activate(hits)
    context.service(Monitor).record_event(
        "tool_search", context.agent, query=params.query, matched=len(hits), activated=len(activated)
    )
    return broker.offer(hits, context) if hits else f"No tool matches. These exist:\n{_catalog(broker)}"


def _search(query: str, broker: Broker, context: ToolContext) -> list[Tool]:
    """Finds the tools that the words name, by tag or by name, or else those whose text has every word."""
    words = re.findall(r"[\w-]+", query.casefold())
    tools = [each for name, each in broker.tools.items() if name not in DISCOVERY]
    keys = {folded(word) for word in words}
    if named := [each for each in tools if keys & set(map(folded, (each.name, *each.tags)))]:
        return named
    words = [word.removesuffix("s") or word for word in words]
    texts = (f"{each.name} {each.schema(context).description} {each.tags}".casefold() for each in tools)
    return [each for each, text in zip(tools, texts, strict=True) if words and all(w in text for w in words)]


def _catalog(broker: Broker) -> str:
    return "\n".join(f"{tag}: {names_of(tools)}" for tag, tools in broker.tags.items())
