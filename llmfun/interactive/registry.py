"""Declares slash commands, ours and those of plugins, and parses a line that names one.

Help, completion and dispatch all read the one registry.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from llmfun import logs
from llmfun.app import App
from llmfun.changes.reviewing.render import Line
from llmfun.config.shapes import nearest
from llmfun.errors import UsageError
from llmfun.events import Result
from llmfun.interactive.line_queue import Timing
from llmfun.interactive.view import Status
from llmfun.plugins import load_plugins

ChatT = TypeVar("ChatT", contravariant=True)  # The type of a command's first argument.
Run = Callable[[ChatT, str], Awaitable[None]]
Choices = Callable[[App, Status], Iterable[str]]  # What an argument completes to.
# A first word with a second slash or a dot is a path, so that line is a task, not a command.
_COMMAND_LINE = re.compile(r" */([\w-]*)(?:\s+(.*))?", re.DOTALL)
_NAME = re.compile(r"[a-z][a-z0-9-]*")


@dataclass(frozen=True)
class SlashCommand(Generic[ChatT]):
    name: str
    description: str
    run: Run[ChatT]
    argument: str = ""  # As help shows it. In brackets, it is optional.
    aliases: tuple[str, ...] = ()
    timing: Timing = "after the turn"
    choices: Choices | None = None

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.argument}".rstrip()


def command(
    description: str,
    *,
    name: str = "",
    argument: str = "",
    aliases: tuple[str, ...] = (),
    timing: Timing = "after the turn",
    choices: Choices | None = None,
) -> Callable[[Run[ChatT]], SlashCommand[ChatT]]:
    def declare(run: Run[ChatT]) -> SlashCommand[ChatT]:
        called = name or run.__name__.replace("_", "-")
        return SlashCommand(called, description, run, argument, aliases, timing, choices)

    return declare


class CommandRegistry(Generic[ChatT]):
    def __init__(self) -> None:
        self.by_name: dict[str, SlashCommand[ChatT]] = {}  # Aliases too.

    def add(self, new: SlashCommand[ChatT]) -> None:
        names = (new.name, *new.aliases)
        if any(name in self.by_name or not _NAME.fullmatch(name) for name in names):
            logs.warning(f"A plugin cannot add /{new.name}: that name is taken or invalid.")
        else:
            self.by_name.update(dict.fromkeys(names, new))

    def parse(self, line: str) -> tuple[SlashCommand[ChatT], str] | None:
        """Returns the command and its argument, or None for a task. A mistake raises `UsageError`."""
        if not (parts := _COMMAND_LINE.fullmatch(line.rstrip())):
            return None
        found, argument = self._find(parts[1]), parts[2] or ""
        is_missing = not argument and found.argument and not found.argument.startswith("[")
        if is_missing or (argument and not found.argument):
            fault = "needs an argument" if is_missing else "takes no argument"
            raise UsageError(f"/{found.name} {fault}. Type: {found.usage}")
        return found, argument

    def help_lines(self) -> Iterator[Line]:
        commands = [each for name, each in self.by_name.items() if name == each.name]
        width = max(len(each.usage) for each in commands)
        for each in commands:
            aliases = f" Also {', '.join(f'/{alias}' for alias in each.aliases)}." if each.aliases else ""
            yield Line(f"{each.usage:<{width}}  {each.description}{aliases}")
        yield Line(f"{'!COMMAND':<{width}}  Run a shell command in the sandbox.")

    def _find(self, name: str) -> SlashCommand[ChatT]:
        if found := self.by_name.get(name.lower()):
            return found
        close = nearest(name, self.by_name)
        guess = f" Did you mean /{self.by_name[close].name}?" if close else ""
        raise UsageError(f"Unknown command /{name}.{guess} /help lists them all.")


class Chat(Protocol):
    """What a plugin's slash command may do."""

    @property
    def project(self) -> Path:
        """The project's folder. Nothing in it is to be trusted."""

    def say(self, text: str) -> None:
        """Shows text to the user. The model does not see it."""

    async def run_task(self, text: str) -> Result:
        """Runs a turn, as if the user had typed `text`. With a leading `!` it is a sandbox command."""


def slash_command(description: str, *, argument: str = "") -> Callable[[Run[Chat]], SlashCommand[Chat]]:
    """Declares a command: `fix_lint` becomes /fix-lint. `argument` is "NAME", or "[NAME]" if optional."""
    return command(description, argument=argument)


def plugin_commands() -> Iterator[SlashCommand[Chat]]:
    for plugin, found in load_plugins("llmfun.commands", SlashCommand, "command"):
        if not found:
            logs.warning(f"The command plugin {plugin} holds no slash command.")
        yield from found
