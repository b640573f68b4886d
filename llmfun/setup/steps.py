"""Runs setup's commands. A failure names the command, the end of its output and the next thing to try."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence

from llmfun.environments.environment import WORKAREA
from llmfun.environments.hosts import HOW_TO_ALLOW
from llmfun.errors import ToolError
from llmfun.events import Emit, Notice, Progress
from llmfun.sandbox.base import Command, CommandResult, Sandbox, succeeded
from llmfun.setup.plan import Sourced
from llmfun.text import cut_middle, shorten
from llmfun_worker.protocol import SURVIVORS

_KEPT_BYTES, _ADVISED_BYTES = 256 << 10, 16 << 10
_COMPILER_ERROR = re.compile(r"[\w)]:[0-9]{1,9}: (?:fatal )?error: |^ *error\[E[0-9]{4}\]")
_ERROR_LINES = 12
_SHOWN_LINES, _SHOWN_CHARACTERS = 25, 2500
_FLAG = re.compile(f" {re.escape(HOW_TO_ALLOW)}(--allow-net .*)")
# A word such as `.`, `./cmd/...` or `".[test]"`, unless it is sourced or installed as editable.
_FOLDER_WORD = re.compile(
    rf"""(?<=[\w"'] )(?<!-e )(?<!--editable )["']?(?:{WORKAREA}|\.)(/[\w./-]*)?(?![^\s"'\[;&|)])"""
)
_ADVICE = (
    (
        r"\b(?:gcc|cc|g\+\+|c\+\+)['`]?(?: failed)?:? (?:command )?(?:not found|No such file)|Python\.h",
        "It needs a compiler. Add --env c.",
    ),
    (
        r"fatal error: [\w./+-]+\.h(?:pp)?: No such file|cannot find -l\w|was not found in the pkg-config"
        r"|Could NOT find \w|cannot open shared object file|_config executable not found",
        "It needs a system library. Add Debian's package for it, as in --package libpq-dev.",
    ),
    (
        r": (?:command )?not found$",
        "A program is missing. Add Debian's package for it with --package NAME.",
    ),
    (r"No space left on device", "Raise sandboxConfig.tmpLimitMb or diskLimitMb, or free some space."),
)
_BY_ENDING = {
    "timeout": "If it is only slow, raise the environment's setup.timeout.",
    "out_of_memory": "Raise sandboxConfig.memoryLimitMb.",
    "disk_limit": "Raise sandboxConfig.diskLimitMb.",
}


class SetupFailed(ToolError):
    """One of setup's commands failed."""

    def __init__(self, step: Sourced[str], result: CommandResult, advice: str) -> None:
        """`advice` is given if the output points to nothing better."""
        self.step, self.status = step, result.exit_code
        self.output, details = _explained(result, advice)
        how = (
            f"exit code {result.exit_code}" if result.ending == "exited" else result.ending.replace("_", " ")
        )
        heading = f"failed at `{shorten(step.value, 1000)}` ({how}), from {step.source}."
        super().__init__(f"{heading}\n{details}" if details else heading)


def failure_details(result: CommandResult, advice: str) -> str:
    """Returns what `SetupFailed` says below its heading, for an install that is no step of setup."""
    return _explained(result, advice)[1]


def _explained(result: CommandResult, advice: str) -> tuple[str, str]:
    """Returns the part of the output that is shown, and that part with the notes and the advice."""
    output = "\n".join(filter(None, (result.stdout.strip(), result.stderr.strip())))
    shown = _end_of(output)
    if error := _first_compiler_error(output):
        advice = "The source does not compile. The first error is shown above."
        if error.partition("\n")[0] not in shown:  # A build tool can go on for pages after it.
            shown = f"{error}\n[...]\n{_end_of(output, _ERROR_LINES // 2)}"
    notes = (_FLAG.sub("", note) for note in result.notes)  # The advice gathers their flags.
    return shown, "\n".join(filter(None, (shown, *notes, _advice(result) or advice)))


async def run_steps(
    sandbox: Sandbox, steps: Iterable[Sourced[str]], task: str, emit: Emit, advice: str
) -> bool:
    """Runs commands in order, each under the environment's time limit for setup. Raises `SetupFailed`.

    Returns False if an optional step failed.
    """
    is_complete = True
    for step in steps:
        emit(Progress(task, f"$ {step.value}"))
        result = await sandbox.run(Command(step.value, sandbox.environment.setup.timeout, _KEPT_BYTES))
        if not succeeded(result):
            if not step.optional:
                raise SetupFailed(step, result, advice)
            is_complete = False
            emit(Notice(f"Setup goes on, though it {SetupFailed(step, result, '')}", "warning"))
        if SURVIVORS in result.notes:
            emit(Notice(_server_warning(step.value), "warning"))
    return is_complete


def naming(steps: Sequence[Sourced[str]]) -> Callable[[str], bool]:
    """Returns a test of whether the steps name a file, or a folder above it, as `pip install .` does."""
    words = {found[1] or "/" for step in steps for found in _FOLDER_WORD.finditer(step.value)}
    folders = tuple(posixpath.normpath(word.removesuffix("...")).rstrip("/") + "/" for word in words)
    return lambda path: f"/{path}".startswith(folders) or any(path in step.value for step in steps)


def _server_warning(line: str) -> str:
    return (
        f"Setup's `{shorten(line, 200)}` left a process running. Only files are cached, so a later run will "
        "not have it. For a server, use --service, or define one in sandboxConfig.services."
    )


def _end_of(output: str, lines: int = _SHOWN_LINES) -> str:
    return "\n".join(output.split("\n")[-lines:])[-_SHOWN_CHARACTERS:]


def _first_compiler_error(output: str) -> str:
    lines = output.split("\n")
    start = next((number for number, line in enumerate(lines) if _COMPILER_ERROR.search(line)), len(lines))
    return "\n".join(lines[start : start + _ERROR_LINES])[:_SHOWN_CHARACTERS]


def _advice(result: CommandResult) -> str | None:
    if flags := [found[1] for note in result.notes if (found := _FLAG.search(note))]:
        return f"If you trust what was blocked, run again with: {' '.join(dict.fromkeys(flags))}"
    if result.ending != "exited":
        return _BY_ENDING[result.ending]
    output = "\n".join(cut_middle(stream, _ADVISED_BYTES) for stream in (result.stdout, result.stderr))
    return next((text for pattern, text in _ADVICE if re.search(pattern, output, re.MULTILINE)), None)
