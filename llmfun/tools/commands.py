"""Tools that run commands, and describe where they run."""

import time
from dataclasses import dataclass, replace

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from llmfun.chat import ToolSchema
from llmfun.environments.environment import SHIPPED_PREFIX, Environment
from llmfun.errors import ToolError, UsageError
from llmfun.events import Notice
from llmfun.sandbox.base import Command, CommandResult, Sandbox
from llmfun.text import cut_end, cut_middle
from llmfun.tools.command_output import LiveOutput, output_bytes, tool_result
from llmfun.tools.registry import Parameters, Tool, ToolContext, ToolResult, tool
from llmfun.tools.worker_calls import ask_worker
from llmfun_worker.protocol import CurrentDateTimeRequest

_SETUP_BYTES = 1000
_SMALL_RESULT_BYTES = 8000  # A window this small has no room for a choice of environments.


class CommandLine(Parameters):
    command: str | SkipJsonSchema[list[str]]
    environment_tag: str | None = None  # `CommandTool` describes it, or hides it.


class ExecuteCommand(CommandLine):
    timeout: float | None = Field(None, allow_inf_nan=False)
    session_id: SkipJsonSchema[str] = ""  # Upstream takes it, and ignores it too.


@dataclass(frozen=True)
class CommandTool(Tool):
    """A tool that takes `environmentTag`. It is in the schema only if another environment adds something."""

    @classmethod
    def of(cls, plain: Tool) -> Tool:
        return cls(**{**vars(plain), "advanced": ("environmentTag",)})

    def schema(self, context: ToolContext) -> ToolSchema:
        schema = super().schema(context)
        if not context.for_model:
            return schema
        tags = ", ".join(each.tag for each in _alternatives(context))
        properties = dict(schema.parameters["properties"])
        parameter = properties.pop("environmentTag")
        if tags and context.result_bytes >= _SMALL_RESULT_BYTES:
            text = f"Only if a program is missing: {tags}. Own HOME; first use may take minutes."
            properties["environmentTag"] = {**parameter, "description": text}
        return replace(schema, parameters={**schema.parameters, "properties": properties})


def _alternatives(context: ToolContext) -> list[Environment]:
    """Returns the other environments, without the shipped ones that have nothing more than the current."""
    current = context.workarea.current
    has = {*current.capabilities, *(each.name for each in current.toolchains)}
    return [
        each
        for each in context.workarea.catalog.all()
        if each.tag != current.tag
        and (each.image != SHIPPED_PREFIX + each.tag or each.privileges or set(each.capabilities) - has)
    ]


def _describe_execute_command(context: ToolContext) -> str:
    current = context.workarea.current
    has_bash = current.image.startswith(SHIPPED_PREFIX) and not (current.dockerfile or current.names_shell)
    shell, limit = "bash" if has_bash and context.for_model else "shell", _time_limit(current.timeout)
    return f"Run a {shell} command in the project's root. Time limit: {limit}, or timeout seconds (0: none)."


@CommandTool.of
@tool(_describe_execute_command, side="sandbox", writes=True)
async def execute_command(params: ExecuteCommand, context: ToolContext) -> ToolResult:
    sandbox = await sandbox_for(params, context)
    kept = output_bytes(context)
    command = Command(params.command, params.timeout, kept, sampled=True, prefers_bash=context.for_model)
    live = LiveOutput(context)
    try:
        result = await sandbox.run(command, live)
    finally:
        live.flush()
    limit = sandbox.environment.timeout if params.timeout is None else params.timeout
    result = replace(result, notes=(*result.notes, *_advice(result, limit, context)))
    return tool_result(result, context, seconds=round(result.seconds, 3))


def user_command() -> Tool:
    """Returns `executeCommand` for a line that the user typed, which runs in the environment's own shell."""

    async def run(params: ExecuteCommand, context: ToolContext) -> str | ToolResult:
        return await execute_command.function(params, replace(context, for_model=False))

    return replace(execute_command, function=run)


@tool("List the environments that commands can run in, by environmentTag.", side="host", tags=("env",))
async def list_environments(params: Parameters, context: ToolContext) -> str:
    current = context.workarea.current
    others = [each for each in context.workarea.catalog.all() if each.tag != current.tag]
    lines = [_describe(current, " (current)"), *map(_describe, others)]
    return cut_end("\n".join(lines), context.result_bytes, "Ask the user for the others.")


@tool("Give the user's date and time.", side="sandbox", tags=("env",))
async def current_date_time(params: Parameters, context: ToolContext) -> ToolResult:
    return await ask_worker(context, CurrentDateTimeRequest(utc_offset=time.localtime().tm_gmtoff))


async def sandbox_for(params: CommandLine, context: ToolContext) -> Sandbox:
    """Returns the sandbox that a command asks for. Raises `ToolError` for a bad command or tag."""
    words = [params.command] if isinstance(params.command, str) else params.command
    if not "".join(words).strip():
        raise ToolError('command is empty. Give a shell command, such as "ls".')
    if any("\0" in word for word in words):
        raise ToolError("command has a NUL character, which no shell takes. Remove it.")
    if params.environment_tag:
        _check_tag(params.environment_tag, context)
        await _announce_image(params.environment_tag, context)
    return await context.workarea.sandbox(params.environment_tag or None)


def _advice(result: CommandResult, limit: float, context: ToolContext) -> list[str]:
    if result.ending == "timeout":
        return [f"The limit was {_time_limit(limit)}. Give a larger timeout, or run less at a time."]
    if result.exit_code and (failure := context.workarea.setup_failure):  # The prompt cannot know of it.
        return [cut_middle(f"Setup did not finish: {failure}", min(_SETUP_BYTES, context.result_bytes // 4))]
    hint = result.exit_code and context.workarea.catalog.toolchain_hint(result.stderr or result.stdout)
    return [hint] if hint else []


def _check_tag(tag: str, context: ToolContext) -> None:
    try:
        context.workarea.catalog.get(tag)
    except UsageError as error:
        tags = ", ".join(each.tag for each in context.workarea.catalog.all())
        raise ToolError(f"Nothing ran. Leave environmentTag out, or use one of: {tags}.") from error


async def _announce_image(tag: str, context: ToolContext) -> None:
    if tag != context.workarea.current.tag and await context.workarea.lacks_image(tag):
        text = (
            f"The agent asked for the environment {tag}, whose image must first be built or pulled. "
            "That can take minutes and hundreds of MB. Interrupt the turn to stop it."
        )
        context.emit(Notice(text, "warning"))


def _describe(environment: Environment, mark: str = "") -> str:
    facts = [
        environment.description.strip().rstrip("."),
        environment.capabilities and f"Has {', '.join(environment.capabilities)}",
        f"Image {environment.image}" if environment.is_confined else "Runs on the host, not isolated",
        environment.allow_net and f"Can reach {', '.join(environment.allow_net)}",
        environment.services and f"Runs {', '.join(map(str, environment.services))} on localhost",
        f"Time limit: {_time_limit(environment.timeout)}",
    ]
    return f"{environment.tag}{mark}: " + " ".join(f"{fact}." for fact in facts if fact)


def _time_limit(seconds: float) -> str:
    return f"{seconds:g} s" if seconds > 0 else "none"
