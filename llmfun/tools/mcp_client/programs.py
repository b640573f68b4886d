"""Reads a server's command line: the program to start, and for `uvx` and `npx` the packages to install."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from llmfun.config.sections.mcp import McpServerConfig
from llmfun.errors import UsageError
from llmfun.text import shorten

_UVX = (("uvx",), ("uv", "tool", "run"), ("uv", "x"), ("pipx", "run"))
_NPX = (("npx",), ("bunx",), ("pnpx",), ("pnpm", "dlx"), ("yarn", "dlx"), ("npm", "exec"))
_UV_INSTALLER = (
    "--index",
    "--index-url",
    "--default-index",
    "--extra-index-url",
    "--prerelease",
    "--exclude-newer",
)
_UV_VALUES = ("--from", "--spec", "--with", "-w", "--python", "-p", *_UV_INSTALLER)
_NPX_VALUES = ("--package", "-p", "--registry")
# These change only how the launcher itself talks and caches.
_IDLE = {
    *("-y", "--yes", "-q", "--quiet", "-s", "--silent", "--isolated", "--refresh", "-n", "--no-cache"),
    *("--native-tls", "--no-progress", "--prefer-online", "--prefer-offline", "--bun", "-U", "--upgrade"),
}
_LOCAL = ("node", "python", "python3")  # Where these lie on this machine says nothing of a container.


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]  # With npm packages, an empty first word stands for the first one's program.
    runtime: Literal["python", "node"] | None = None
    packages: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # For the installer.
    python: str = ""  # The series that `--python` asks for.


def program_of(entry: McpServerConfig) -> Program:
    """Raises `UsageError` for a command that cannot work in a container."""
    words = words_of(entry)
    if entry.image:
        return Program(tuple(words))
    name = name_of(words[0])
    for starts, read in ((_UVX, _uvx), (_NPX, _npx)):
        for start in starts:
            if (name, *words[1 : len(start)]) == start:
                return read(words[len(start) :])
    if name in _LOCAL and re.match(r"/(?!workarea/)|[A-Z]:", words[0]):
        words[0] = name
    return Program(tuple(words), "node" if name == "node" else None)


def name_of(program: str) -> str:
    return re.sub(r"\.(exe|cmd)$", "", re.split(r"[/\\]", program)[-1])


def words_of(entry: McpServerConfig) -> list[str]:
    """Returns the program and its arguments, without Windows's `cmd /c`."""
    words = _words(entry)
    is_wrapped = [word.lower() for word in words[:2]] in (["cmd", "/c"], ["cmd.exe", "/c"])
    return words[2:] if is_wrapped and words[2:] else words


def _words(entry: McpServerConfig) -> list[str]:
    """Some clients take the whole line in `command`."""
    if entry.args or re.match(r"[A-Z]:", entry.command):
        return [entry.command, *entry.args]
    try:
        words = shlex.split(entry.command)
    except ValueError:
        raise UsageError("Its command has an open quote. Put each argument in `args`.") from None
    if not (words or entry.image):
        raise UsageError("Its command is empty. Name a program.")
    return words


def _uvx(words: Sequence[str]) -> Program:
    options, (command, *arguments) = split_options("uvx", words, _UV_VALUES)
    name = re.split(r"[@\[=<>~!]", command)[0]
    wanted = values_of(options, "--from", "--spec") or [command]
    added = [
        part
        for each in values_of(options, "--with", "-w")
        for part in re.split(r",(?=\s*[A-Za-z])(?![^\[]*])", each)
    ]
    packages = (re.sub(r"@(?=\d[\w.!+]*$)", "==", each.removesuffix("@latest")) for each in (*wanted, *added))
    series = re.search(r"3\.\d{1,2}", " ".join(values_of(options, "--python", "-p")))
    passed = tuple(f"{option}={value}" for option, value in options if option in _UV_INSTALLER)
    return Program((name, *arguments), "python", tuple(packages), passed, series[0] if series else "")


def _npx(words: Sequence[str]) -> Program:
    options, (command, *arguments) = split_options("npx", words, _NPX_VALUES)
    named = values_of(options, "--package", "-p")
    passed = tuple(f"--registry={value}" for value in values_of(options, "--registry"))
    return Program((command if named else "", *arguments), "node", tuple(named or [command]), passed)


def split_options(
    launcher: str,
    words: Sequence[str],
    valued: Collection[str],
    idle: Collection[str] = _IDLE,
    advice: Mapping[str, str] | None = None,
    needed: str = "package",
) -> tuple[list[tuple[str, str]], list[str]]:
    """Returns the launcher's own options with their values, and the words after them."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        option, has_value, value = rest.pop(0).partition("=")
        if option in valued:
            options.append((option, value if has_value or not rest else rest.pop(0)))
        elif option != "--" and option not in idle:
            remedy = (advice or {}).get(option, "Leave it out.")
            raise UsageError(f"llmfun does not take {launcher}'s option {shorten(option, 40)}. {remedy}")
    if not (rest and rest[0]):
        raise UsageError(f"{launcher} is given no {needed}. Name one in `args`.")
    return options, rest


def values_of(options: Sequence[tuple[str, str]], *names: str) -> list[str]:
    return [value for option, value in options if option in names]
