"""Turns the command, variables and folder that a program gives into what a shell runs, within the limits."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from llmfun.errors import ToolError, UsageError

StrPath = str | os.PathLike[str]

MAX_WORD_BYTES = (128 << 10) - 1  # Linux's limit on one argument, or one variable with its name.
# Linux has room for 6 MB of both, given a stack of four times that. Each word also takes a pointer and a NUL.
_MAX_COMMAND_BYTES, _MAX_VARIABLES_BYTES, _WORD_OVERHEAD = 5 << 20, 512 << 10, 9
MAKE_ROOM = "ulimit -S -s 24576 2>/dev/null; "
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def shell_line(command: str | Sequence[StrPath]) -> str:
    """Returns a line of shell as it is, and a list of words as the line that runs it."""
    if isinstance(command, bytes | os.PathLike):
        raise TypeError(f"The command must be a str or a list of words, not {type(command).__name__}.")
    if isinstance(command, str):
        line, size = command, len(os.fsencode(command))
    else:
        words = [path_text(word, "An argument") for word in command]
        line, size = shlex.join(words), _size_of(words, "An argument")
    if size > _MAX_COMMAND_BYTES:
        raise UsageError(
            f"The command takes {size:,} bytes, over the limit of {_MAX_COMMAND_BYTES >> 20} MB. "
            "Pass the data as `input`, or in a file."
        )
    if not line.strip():
        raise ToolError("The command is empty. Give a command line to run.")
    if "\0" in line:
        raise ToolError("The command has a NUL character, which no program can take. Pass that as `input`.")
    return line


def variables_of(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables, or raises if a shell could not pass one on."""
    variables = {name: path_text(value, f"The value of {name}") for name, value in env.items()}
    for name, value in variables.items():
        if not _NAME.fullmatch(name):
            raise UsageError(f"A shell has no variable named {name[:80]!r}. Use letters, digits and `_`.")
        if "\0" in value:
            raise UsageError(f"The value of {name} has a NUL character. Pass that as `input`.")
    size = _size_of([f"{name}={value}" for name, value in variables.items()], "A variable")
    if size > _MAX_VARIABLES_BYTES:
        raise UsageError(
            f"The variables take {size:,} bytes, over the limit of {_MAX_VARIABLES_BYTES >> 10} KB. "
            "Pass the data as `input`, or in a file."
        )
    return variables


def prelude(folder: str | None, search_path: str | None) -> str:
    """Returns what precedes a line on its first row. The shell sets PATH, as it must first be found."""
    steps = [] if folder is None else [f"cd -P {shlex.quote(os.path.join('.', folder))} || exit; "]
    return "".join(steps if search_path is None else [*steps, f"export PATH={shlex.quote(search_path)}; "])


def path_text(value: StrPath, what: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{what} must be a str or a path, not {type(value).__name__}.")
    return os.fspath(value)


def _size_of(words: Sequence[str], what: str) -> int:
    sizes = [len(os.fsencode(word)) for word in words]
    if (largest := max(sizes, default=0)) > MAX_WORD_BYTES:
        raise UsageError(
            f"{what} has {largest:,} bytes, and Linux takes at most {MAX_WORD_BYTES:,} in one. "
            "Pass it as `input`, or in a file."
        )
    return sum(sizes) + _WORD_OVERHEAD * len(sizes)
