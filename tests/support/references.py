"""The generated pages of the manual. `make docs` writes them, and a test checks that they are current."""

import typer

from llmfun.cli.main import build
from llmfun.cli.root import name_values
from llmfun.config.resources import RESOURCES
from tests.support.settings_reference import render_reference

_INTRODUCTION = """# Commands

This page lists every command and flag. `llmfun help COMMAND` shows the same in a terminal, and `make docs`
generates the page. [The agent](agent.md) explains exit codes and `--json`.

With no command, `agent` runs, so `llmfun -p "TASK"` is short for `llmfun agent -p "TASK"`. Flags that several
commands share are listed once, at the end. Those for [project and settings](#project-and-settings) may also
come before the command."""


def program():
    parser = typer.main.get_command(build())
    name_values(parser, typer.Context(parser))
    return parser


def commands(group=None, prefix="llmfun"):
    """Each command's full name and parser, groups included."""
    group = group or program()
    for name, command in group.commands.items():
        yield f"{prefix} {name}", command
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")


def visible(command):
    return [parameter for parameter in command.params if not getattr(parameter, "hidden", False)]


def _row(parameter):
    if parameter.param_type_name == "argument":
        name = parameter.metavar
    else:
        name = f"{', '.join(parameter.opts)} {'' if parameter.is_flag else parameter.metavar}".strip()
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{name}`", parameter.help or "")) + " |"


def _table(rows):
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows]) if rows else ""


def render_commands():
    panels, sections = {}, [_table(list(map(_row, visible(program()))))]
    for name, command in commands():
        own, shared = [], {}
        for parameter in visible(command):
            if isinstance(panel := getattr(parameter, "rich_help_panel", None), str):
                panels.setdefault(panel, {})[_row(parameter)] = shared[panel] = None
            else:
                own.append(_row(parameter))
        links = ", ".join(f"[{panel.lower()}](#{panel.lower().replace(' ', '-')})" for panel in shared)
        sections += [f"## {name}", command.help, _table(own), links and f"Shared flags: {links}."]
    for panel, rows in panels.items():
        sections += [f"## {panel}", _table(list(rows))]
    return "\n\n".join(filter(None, [_INTRODUCTION, *sections])) + "\n"


PAGES = {"commands.md": render_commands, "settings.md": render_reference}

if __name__ == "__main__":
    for page, render in PAGES.items():
        (RESOURCES / "docs" / page).write_text(render())
