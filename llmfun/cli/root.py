"""The program without its commands: its help, and `--version`."""

from typing import Annotated

import typer

_HELP = """A coding agent that works on a copy of your project, inside a container.

Run a task with `llmfun -p "TASK"`, review it with `llmfun diff`, and take it with `llmfun apply`.
With no command, `agent` runs: see `llmfun agent --help`.
"""


def root_app() -> typer.Typer:
    app = typer.Typer(
        help=_HELP,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"llmfun {version('llmfun')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
