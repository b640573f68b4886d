"""The one list of slash commands, from which help, completion and dispatch all come."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

import structlog

from llmfun.changes.render import Line
from llmfun.config.shapes import nearest
from llmfun.errors import UsageError
from llmfun.events import Result
from llmfun.plugins import load_plugins

if TYPE_CHECKING:
    from llmfun.interactive.controller import Controller

Run = Callable[["Controller", str], Awaitable[None]]
Choices = Callable[["Controller"], Iterable[str]]
# During a turn a command runs at once, or waits. Stopping the turn drops it, unless it is to run regardless.
Timing = Literal["at once", "after the turn", "regardless"]
# A word with a second slash or a dot is a path, and so begins a task.
_COMMAND_LINE = re.compile(r" */([\w-]*)(?:\s+(.*))?", re.DOTALL)
_NAME = re.compile(r"[a-z][a-z0-9-]*")


@dataclass(frozen=True)
class SlashCommand:
    name: str
    description: str
    run: Run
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
) -> Callable[[Run], SlashCommand]:
    def declare(run: Run) -> SlashCommand:
        called = name or run.__name__.replace("_", "-")
        return SlashCommand(called, description, run, argument, aliases, timing, choices)

    return declare


class Registry:
    def __init__(self, commands: Iterable[SlashCommand]) -> None:
        self.commands: list[SlashCommand] = []
        self.by_name: dict[str, SlashCommand] = {}  # Aliases too.
        for each in commands:
            self._add(each)

    def parse(self, line: str) -> tuple[SlashCommand, str] | None:
        """The command and its argument; nothing for a task. A mistaken command raises `UsageError`."""
        if not (parts := _COMMAND_LINE.fullmatch(line.rstrip())):
            return None
        found, argument = self._find(parts[1]), parts[2] or ""
        is_missing = not argument and found.argument and not found.argument.startswith("[")
        if is_missing or (argument and not found.argument):
            fault = "needs an argument" if is_missing else "takes no argument"
            raise UsageError(f"/{found.name} {fault}. Type: {found.usage}")
        return found, argument

    def help_lines(self) -> Iterator[Line]:
        width = max(len(each.usage) for each in self.commands)
        for each in self.commands:
            aliases = f" Also {', '.join(f'/{alias}' for alias in each.aliases)}." if each.aliases else ""
            yield Line(f"{each.usage:<{width}}  {each.description}{aliases}")
        yield Line(f"{'!COMMAND':<{width}}  Run a shell command in the sandbox.")

    def _find(self, name: str) -> SlashCommand:
        if found := self.by_name.get(name.lower()):
            return found
        close = nearest(name, self.by_name)
        guess = f" Did you mean /{self.by_name[close].name}?" if close else ""
        raise UsageError(f"Unknown command /{name}.{guess} /help lists them all.")

    def _add(self, new: SlashCommand) -> None:
        names = (new.name, *new.aliases)
        if any(name in self.by_name or not _NAME.fullmatch(name) for name in names):
            structlog.get_logger().warning(f"A plugin cannot add /{new.name}: that name is taken or invalid.")
            return
        self.commands.append(new)
        self.by_name |= dict.fromkeys(names, new)


def plugin_commands() -> Iterator[SlashCommand]:
    for plugin, found in load_plugins("llmfun.commands", SlashCommand, "command"):
        if not found:
            structlog.get_logger().warning(f"The command plugin {plugin} holds no slash command.")
        yield from found


class Chat(Protocol):
    """What a slash command may do."""

    @property
    def project(self) -> Path:
        """The project's folder. Nothing in it is to be trusted."""

    def say(self, text: str) -> None:
        """Shows text to the user. The model does not see it."""

    async def run_task(self, text: str) -> Result:
        """Runs a turn, as if the user had typed `text`. With a leading `!` it is a sandbox command."""


Handler = Callable[[Chat, str], Awaitable[None]]


def slash_command(description: str, *, argument: str = "") -> Callable[[Handler], SlashCommand]:
    """The function `fix_lint` becomes /fix-lint. `argument` is "NAME" if required, "[NAME]" if optional."""
    return command(description, argument=argument)
