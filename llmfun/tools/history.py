"""Tools that search what compaction has taken out of the conversation."""

from pydantic import Field

from llmfun.chat import SessionId
from llmfun.errors import ToolError
from llmfun.rag.dialogue import Dialogue
from llmfun.rag.records import Hit, Kind, Query, SearchScope
from llmfun.tools.registry import Parameters, ToolContext, tool
from llmfun.tools.stores import fitting, local_time, use_store

_CAVEAT = "These are summaries of your earlier thinking, not facts. Check them before you rely on them."


class QueryHistory(Parameters):
    text_query: str = Field("", description="Words or names to find.")
    vector_query: str = Field("", description="What you are looking for, as a sentence.")
    top_k: int = Field(5, ge=1)
    max_turn_age: int = Field(0, ge=0, description="Go back at most this many turns. 0 is no limit.")
    session_id: str = Field("", description="Another chat session of this project. Default: this one.")


@tool(
    "Finds the exact words that you and the user said in turns that were compacted away.",
    side="host",
    tags=("dialogue",),
)
async def query_dialogue_history(params: QueryHistory, context: ToolContext) -> str:
    return await _search("dialogue", params, context)


@tool(
    "Finds why you decided things, and what you tried and dropped, in turns that were compacted away.",
    side="host",
    tags=("reasoning",),
)
async def query_reasoning_history(params: QueryHistory, context: ToolContext) -> str:
    return await _search("reasoning", params, context, _CAVEAT)


async def _search(kind: Kind, params: QueryHistory, context: ToolContext, *caveats: str) -> str:
    if not (params.text_query + params.vector_query).strip():
        raise ToolError("Both queries are blank. Give textQuery, vectorQuery or both.")
    dialogue = context.service(Dialogue)
    session = context.session_id if params.session_id in ("", "active") else SessionId(params.session_id)
    scope = SearchScope(kind, await _earliest_turn(params.max_turn_age, session, context))
    limit = min(params.top_k, context.config.tool_limits.max_top_k)
    query = Query(params.text_query, params.vector_query, limit, scope)
    found = await use_store(context, lambda: dialogue.search(session, query))
    if not found.hits:
        since = f" from turn {scope.since_turn} on" if scope.since_turn > 1 else ""
        nothing = f"Nothing matches in the {kind} history{since}. It holds only what was compacted away."
        return "\n".join([nothing, *found.notes])
    blocks = [_block(rank, hit, session) for rank, hit in enumerate(found.hits, 1)]
    return fitting([*caveats, *found.notes], blocks, context)


async def _earliest_turn(max_age: int, session: SessionId, context: ToolContext) -> int:
    """Returns the first turn to search, counted back from this turn or another session's last indexed one."""
    if not max_age:
        return 0
    if session == context.session_id:
        return max(context.turn - max_age, 0)
    summary = await use_store(context, lambda: context.service(Dialogue).summary(session))
    return max(summary.last_turn - max_age, 0)


def _block(rank: int, hit: Hit, session: SessionId) -> str:
    first, last = hit.stored.source.first_turn, hit.stored.source.last_turn
    turns = f"turn {first}" if first == last else f"turns {first}-{last}"
    return f"[{rank}] chat session {session}, {turns}, {local_time(hit.stored.time)}\n{hit.chunk.text}"
