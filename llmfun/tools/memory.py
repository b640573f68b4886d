"""Tools over memory: notes that outlive a chat session."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import Field

from llmfun.errors import ToolError
from llmfun.memory.store import Memory
from llmfun.tools.registry import Parameters, ToolContext, tool
from llmfun.tools.stores import local_time, use_store

T = TypeVar("T")
_TAGS = ("memory",)


class OneTopic(Parameters):
    topic: str = Field(description="Letters, digits and underscores, such as build_tips.")


class WriteMemory(OneTopic):
    content: str = Field(description="Markdown. Its first line should say what the topic holds.")


class GetMemoryTopics(Parameters):
    query: str = Field("", description="List only the topics with some of these words, best first.")


@tool(
    "Saves a note for later chat sessions, replacing the whole topic.", side="host", tags=_TAGS, writes=True
)
async def write_memory(params: WriteMemory, context: ToolContext) -> str:
    archived = await _use(context, lambda memory: memory.write(params.topic, params.content, context.agent))
    return f"OK. Memory was full, so this was archived: {', '.join(archived)}." if archived else "OK"


@tool("Reads a memory topic.", side="host", tags=_TAGS)
async def read_memory(params: OneTopic, context: ToolContext) -> str:
    topic = await _use(context, lambda memory: memory.read(params.topic, context.agent))
    if topic is None:
        raise await _missing(params.topic, context)
    return topic.text


@tool("Removes a memory topic that is wrong or no longer useful.", side="host", tags=_TAGS, writes=True)
async def remove_memory(params: OneTopic, context: ToolContext) -> str:
    if not await _use(context, lambda memory: memory.remove(params.topic, context.agent)):
        raise await _missing(params.topic, context)
    return "OK"


@tool("Lists memory topics, newest first, each with its author and first line.", side="host", tags=_TAGS)
async def get_memory_topics(params: GetMemoryTopics, context: ToolContext) -> str:
    if params.query.strip():
        found = await _use(
            context, lambda memory: memory.search(params.query, context.config.tool_limits.max_top_k)
        )
        topics = [topic for topic, _ in found]
    else:
        topics = await _use(context, Memory.topics)
    lines = [f"{t.name} ({local_time(t.modified)}, by {t.author}): {t.summary}" for t in topics]
    return "\n".join(lines) or ("No topic matches." if params.query.strip() else "Memory is empty.")


async def _use(context: ToolContext, work: Callable[[Memory], T]) -> T:
    if context.config.no_memory:
        raise ToolError("Memory is turned off for this run. Go on without it.")
    memory = context.service(Memory)
    return await use_store(context, lambda: work(memory))


async def _missing(name: str, context: ToolContext) -> ToolError:
    similar = [topic.name for topic, _ in await _use(context, lambda memory: memory.search(name, 3))]
    advice = f"Similar topics: {', '.join(similar)}." if similar else "getMemoryTopics lists them."
    return ToolError(f"There is no memory topic {name}. {advice}")
