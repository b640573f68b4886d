"""`llmfun config`: show the settings in force, start or change a settings file, and trust a project's."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llmfun.cli import common
from llmfun.cli.options import AsJson, ProjectOptions, RunOptions
from llmfun.cli.render import print_data, say
from llmfun.errors import ConfigError, LlmfunError, UsageError
from llmfun.text import decode_document, printable

if TYPE_CHECKING:
    from llmfun.config.layers import Layer
    from llmfun.config.trust import TrustRecord

app = typer.Typer(help="Show, change and trust settings.", no_args_is_help=True)


@app.command()
@common.command
def show(
    project: ProjectOptions,
    flags: RunOptions,
    origin: Annotated[bool, typer.Option("--origin", help="Say where each value comes from.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the settings in force, with keys masked."""
    from llmfun.config.display import as_yaml, shown_settings
    from llmfun.config.shapes import dotted
    from llmfun.config.yamltree import leaves

    loaded = common.load(project, flags).loaded
    settings = shown_settings(loaded.config)
    rows = {dotted(path): {"value": value, "origin": loaded.origin(path)} for path, value in leaves(settings)}
    if as_json:
        common.print_json(rows if origin else settings)
    elif origin:
        for key, row in rows.items():
            print(printable(f"{_setting(key, row['value']):<60}  # {row['origin']}"))
    else:
        print_data(printable(as_yaml(settings)))


@app.command()
@common.command
def init(
    project: ProjectOptions,
    local: Annotated[bool, typer.Option("--project", help="Write the project's .llmfun.yaml.")] = False,
) -> None:
    """Write a commented settings file: your own, or the one that --config names."""
    from llmfun.config.loader import user_config_file, write_starter
    from llmfun.config.trust import PROJECT_FILE

    path = _root(project) / PROJECT_FILE if local else project.config or user_config_file()
    write_starter(path)
    print(printable(f"Wrote {path}. Edit it{', then run `llmfun config trust`' if local else ''}."))


def _complete_key(incomplete: str) -> list[str]:
    from llmfun.config.schema import Config
    from llmfun.config.shapes import keys_of

    return [key for key in keys_of(Config) if key.startswith(incomplete)]


@app.command("set", context_settings={"allow_interspersed_args": False})
@common.command
def set_(
    project: ProjectOptions,
    key: Annotated[
        str,
        typer.Argument(metavar="KEY", help="Such as model, or agent.maxSteps.", autocompletion=_complete_key),
    ],
    values: Annotated[
        list[str], typer.Argument(metavar="VALUE...", help="Several make a list. '' means the default.")
    ],
) -> None:
    """Change one setting in your own file, or in the one that --config names. Flags go before the key."""
    from llmfun.config.assignment import Assignment
    from llmfun.config.loader import user_config_file
    from llmfun.config.shapes import dotted
    from llmfun.config.trust import PROJECT_FILE
    from llmfun.safefs import holds_home, locate, typed_path

    change, file = Assignment.parse(key, values), user_config_file()
    if project.config:  # A project's link must not lead the write elsewhere.
        file = typed_path(project.config)
        for root in (Path.cwd(), project.workarea or Path.cwd()):
            if not holds_home(root := root.resolve()):
                locate(file, root)
    saved, name = change.save(file), dotted(change.path)
    print(printable(f"Wrote {_setting(name, change.shown(change.value))} to {file}."))
    if saved.replaced not in (None, change.value):
        print(printable(f"It replaces {_setting(name, change.shown(saved.replaced))}"))
    if saved.made_private:
        say("The file now holds a secret, so only you can read it.")
    if file.name == PROJECT_FILE:
        say("The change ends any trust in this file. Read it, then run `llmfun config trust`.")
    try:
        origin = common.load(project).loaded.origin(change.path)
    except LlmfunError as error:
        say(f"warning: {error}")
        return
    layer, _, source = origin.partition(": ")
    if layer in ("variable", "project"):
        say(f"warning: {name} is overridden here by {source}.")


@app.command()
@common.command
def trust(
    project: ProjectOptions,
    revoke: Annotated[bool, typer.Option("--revoke", help="Withdraw the trust.")] = False,
) -> None:
    """Trust the project's .llmfun.yaml, the files it names, its skills, pipelines and .mcp.json."""
    from llmfun.config.loader import distrust_project, trust_project

    root = _root(project)
    if revoke:
        print(printable(f"{root} {'is no longer' if distrust_project(root) else 'was not'} trusted."))
    else:
        mcp_file, servers = _mcp_servers(root)
        _print_trusted(root, *trust_project(root, mcp_file), servers)


def _mcp_servers(root: Path) -> tuple[bytes | None, list[str]]:
    """Returns the project's .mcp.json if it is valid, and a line about each of its servers."""
    from llmfun.config.mcp_file import parse_mcp_file
    from llmfun.config.trust import PROJECT_MCP_FILE, read_from_project
    from llmfun.tools.mcp_client.definitions import ServerDefinition

    try:
        if (data := read_from_project(root, PROJECT_MCP_FILE)) is None:
            return None, []
        file = parse_mcp_file(decode_document(data), root / PROJECT_MCP_FILE)
    except ConfigError as error:
        say(f"warning: {error} It is not trusted.")
        return None, []
    lines = []
    for name, entry in file.servers.items():
        try:
            if not entry.disabled:
                summary = f"{ServerDefinition.of(name, entry, root, is_projects=True).summary}."
                lines.append(f"  {name}: {summary}")
        except UsageError as error:
            lines.append(f"  {name} will be left out. {error}")
    return data, [line.replace("\n", "\\n") for line in lines]


def _root(project: ProjectOptions) -> Path:
    return common.load(replace(project, no_cwd_config=True)).project.root


def _print_trusted(root: Path, layer: "Layer | None", record: "TrustRecord", servers: list[str]) -> None:
    from llmfun.config.display import masked
    from llmfun.config.shapes import dotted
    from llmfun.config.yamltree import leaves
    from llmfun.skills.discovery import project_paths, skill_files

    lines = [f"Trusted {root}, which has no .llmfun.yaml."]
    if layer:
        lines = [f"Trusted {layer.name} (sha256 {record.file_digest})."]
        lines += [f"Sets {_setting(dotted(path), value)}" for path, value in leaves(masked(layer.settings))]
    for pin in record.named:
        state = "its place" if pin.covers == "place" else "its content"
        lines.append(f"Pinned {pin.path} ({pin.role}): {state if os.path.lexists(pin.path) else 'absent'}")
    found = (file for path in project_paths(root) for file in skill_files(path.folder, root))
    lines += [f"Pinned the skill {file}" for file in found if isinstance(file, Path)]
    others = (pin for pin in record.skills if pin.role != "skills" and os.path.lexists(pin.path))
    lines += [f"Pinned the {pin.role} in {pin.path}" for pin in others]
    lines += servers
    print(printable("\n".join(lines)))
    for warning in layer.warnings if layer else ():
        say(f"warning: {warning}")
    say("The trust ends when any of this changes. To end it now: llmfun config trust --revoke")


def _setting(key: str, value: Any) -> str:
    return f"{key}: {json.dumps(value, ensure_ascii=False)}"
