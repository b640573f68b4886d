"""Serves a toolset over MCP. A client cannot apply changes to the project: only the user can."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, cast

import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from llmfun.chat import ToolSchema
from llmfun.mcp.exchange import Exchange, converse
from llmfun.mcp.stdio import Wire
from llmfun.mcp.toolset import Toolset
from llmfun.text import encodable
from llmfun.tools.dependencies import install_dependencies
from llmfun.tools.registry import Tool, ToolResult


async def serve(
    tools: Sequence[tuple[Tool, ToolSchema]], toolset: Toolset, instructions: str, wire: Wire
) -> None:
    """Answers MCP requests until the input ends."""
    by_name = {tool.name: tool for tool, _ in tools}

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_describe(tool, schema) for tool, schema in tools])

    async def call_tool(
        context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if request.name not in by_name:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named {request.name[:80]!r}.")

        async def report(seconds: float, message: str) -> None:  # It does nothing unless the client asked.
            await context.session.report_progress(seconds, message=encodable(message))

        return _content(await toolset.call(by_name[request.name], request.arguments or {}, report))

    async def list_resources(*_: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])

    async def list_templates(*_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def list_prompts(*_: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[])

    server = Server(
        "llmfun",
        version=version("llmfun"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_list_prompts=list_prompts,
    )
    await converse(wire, partial(_connect, server))


async def _connect(server: Server[Any], exchange: Exchange) -> None:
    async with stdio_server(cast(Any, exchange), cast(Any, exchange)) as (requests, replies):
        await server.run(requests, replies, server.create_initialization_options())


def _describe(tool: Tool, schema: ToolSchema) -> types.Tool:
    runs_code = not {"command", "script"}.isdisjoint(schema.parameters.get("properties", ()))
    runs_code |= tool is install_dependencies
    hints = types.ToolAnnotations(
        read_only_hint=not tool.writes,
        destructive_hint=tool.writes,
        open_world_hint=runs_code,  # Code can reach the allowed hosts.
    )
    return types.Tool(
        name=tool.name,
        description=schema.description,
        input_schema=dict(schema.parameters),
        annotations=hints,
    )


def _content(result: ToolResult) -> types.CallToolResult:
    images = (types.ImageContent(data=image.base64, mime_type=image.media_type) for image in result.images)
    text = types.TextContent(text=encodable(result.text))
    return types.CallToolResult(content=[text, *images], is_error=not result.ok)
