"""How another package adds a slash command: name it under the entry point `llmfun.commands`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol

from llmfun.events import Result
from llmfun.interactive.commands.registry import SlashCommand, command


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
