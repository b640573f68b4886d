"""Reads a run's task and its `--input` texts: from files, pipes and standard input, within limits."""

import fcntl
import sys
import termios
from contextlib import suppress
from pathlib import Path

from llmfun import logs
from llmfun.agent.inputs import Input
from llmfun.cli.options import TaskOptions
from llmfun.errors import UsageError
from llmfun.invocation import Invocation
from llmfun.project.typed_paths import read_typed
from llmfun.text import decode_text, revealed

MAX_TASK_BYTES = 4 << 20
MAX_INPUT_BYTES = 16 << 20  # For all of a run's inputs together.
MAX_INPUTS = 16
_STDIN = Path("-")
_STDIN_NAMES = (_STDIN, Path("/dev/stdin"), Path("/dev/fd/0"), Path("/proc/self/fd/0"))


def read_task(prompt: str | None, options: TaskOptions, invocation: Invocation) -> str | None:
    """Returns the text of `-p` or `--prompt-file`, or None if neither was given. Call it first."""
    if prompt is not None and options.prompt_file:
        raise UsageError("The task was given twice, once with --prompt-file. For data, use --input.")
    if _stdin_uses(prompt, options) > 1:
        raise UsageError("Standard input can be read only once. Give the other text as a file.")
    if not (path := _STDIN if prompt == "-" else options.prompt_file):
        return prompt
    data = _read_instructions(path, invocation)
    if len(data) > MAX_TASK_BYTES:
        raise UsageError(
            f"The task in {_name(path)} is over the limit of {MAX_TASK_BYTES >> 20} MiB. "
            "Shorten it, and give long texts with --input."
        )
    text = _decoded(path, data)
    if options.prompt_file and not text.strip():
        raise UsageError(f"There is no task, as {_name(path)} is empty. Write the task there.")
    return text


def read_inputs(options: TaskOptions, invocation: Invocation) -> tuple[Input, ...]:
    """Returns each `--input`, with secrets masked and invisible characters spelt out."""
    if not (paths := options.inputs):
        return ()
    if len(paths) > MAX_INPUTS:
        raise UsageError(f"A run takes at most {MAX_INPUTS} of --input. Join some of the files into one.")
    from llmfun.check.redaction import Redactor

    redactor = Redactor(invocation.config, invocation.project.root)
    inputs, left = [], MAX_INPUT_BYTES
    for path in paths:
        data = _read(path, left, invocation)
        if (left := left - len(data)) < 0:
            raise UsageError(
                f"With {_name(path)}, the inputs are over the limit of {MAX_INPUT_BYTES >> 20} MiB. "
                "Give the part that matters, as with `tail -c 1000000`."
            )
        text = revealed(redactor.without_secrets(_decoded(path, data)))
        if not text.strip():
            logs.warning(f"The input from {_name(path)} is empty.")
        is_stream = path in _STDIN_NAMES or path.parent == Path("/dev/fd")
        inputs.append(Input(revealed(_name(path) if is_stream else path.name), text))
    return tuple(inputs)


def reads_stdin(prompt: str | None, options: TaskOptions) -> bool:
    return _stdin_uses(prompt, options) > 0


def warn_of_unread_stdin(*, takes_input: bool = True) -> bool:
    """Warns if data is waiting on standard input, and returns True if so. It never waits, or reads any."""
    waiting = bytearray(4)
    with suppress(OSError, ValueError):  # /dev/null has no count, and a replaced stream no descriptor.
        if not sys.stdin.isatty():
            fcntl.ioctl(sys.stdin.fileno(), termios.FIONREAD, waiting)
    if any(waiting):
        advice = "To give it to the model, add `--input -`." if takes_input else "A ! command reads none."
        logs.warning(f"Standard input holds data, which this run ignores. {advice}")
    return any(waiting)


def _stdin_uses(prompt: str | None, options: TaskOptions) -> int:
    return (prompt == "-") + sum(
        path in _STDIN_NAMES for path in (options.prompt_file, *(options.inputs or ()))
    )


def _name(path: Path) -> str:
    return "standard input" if path in _STDIN_NAMES else str(path)


def _read(path: Path, limit: int, invocation: Invocation) -> bytes:
    if path in _STDIN_NAMES:
        return sys.stdin.buffer.read(limit + 1)
    return read_typed(path, limit, invocation.project.root, invocation.config)


def _read_instructions(path: Path, invocation: Invocation) -> bytes:
    """With `--instructions-from`, a task's file in the checkout is read as that commit has it."""
    if path in _STDIN_NAMES or (pinned := invocation.instruction_file(path)) == path:
        return _read(path, MAX_TASK_BYTES, invocation)
    return read_typed(pinned, MAX_TASK_BYTES, invocation.instructions_root, invocation.config)


def _decoded(path: Path, data: bytes) -> str:
    if "\0" in (text := decode_text(data)):
        raise UsageError(
            f"The data in {_name(path)} is not text, as it has NUL bytes. Convert it to UTF-8, "
            "or for an image use --attach."
        )
    return text
