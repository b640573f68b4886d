"""Tools over the RAG databases. None opens a host path that the model chose."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from pydantic import Field

from llmfun.environments.environment import in_workarea
from llmfun.errors import SandboxError, StoreError, ToolError
from llmfun.rag.knowledge import EVERY_DATABASE, Knowledge, LoadResult
from llmfun.rag.records import Hit, Query, Stored
from llmfun.text import cut_end, size_of
from llmfun.tools.registry import Parameters, ToolContext, tool
from llmfun.tools.stores import fitting, use_store
from llmfun.tools.worker_calls import read_bytes

if TYPE_CHECKING:
    from llmfun.rag.index import Index

T = TypeVar("T")
_TAGS = ("rag",)
_MAX_CONTENT_BYTES = 1 << 20
_STALE = " [stale: the file has changed since it was indexed]"


class InDatabase(Parameters):
    database: str = Field(EVERY_DATABASE, description="A name from listRAGDatabases, or * for all.")


class Search(InDatabase):
    top_k: int = Field(5, ge=1)


class QuerySemantic(Search):
    vector_query: str = Field(description="What you are looking for, as a sentence.")


class QueryTextSearch(Search):
    text_query: str = Field(description='Words, identifiers or their parts, "a phrase", or a prefix*.')


class QueryBestMatch(Search):
    text_query: str = Field("", description="Words or identifiers.")
    vector_query: str = Field("", description="The same need, as a sentence. Default: textQuery.")


class OneSource(InDatabase):
    file_path: str = Field(description="A source's path or topic. The end of a path is enough.")


class QueryReadFile(OneSource):
    line_number: int = Field(ge=1)
    append_loc: bool = Field(True, description="Number the lines.")


class ReadRagSource(OneSource):
    max_bytes: int = Field(65536, ge=1)


class ListRagSources(InDatabase):
    filter: str = Field("", description="A part of the name, in any letter case.")
    limit: int = Field(50, ge=1)


class LoadFile(Parameters):
    path: str


class RagTopic(Parameters):
    topic: str = Field(description="Letters, digits and underscores.")


class LoadContent(RagTopic):
    content: str


@tool("Searches the indexed code and documents by meaning.", side="host", tags=_TAGS)
async def query_semantic(params: QuerySemantic, context: ToolContext) -> str:
    return await _search("", params.vector_query, params, context)


@tool("Searches the indexed code and documents for any of some words.", side="host", tags=_TAGS)
async def query_text_search(params: QueryTextSearch, context: ToolContext) -> str:
    return await _search(params.text_query, "", params, context)


@tool("Searches the indexed code and documents by words and meaning. Try it first.", side="host", tags=_TAGS)
async def query_best_match(params: QueryBestMatch, context: ToolContext) -> str:
    words, meaning = params.text_query.strip(), params.vector_query.strip()
    return await _search(words or meaning, meaning or words, params, context)


@tool("Shows the indexed chunk that holds a line of a source.", side="host", tags=_TAGS)
async def query_read_file(params: QueryReadFile, context: ToolContext) -> str:
    index, stored = await _source(params, context)
    chunks = await use_store(context, lambda: index.chunks(stored.source))
    line, last = params.line_number, max((chunk.end_line for chunk in chunks), default=0)
    if line > last:
        raise ToolError(
            f"The indexed text of {params.file_path} ends at line {last}. Ask for an earlier line."
        )
    # A blank line between two chunks is in neither.
    onward = [chunk for chunk in chunks if chunk.end_line >= line]
    holding = [chunk for chunk in onward if chunk.start_line <= line] or onward[:1]
    hits = await use_store(context, lambda: index.hits_of(stored, holding))
    return fitting([], await _blocks(hits, context, numbered=params.append_loc), context)


@tool("Reads a whole source as it was indexed.", side="host", tags=_TAGS)
async def read_rag_source(params: ReadRagSource, context: ToolContext) -> str:
    index, stored = await _source(params, context)
    text = await use_store(context, lambda: index.text(stored.source))
    stale = _STALE if await _is_stale(stored, index.name, context) else ""
    heading = f"{_name(stored, context)} (database {index.name}){stale}\n"
    limit = min(max(params.max_bytes, 1024), context.result_bytes - len(heading.encode()))
    return heading + cut_end(text, limit, "Read on with queryReadFile.")


@tool("Lists the RAG databases.", side="host", tags=_TAGS)
async def list_rag_databases(params: Parameters, context: ToolContext) -> str:
    def describe(index: "Index", role: str) -> str:
        try:
            size = f"{index.chunk_count():,} chunks"
        except StoreError as error:
            size = f"unusable: {error}"
        return f"{index.name} ({role}, {size}) {index.description}".rstrip()

    primary, *others = await _use(context, Knowledge.indexes)
    roles = [(primary, "primary"), *((index, "read-only") for index in others)]
    return await use_store(context, lambda: "\n".join(describe(*pair) for pair in roles))


@tool("Lists the indexed files and topics.", side="host", tags=_TAGS)
async def list_rag_sources(params: ListRagSources, context: ToolContext) -> str:
    lines = [
        f"{index.name}: {name} ({stored.source.kind}, {stored.chunks} chunks)"
        for index, stored in await _use(context, lambda knowledge: knowledge.sources(params.database))
        if params.filter.casefold() in (name := _name(stored, context)).casefold()
    ]
    more = [f"[{len(lines) - params.limit} more. Narrow the filter.]"] if len(lines) > params.limit else []
    return "\n".join(lines[: params.limit] + more) or "No source matches."


@tool("Indexes a text, PDF or Office file of the workarea.", side="host", tags=_TAGS, writes=True)
async def load_file_to_rag(params: LoadFile, context: ToolContext) -> str:
    from llmfun.rag.documents.formats import Unreadable
    from llmfun.rag.reading import size_limit

    name = in_workarea(params.path)
    if name.startswith("/") or name.split("/")[0] == "..":
        raise ToolError(f"{params.path} is outside the workarea. Give a path inside it.")
    data = await read_bytes(context, name, size_limit(name, context.config.rag_config))

    def put(knowledge: Knowledge) -> LoadResult:
        try:
            return knowledge.put_file(name, data)
        except Unreadable as error:
            raise ToolError(f"{params.path} was not indexed: {error}") from error

    return _describe(await _use(context, put))


@tool("Indexes text under a topic, replacing what the topic held.", side="host", tags=_TAGS, writes=True)
async def load_content_to_rag(params: LoadContent, context: ToolContext) -> str:
    _check_topic(params.topic, context)
    if not params.content.strip() or size_of(params.content) > _MAX_CONTENT_BYTES:
        raise ToolError(
            "The content is blank or over 1 MiB. Give some text, and split a long one into topics."
        )
    return _describe(await _use(context, lambda rag: rag.put_topic(params.topic, params.content, "agent")))


@tool("Removes a topic that loadContentToRAG made.", side="host", tags=_TAGS, writes=True)
async def remove_topic_from_rag(params: RagTopic, context: ToolContext) -> str:
    _check_topic(params.topic, context)
    if not await _use(context, lambda knowledge: knowledge.remove_topic(params.topic)):
        raise ToolError(f"The primary database has no topic {params.topic}. listRAGSources lists them.")
    return f"Removed {params.topic}."


async def _use(context: ToolContext, work: Callable[[Knowledge], T]) -> T:
    knowledge = context.service(Knowledge)
    return await use_store(context, lambda: work(knowledge))


async def _search(words: str, meaning: str, params: Search, context: ToolContext) -> str:
    if not (words + meaning).strip():
        raise ToolError("The query is blank. Give some words to search for.")
    query = Query(words, meaning, min(params.top_k, context.config.tool_limits.max_top_k))
    found = await _use(context, lambda knowledge: knowledge.search(query, params.database))
    for note in found.notes:
        context.service(Knowledge).warn_once(note)
    if found.hits:
        return fitting(found.notes, await _blocks(found.hits, context), context)
    if await _use(context, lambda knowledge: knowledge.sources(params.database)):
        return "\n".join(["Nothing matches. Try other words, or grepFiles.", *found.notes])
    return "\n".join(["Nothing is indexed, so use grepFiles instead.", *found.notes])


async def _blocks(hits: Sequence[Hit], context: ToolContext, *, numbered: bool = False) -> list[str]:
    databases = {hit.stored: hit.database for hit in hits}
    stale = {stored: await _is_stale(stored, database, context) for stored, database in databases.items()}
    blocks = []
    for rank, hit in enumerate(hits, 1):
        chunk, lines = hit.chunk, hit.chunk.text.split("\n")
        if numbered:
            lines = [f"{number}→{line}" for number, line in enumerate(lines, chunk.start_line)]
        where = f"{hit.where(context.service(Knowledge).project.root)} (database {hit.database})"
        blocks.append("\n".join([f"[{rank}] {where}{_STALE if stale[hit.stored] else ''}", *lines]))
    return blocks


async def _is_stale(stored: Stored, database: str, context: ToolContext) -> bool:
    """Returns True if a source changed after indexing. A project file is compared in the workarea."""
    from llmfun.rag.reading import is_indexed_as, size_limit

    name = _name(stored, context)
    if stored.source.kind == "file" and not name.startswith("/"):
        try:
            data = await read_bytes(context, name, size_limit(name, context.config.rag_config))
            return not await use_store(context, lambda: is_indexed_as(stored, data))
        except (ToolError, SandboxError) as error:
            removed = isinstance(error, ToolError) and not await context.workarea.is_ignored(name)
            if removed or stored.source.owner == "agent":
                return True
    return await _use(context, lambda knowledge: knowledge.differs_on_disk(stored, database))


async def _source(params: OneSource, context: ToolContext) -> tuple["Index", Stored]:
    wanted = in_workarea(params.file_path)
    sources = await _use(context, lambda knowledge: knowledge.sources(params.database))
    exact = [pair for pair in sources if wanted in (_name(pair[1], context), pair[1].source.key)]
    matches = exact[:1] or [pair for pair in sources if pair[1].source.key.endswith(f"/{wanted}")]
    names = sorted({_name(stored, context) for _, stored in matches})
    if not names:
        raise ToolError(f"{params.file_path} is not indexed. listRAGSources shows what is.")
    if len(names) > 1:
        raise ToolError(f"{params.file_path} fits several sources. Name one: {', '.join(names[:10])}.")
    return matches[0]


def _name(stored: Stored, context: ToolContext) -> str:
    return stored.source.name(context.service(Knowledge).project.root)


def _check_topic(topic: str, context: ToolContext) -> None:
    longest = context.config.tool_limits.max_topic_length
    if not re.fullmatch("[A-Za-z0-9_]+", topic) or len(topic) > longest:
        raise ToolError(f"That is not a topic name. Use up to {longest} letters, digits and underscores.")


def _describe(loaded: LoadResult) -> str:
    text = f"Indexed {loaded.chunks} chunks. {loaded.warning}".rstrip()
    if loaded.problem:
        text += f" Only text search will find them, because there is no embedder: {loaded.problem}"
    if loaded.pruned:
        text += f" To make room, these were removed: {', '.join(loaded.pruned)}."
    return text
