"""`llmfun skills`: list Agent Skills, and write, check and try your own. Each module adds its commands."""

import typer

from llmfun.cli.commands.skills import evaluate, run, write

app = typer.Typer(help="List Agent Skills, and write, check and try your own.", no_args_is_help=True)
for _module in (write, run, evaluate):
    app.add_typer(_module.app)
