"""Tools that run commands, show their output as it comes, and describe where they run."""

import asyncio
import codecs
import time
from dataclasses import dataclass, replace

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from llmfun.chat import ToolSchema
from llmfun.environments.environment import Environment
from llmfun.errors import ToolError, UsageError
from llmfun.events import Notice, ToolOutput
from llmfun.sandbox.base import Command, CommandResult, Sandbox, Stream
from llmfun.text import cut_end, cut_middle, size_of
from llmfun.tools.output import without_terminal_effects
from llmfun.tools.registry import Parameters, Tool, ToolContext, ToolResult, tool
from llmfun.tools.worker_calls import ask_worker
from llmfun_worker.protocol import CurrentDateTimeRequest

_ENDINGS = {
    "timeout": "Timed out: the command was stopped at its time limit.",
    "out_of_memory": "Out of memory: the command was killed.",
    "disk_limit": "Out of disk: the command was stopped.",
}
_EXITED, NO_OUTPUT = "Exit code {}.", "(no output)"
_REST = "Output was cut. To see the rest, pipe the command through grep, head or tail."
_FRAMING_BYTES = 100  # The exit code, the streams' labels, and the marks where they were cut.
_NOTE_BYTES = 400
_SETUP_BYTES = 1000
_SHIPPED_IMAGES = "llmfun/"
_SMALL_RESULT_BYTES = 8000  # A window this small has no room for a choice of environments.

# Limits on live output, which no command can raise.
INTERVAL_SECONDS = 0.1
EVENT_BYTES = 4096
TOTAL_BYTES = 1 << 20
_SKIPPED = "\n[... output skipped ...]\n"
_ENDED = "\n[... live output ends here; the command goes on ...]\n"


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
        and (each.image != _SHIPPED_IMAGES + each.tag or each.privileges or set(each.capabilities) - has)
    ]


def _describe_execute_command(context: ToolContext) -> str:
    current = context.workarea.current
    has_bash = current.image.startswith(_SHIPPED_IMAGES) and not (current.dockerfile or current.names_shell)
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


def output_bytes(context: ToolContext) -> int:
    """Returns how many bytes of a stream the worker should keep, leaving room in the result for notes."""
    room = max(context.result_bytes - _NOTE_BYTES, context.result_bytes // 2)
    return min(room, context.config.sandbox_config.max_output_bytes)


def tool_result(result: CommandResult, context: ToolContext, **notes: float) -> ToolResult:
    if context.for_model:
        stdout, stderr = map(without_terminal_effects, (result.stdout, result.stderr))
        result = replace(result, stdout=stdout, stderr=stderr)
    text, exited = format_result(result, context.result_bytes), result.ending == "exited"
    return ToolResult(text, ok=exited, exit_code=result.exit_code, notes={"ending": result.ending, **notes})


def format_result(result: CommandResult, limit: int | None = None) -> str:
    """Returns a command's result as text for the model, in at most `limit` bytes.

    It leaves the duration out, so that the loop can tell when a repeated command gave the same result.
    """
    heading = _ENDINGS.get(result.ending, _EXITED.format(result.exit_code))
    stdout, stderr = result.stdout.rstrip("\n"), result.stderr.rstrip("\n")
    notes = result.notes
    if limit is not None:
        room = limit - _FRAMING_BYTES - size_of("\n".join((heading, *notes)))
        if size_of(stdout) + size_of(stderr) > room:
            stdout, stderr = _share(stdout, stderr, room - size_of(_REST))
            notes = (*notes, _REST)
    streams = [stdout, stderr and f"stderr:\n{stderr}"] if stdout or stderr else [NO_OUTPUT]
    return "\n".join(filter(None, (heading, *streams, *notes)))


def without_heading(text: str, exit_code: int) -> str:
    """Removes `format_result`'s exit code line, for a front end that shows the code itself."""
    return text.removeprefix(f"{_EXITED.format(exit_code)}\n").removeprefix(NO_OUTPUT)


def _share(stdout: str, stderr: str, room: int) -> tuple[str, str]:
    """Cuts two streams to fit `room`. Each gets half, plus whatever the other does not use."""
    stderr = cut_middle(stderr, max(room // 2, room - size_of(stdout))) if stderr else ""
    return cut_middle(stdout, room - size_of(stderr)) if stdout else "", stderr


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


class LiveOutput:
    """Turns a command's output into `ToolOutput` events: at most one per interval, with the newest bytes."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._pending = b""
        self._skipped = False
        self._sent = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, stream: Stream, data: bytes) -> None:
        if self._sent >= TOTAL_BYTES:
            return
        self._skipped |= len(self._pending) + len(data) > EVENT_BYTES
        self._pending = (self._pending + data[-EVENT_BYTES:])[-EVENT_BYTES:]
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(INTERVAL_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer is None:
            return
        self._timer.cancel()
        self._sent += len(self._pending)
        text = (_SKIPPED if self._skipped else "") + self._decoder.decode(self._pending)
        if self._sent >= TOTAL_BYTES:
            text += _ENDED
        self._timer, self._pending, self._skipped = None, b"", False
        self._context.emit(ToolOutput(self._context.call_id, text, agent=self._context.agent))
