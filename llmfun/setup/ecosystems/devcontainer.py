"""Takes the lifecycle commands and plain variables of a `devcontainer.json`, and nothing else."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from llmfun.config.jsonc import plain_json
from llmfun.environments.environment import WORKAREA
from llmfun.project.data import Data
from llmfun.setup.ecosystems.allowlist import (
    name_own_image,
    name_skipped,
    other_keys,
    plain_variables,
    with_variables,
)
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import SetupPlan, Sourced

# `initializeCommand` is not here, as it is meant for the host.
_ON_CREATE = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_ON_START = ("postStartCommand", "postAttachCommand")
_VARIABLES = ("containerEnv", "remoteEnv")
_START_SECONDS = 60  # Such a command often starts a server, and never ends.
_SUBSTITUTION = re.compile(r"\$\{(?:local[A-Z]|env:|containerEnv:|containerWorkspace|devcontainerId)")


def detect(files: ProjectFiles, found: SetupPlan) -> SetupPlan:
    if not (path := definition_path(files)):
        return SetupPlan()
    definition = read_definition(files, path)
    name_skipped(files, path, other_keys(definition, (*_ON_CREATE, *_ON_START, *_VARIABLES)))
    name_own_image(files, path, definition["image"].text, "build" in definition or "dockerFile" in definition)
    variables = [pair for key in _VARIABLES for pair in plain_variables(files, path, definition[key])]
    on_create = [line for key in _ON_CREATE for line in _commands(files, path, key, definition[key])]
    on_start = [line for key in _ON_START for line in _commands(files, path, key, definition[key])]
    # They were written for another image, so they must not spoil a plan that stands without them.
    optional = bool(found.install or found.build)
    return with_variables(variables, path, found) + SetupPlan(
        install=tuple(Sourced(line, path, optional) for line in on_create),
        handwritten=tuple(on_create),
        build=tuple(
            Sourced(f"timeout {_START_SECONDS} sh -c {shlex.quote(line)}", path, optional=True)
            for line in on_start
        ),
        inputs=(path,) if on_create else (),
    )


def definition_path(files: ProjectFiles) -> str:
    in_folders = files.glob(".devcontainer/*/devcontainer.json")
    return files.first(".devcontainer/devcontainer.json", ".devcontainer.json", *in_folders)


def read_definition(files: ProjectFiles, path: str) -> Data:
    return files.parse(path, "JSON", _load_commented)


def _load_commented(text: str) -> Any:
    """Parses JSON that has comments and trailing commas. A number, as in `"PORT": 80`, stays text."""
    return json.loads(plain_json(text), parse_int=str, parse_float=str)


def _commands(files: ProjectFiles, path: str, key: str, written: Data) -> Iterator[str]:
    """Yields the lines for a string, a list of arguments, or a map of either."""
    for command in [value for _, value in written.items()] or [written]:
        line = command.text or shlex.join(word.text for word in command)
        line = line.replace("${containerWorkspaceFolder}", WORKAREA)
        if _SUBSTITUTION.search(line):
            files.warn(path, f"{key} of {path} was skipped, as it needs a value from the host or the editor.")
        elif line.strip():
            yield line
