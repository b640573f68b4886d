"""`llmfun mcp`: serves the sandbox's tools to any MCP client."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from typer import Option

from llmfun.cli import common, stopping
from llmfun.cli.options import AsJson, ProjectOptions, SandboxOptions, SessionRef
from llmfun.errors import UsageError

if TYPE_CHECKING:
    from llmfun.app import App
    from llmfun.chat import ToolSchema
    from llmfun.tools.registry import Tool

Patterns = list[str] | None
_SKILL_TOKENS = 4000  # A client does not say how large its window is.


@common.command
def mcp(
    project: ProjectOptions,
    sandbox: SandboxOptions,
    stdio: Annotated[bool, Option("--stdio", help="Serve on standard input and output.")] = False,
    list_tools: Annotated[bool, Option("--list-tools", help="Print the tools on offer.")] = False,
    include: Annotated[Patterns, Option(metavar="REGEX", help="Offer only the tools that match.")] = None,
    exclude: Annotated[Patterns, Option(metavar="REGEX", help="Leave out the tools that match.")] = None,
    new: Annotated[bool, Option("--new", help="Work in a new chat session.")] = False,
    session: SessionRef = None,
    as_json: AsJson = False,
) -> int:
    """Serve the sandbox's tools to an MCP client. Review its work with diff and apply."""
    from llmfun.config.sections.tools import NameFilter
    from llmfun.mcp.toolset import described_tools

    if stdio == list_tools:
        raise UsageError("Give one of --stdio and --list-tools.")
    names = NameFilter(include=tuple(include or ()), exclude=tuple(exclude or ()))

    async def work() -> int:
        async with common.opened(project, sandbox, quiet=True) as app:
            tools = await described_tools(app, names)
            if not tools:
                raise UsageError("No tool is left to offer. Check --include, --exclude and toolFilter.")
            if stdio:
                return await _serve(app, tools, session, new)
        schemas = [schema for _, schema in tools]
        if as_json:
            common.print_json(
                [{"name": s.name, "description": s.description, "inputSchema": s.parameters} for s in schemas]
            )
        else:
            print("\n".join(f"{schema.name:<22} {schema.description}" for schema in schemas))
        return 0

    return asyncio.run(work())


async def _serve(app: "App", tools: list[tuple["Tool", "ToolSchema"]], session: str | None, new: bool) -> int:
    from llmfun.agent.context.prompt import describe_setup
    from llmfun.mcp.server import serve
    from llmfun.mcp.stdio import Wire
    from llmfun.mcp.toolset import Toolset

    app.check_settings(model=False)
    if session is not None:
        app.sessions.find(session)  # Fail now on a wrong name: clients show a failed start to the user.
    wire, toolset, codes = Wire(), Toolset(app, session, new=new), [0]

    def stop(code: int) -> None:
        codes.append(code)
        wire.stop()

    stopping.on_stop_signal(stop)
    skills = app.skills.prompt(_SKILL_TOKENS) if any(tool.name == "loadSkill" for tool, _ in tools) else ""
    setup = describe_setup(
        app.setup.plan if app.setup else None, [tool.name for tool, _ in tools], app.prompts
    )
    instructions = "\n\n".join(filter(None, (app.prompts.render("MCP.md", skills=skills), setup)))
    try:
        await serve(tools, toolset, instructions, wire)
    finally:
        await toolset.close()
    return codes[-1]
