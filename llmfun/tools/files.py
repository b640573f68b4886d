"""Tools that read, write, list and search the workarea's files.

A parameter marked `SkipJsonSchema` is one of upstream's: it is accepted, but costs no tokens in the prompt.
"""

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from llmfun.tools.registry import Parameters, ToolContext, ToolResult, tool
from llmfun.tools.worker_calls import ask_worker
from llmfun_worker.protocol import (
    CountLinesInFileRequest,
    GrepFilesRequest,
    ListDirectoryRequest,
    Md5HashFileRequest,
    ReadFileRequest,
    RemoveFileRequest,
    WriteFileRequest,
)

_MOST_CONTEXT = 100


class OneFile(Parameters):
    path: str


class ReadFile(OneFile):
    start_line: int | None = None
    count: int | None = None
    append_loc: SkipJsonSchema[bool] = True


class WriteFile(OneFile):
    content: str


class RemoveFile(OneFile):
    recursive: bool = Field(False, description="Needed for a folder that is not empty.")


class ListDirectory(Parameters):
    path: str = "."
    recursive: bool = False
    glob: SkipJsonSchema[str] = ""


class GrepFiles(Parameters):
    pattern: str
    path: str = "."
    glob: str | None = Field(None, description="Such as *.py")
    context: int | None = Field(None, description="Lines around")
    block: bool = Field(False, description="Also the indented body, to read a function")
    before: SkipJsonSchema[int | None] = None
    after: SkipJsonSchema[int | None] = None
    max_results: SkipJsonSchema[int | None] = None
    ignore_case: SkipJsonSchema[bool] = False
    recursive: SkipJsonSchema[bool] = True


@tool("Read a text file. The N→ before each line is its number, not part of the file.", side="sandbox")
async def read_file(params: ReadFile, context: ToolContext) -> ToolResult:
    count = _at_most(params.count, context.config.tool_limits.read_file_max_lines)
    start, budget = params.start_line or 1, context.result_bytes
    request = ReadFileRequest(
        path=params.path,
        start=start,
        count=count,
        numbered=params.append_loc,
        budget=budget,
        outline=context.for_model and params.start_line is None and params.count is None,
    )
    return await ask_worker(context, request)


@tool("Create a file, or replace all of its content.", side="sandbox", writes=True)
async def write_file(params: WriteFile, context: ToolContext) -> ToolResult:
    return await ask_worker(context, WriteFileRequest(path=params.path, content=params.content))


@tool("Delete a file, link or folder.", side="sandbox", tags=("workarea",), writes=True)
async def remove_file(params: RemoveFile, context: ToolContext) -> ToolResult:
    return await ask_worker(context, RemoveFileRequest(path=params.path, recursive=params.recursive))


@tool("List a folder's files, with their sizes in bytes.", side="sandbox")
async def list_directory(params: ListDirectory, context: ToolContext) -> ToolResult:
    most, budget = context.config.tool_limits.max_dir_entries, context.result_bytes
    request = ListDirectoryRequest(
        path=params.path, recursive=params.recursive, glob=params.glob, most=most, budget=budget
    )
    return await ask_worker(context, request)


@tool("Find lines that match a regular expression. Start it with (?i) to ignore case.", side="sandbox")
async def grep_files(params: GrepFiles, context: ToolContext) -> ToolResult:
    request = GrepFilesRequest(
        path=params.path,
        pattern=params.pattern,
        glob=params.glob,
        ignore_case=params.ignore_case,
        recursive=params.recursive,
        most=_at_most(params.max_results, context.config.tool_limits.grep_max_results),
        budget=context.result_bytes,
        before=_around(params.before, params.context),
        after=_around(params.after, params.context),
        block=params.block,
        compact=context.for_model,
    )
    if (result := await ask_worker(context, request)).text:
        return result
    tracked = await context.workarea.tracked_paths()
    return await ask_worker(context, GrepFilesRequest(**{**vars(request), "tracked": tracked}))


@tool("Count a file's lines.", side="sandbox", tags=("workarea",))
async def count_lines_in_file(params: OneFile, context: ToolContext) -> ToolResult:
    return await ask_worker(context, CountLinesInFileRequest(path=params.path))


@tool("Give a file's MD5 hash.", side="sandbox", tags=("workarea",))
async def md5_hash_file(params: OneFile, context: ToolContext) -> ToolResult:
    return await ask_worker(context, Md5HashFileRequest(path=params.path))


def _around(one_side: int | None, both: int | None) -> int:
    return min(max((both or 0) if one_side is None else one_side, 0), _MOST_CONTEXT)


def _at_most(asked: int | None, limit: int) -> int:
    return min(asked, limit) if asked and asked > 0 else limit
