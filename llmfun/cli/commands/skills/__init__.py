"""`llmfun skills`: install Agent Skills, and write and test your own. Each module adds its commands."""

import typer

from llmfun.cli.commands.skills import evaluate, install, run, write

app = typer.Typer(help="Install Agent Skills, and write, test and pack your own.", no_args_is_help=True)
for _module in (write, run, evaluate, install):
    app.add_typer(_module.app)
