"""The ways to edit files in part. The worker runs them all through one engine."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from llmfun.tools.registry import Parameters, ToolContext, ToolResult, tool
from llmfun.tools.worker_calls import ask_worker
from llmfun_worker.protocol import (
    ApplyDiffRequest,
    ApplyPatchRequest,
    EditLinesRequest,
    SearchAndReplaceRequest,
)

_MOST_EDITS = 100
_TEXT = {"type": "string"}
# Written out, as the generated schema is three times as long, and every request carries it.
_MORE = {
    "description": "Further edits, all or none. path is optional.",
    "type": "array",
    "items": {"type": "object", "properties": dict.fromkeys(("path", "search", "replace"), _TEXT)},
}


class _FurtherEdit(Parameters):
    path: str = ""  # By default, that of the edit before it.
    search: str
    replace: str
    replace_all: bool = False


class SearchAndReplace(Parameters):
    path: str
    search: str
    replace: str
    replace_all: bool = False
    more: Annotated[list[_FurtherEdit], Field(max_length=_MOST_EDITS - 1), WithJsonSchema(_MORE)] = []  # noqa: RUF012 - pydantic copies it
    dry_run: SkipJsonSchema[bool] = False


class ApplyPatch(Parameters):
    patch: str


class ApplyDiff(Parameters):
    path: str
    diff: str
    dry_run: bool = False
    fuzzy: bool = Field(True, description="Tolerate differences in indentation.")


class _LineEdit(Parameters):
    path: str
    content: str = Field(description="Whole lines. Empty to remove.")
    mode: Literal["replace", "remove", "insert_before", "insert_after", "append"] = Field(
        "replace", description="append is insert_after."
    )
    line_count: int | None = Field(
        None, alias="count", description="How many lines the target has. Default: 1, or as matched."
    )
    dry_run: bool = False


class EditFileByMarker(_LineEdit):
    marker: str
    match_index: int | None = Field(None, description="Which of several matches, from 1.")
    replace_all: bool = False
    scope_start: int | None = Field(None, description="The first line to search.")
    scope_end: int | None = Field(None, description="The last line to search.")


class EditFile(_LineEdit):
    start_line: int | None = None
    verify_content: str = Field("", description="If given, the target lines must equal it.")
    # Upstream's editFile can also find its target by text. We accept that, but only other tools offer it.
    marker: SkipJsonSchema[str] = ""
    search_content: SkipJsonSchema[str] = ""
    match_index: SkipJsonSchema[int | None] = None
    replace_all: SkipJsonSchema[bool] = False
    scope_start: SkipJsonSchema[int | None] = None
    scope_end: SkipJsonSchema[int | None] = None


@tool(
    "Replace text in a file. Copy search exactly; it must occur once, unless replaceAll.",
    side="sandbox",
    writes=True,
)
async def search_and_replace(params: SearchAndReplace, context: ToolContext) -> ToolResult:
    path, more = params.path, []
    for edit in params.more:
        more.append((path := edit.path or path, edit.search, edit.replace, edit.replace_all))
    request = SearchAndReplaceRequest(
        path=params.path,
        search=params.search,
        replace=params.replace,
        replace_all=params.replace_all,
        more=more,
        dry_run=params.dry_run,
    )
    return await ask_worker(context, request)


search_and_replace = dataclasses.replace(search_and_replace, advanced=("more",))


@tool(
    "Add, update, move and delete files, all or none, with a patch in the *** Begin Patch format.",
    side="sandbox",
    tags=("workarea",),
    writes=True,
)
async def apply_patch(params: ApplyPatch, context: ToolContext) -> ToolResult:
    return await ask_worker(context, ApplyPatchRequest(patch=params.patch, folder=""))


@tool(
    "Apply a unified diff to one file: all hunks or none. Hunks are found by content; numbers are hints.",
    side="sandbox",
    tags=("workarea",),
    writes=True,
)
async def apply_diff(params: ApplyDiff, context: ToolContext) -> ToolResult:
    request = ApplyDiffRequest(path=params.path, diff=params.diff, fuzzy=params.fuzzy, dry_run=params.dry_run)
    return await ask_worker(context, request)


@tool(
    "Replace, remove or insert lines at startLine, counted from 1.",
    side="sandbox",
    tags=("workarea",),
    writes=True,
)
async def edit_file(params: EditFile, context: ToolContext) -> ToolResult:
    request = _line_edit(params, params.start_line, params.verify_content, params.search_content)
    return await ask_worker(context, request)


@tool(
    "Replace, remove or insert whole lines at the line that contains marker.",
    side="sandbox",
    tags=("workarea",),
    writes=True,
)
async def edit_file_by_marker(params: EditFileByMarker, context: ToolContext) -> ToolResult:
    return await ask_worker(context, _line_edit(params))


def _line_edit(
    params: EditFile | EditFileByMarker, start_line: int | None = None, verify: str = "", search: str = ""
) -> EditLinesRequest:
    return EditLinesRequest(
        path=params.path,
        dry_run=params.dry_run,
        content=params.content,
        mode=params.mode,
        start_line=start_line,
        line_count=params.line_count,
        verify_content=verify,
        marker=params.marker,
        search_content=search,
        match_index=params.match_index,
        replace_all=params.replace_all,
        scope_start=params.scope_start,
        scope_end=params.scope_end,
    )
