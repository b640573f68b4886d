"""`llmfun help`: the same pages as `--help`."""

from typing import Annotated, Any

import typer

from llmfun.errors import UsageError


def _commands_in(command: Any) -> dict[str, Any]:
    return dict(getattr(command, "commands", {}))


def _complete(ctx: typer.Context, incomplete: str) -> list[str]:
    command = ctx.find_root().command
    for name in ctx.params.get("names") or ():
        command = _commands_in(command).get(name, ctx.command)
    return [name for name in _commands_in(command) if name.startswith(incomplete)]


def help(
    ctx: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[COMMAND]...", help="Such as `diff` or `config set`.", autocompletion=_complete
        ),
    ] = None,
) -> None:
    """List the commands, or show the flags of one."""
    page = ctx.find_root()
    for name in names or ():
        if not (command := _commands_in(page.command).get(name)):
            known = ", ".join(_commands_in(page.command))
            advice = f"It has {known}." if known else "Leave that word out."
            raise UsageError(f"`{page.command_path}` has no command `{name}`. {advice}")
        page = typer.Context(command, parent=page, info_name=name)
    typer.echo(page.get_help())
