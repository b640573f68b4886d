"""The program without its commands: which one a line means, its help, completion and `--version`."""

import atexit
import shlex
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from llmfun.cli.arguments import command_first, split_shared
from llmfun.errors import UsageError

_HELP = """A coding agent that works on a copy of your project, inside a container.

Run a task with `llmfun -p "TASK"`, review it with `llmfun diff`, and take it with `llmfun apply`. \
`llmfun` alone opens the interactive agent, and `llmfun help agent` lists the flags of both.
"""


def root_app(*, add_completion: bool) -> typer.Typer:
    app = typer.Typer(
        cls=_Program,
        help=_HELP,
        add_completion=add_completion,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    return app


class _Program(TyperGroup):
    """Typer parses resiliently only to complete a line, which has not been through `command_first`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            shared, rest = split_shared(args)
            args = command_first(args) if rest or len(args) < shared else []
        name_values(self, ctx)
        if "--install-completion" in args and not ctx.resilient_parsing:
            atexit.register(_finish_zsh_script)
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: Any, incomplete: str) -> list[Any]:
        offers = super().shell_complete(ctx, incomplete)
        if incomplete.startswith("-"):
            agent = self.commands["agent"]
            offers += agent.shell_complete(typer.Context(agent), incomplete)
        return list({offer.value: offer for offer in offers}.values())

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if not ctx.resilient_parsing and args[0] not in self.commands:
            _refuse_task(args, self.commands)
        return super().resolve_command(ctx, args)


def _refuse_task(arguments: Sequence[str], commands: Mapping[str, Any]) -> None:
    """Shows how to give a task that was typed in a command's place. Typer answers a misspelt command."""
    words = list(takewhile(lambda word: not word.startswith("-"), arguments))
    if len(words) == 1:
        groups = (name for name, group in commands.items() if words[0] in getattr(group, "commands", ()))
        meant = ["--version"] if words == ["version"] else [f"{name} {words[0]}" for name in groups]
        if lines := " or ".join(f"`llmfun {each}`" for each in meant):
            raise UsageError(f"There is no such command. Did you mean {lines}?")
    if not words or (len(words[0].split()) < 2 and get_close_matches(words[0], commands, cutoff=0.7)):
        return
    line = shlex.join(["llmfun", "-p", " ".join(words), *arguments[len(words) :]])
    raise UsageError(
        f"There is no such command. `llmfun help` lists them. To run this as a task, add -p:\n  {line}"
    )


class _Argument(TyperArgument):
    """Typer has no switch for an argument's type column, nor for its own brackets in the usage line."""

    def display_type_rich(self, ctx: Any) -> None:
        return None

    def get_usage_pieces(self, ctx: Any) -> list[str]:
        return [str(self.metavar)]


def name_values(command: Any, ctx: Any) -> None:
    """Keeps Python's types, such as `<bool>`, out of the help. A flag with fixed choices shows them."""
    for each in command.get_params(ctx):
        name = str(each.name).upper()
        if isinstance(each, TyperArgument):
            each.__class__ = _Argument
            name = name if each.required else f"[{name}]"
            each.metavar = each.metavar or name + "..." * (each.nargs != 1)
        elif isinstance(each, TyperOption) and each.metavar is None:
            choices = each.type_descriptor.choices or ()
            name = "|".join(str(getattr(choice, "value", choice)) for choice in choices) or name
            each.metavar = "" if each.is_flag else name
    for inner in getattr(command, "commands", {}).values():
        name_values(inner, ctx)


def _finish_zsh_script() -> None:
    """Typer's script only defines its function when zsh first loads it, so the first Tab would do nothing."""
    script = Path.home() / ".zfunc" / "_llmfun"
    if script.is_file() and (text := script.read_text()).endswith("compdef _llmfun_completion llmfun"):
        script.write_text(f"{text}\n_llmfun_completion\n")


def _print_version(ctx: typer.Context, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        from importlib.metadata import version

        print(f"llmfun {version('llmfun')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
