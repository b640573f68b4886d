"""Words a command's result for the model, and shows its output as it comes."""

import asyncio
import codecs
from dataclasses import replace

from llmfun.events import ToolOutput
from llmfun.sandbox.base import CommandResult, Stream
from llmfun.text import cut_middle, size_of
from llmfun.tools.output import without_terminal_effects
from llmfun.tools.registry import ToolContext, ToolResult

_ENDINGS = {
    "timeout": "Timed out: the command was stopped at its time limit.",
    "out_of_memory": "Out of memory: the command was killed.",
    "disk_limit": "Out of disk: the command was stopped.",
}
_EXITED, NO_OUTPUT = "Exit code {}.", "(no output)"
_REST = "Output was cut. To see the rest, pipe the command through grep, head or tail."
_FRAMING_BYTES = 100  # The exit code, the streams' labels, and the marks where they were cut.
_NOTE_BYTES = 400

# Limits on live output, which no command can raise.
INTERVAL_SECONDS = 0.1
EVENT_BYTES = 4096
TOTAL_BYTES = 1 << 20
_SKIPPED = "\n[... output skipped ...]\n"
_ENDED = "\n[... live output ends here; the command goes on ...]\n"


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
