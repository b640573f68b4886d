"""The format of execution_environments.yaml, and how one of its entries becomes an `Environment`."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from llmfun.config.section import Items, Section, Strings, Variables, Words
from llmfun.config.sections.sandbox import SandboxConfig
from llmfun.environments.environment import BACKEND_NAMES, Environment, JoinMode, Setup
from llmfun.environments.hosts import Rule
from llmfun.environments.options import ON_HOST, argument_groups, names_shell, shell_of, substitute, translate
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.errors import ConfigError, UsageError

_IMAGE = re.compile(r"(?:[\w.-]+(?::\d+)?/)?[a-z0-9][a-z0-9._/-]*(?::\w[\w.-]*)?(?:@\w+:[0-9a-f]+)?", re.A)
_NEXT_NAME = re.compile(r",\s*(?=[a-z])")  # The comma in `python >=3.9, <3.13` splits nothing.


def _patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        Rule.parse(pattern)
    return patterns


def package_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][\w.+:=~-]*", name):
            raise ValueError(f"{name!r} is not a package's name; write NAME or NAME=VERSION")
    return names


def _commands_alone(written: object) -> object:
    return {"commands": written} if isinstance(written, str | list) else written


_Hosts = Annotated[Words, AfterValidator(_patterns)]
# In these files, as in upstream's, anything below 1 means no limit.
_Seconds = Annotated[float, Field(allow_inf_nan=False), AfterValidator(lambda n: n if n >= 1 else 0)]


class SetupEntry(Section):
    commands: Strings = ()
    allow_net: _Hosts = ()
    timeout: _Seconds = Setup.timeout


class BackendEntry(Section):
    type: Literal[tuple(sorted(BACKEND_NAMES))] = "container"  # type: ignore[valid-type]
    runtime_cli: str = ""  # Accepted for upstream's files. The engine is chosen by DOCKER_HOST.
    image: str = ""
    dockerfile: str = ""
    packages: Annotated[Words, AfterValidator(package_names)] = ()
    toolchains: Strings = ()  # Each is a name, or a name and a version.
    options: dict[str, Strings] = Field({})
    env_vars: Variables = Field({})
    working_dir: str = ""


class Tagged(Section):
    """An entry of which only the tag has been validated so far."""

    model_config = ConfigDict(extra="allow")
    tag: str = Field(min_length=1)


class EnvironmentEntry(Section):
    tag: str
    description: str = ""
    capabilities: Items = ()
    is_isolated: bool = False  # Accepted for upstream's files. Isolation follows from the options.
    # Accepted for upstream's files. A command here may be one line or a list of any length.
    min_args: int = 0
    max_args: int = 1
    timeout: _Seconds = Environment.timeout
    command_join_mode: JoinMode = "single"
    allow_net: _Hosts = ()
    setup: Annotated[SetupEntry, BeforeValidator(_commands_alone)] = Field(default_factory=SetupEntry)
    config: BackendEntry


class EnvironmentsFile(Section):
    version: Literal[1, "1"] = 1
    environments: tuple[Tagged, ...] = ()


def environment_of(entry: EnvironmentEntry, folder: Path, settings: SandboxConfig) -> Environment:
    """Reads an entry of a file in `folder`. Raises `UsageError` if it needs consent or cannot run."""
    common = Environment(
        tag=entry.tag,
        backend=entry.config.type,
        description=entry.description,
        capabilities=entry.capabilities,
        timeout=entry.timeout,
        join_mode=entry.command_join_mode,
        allow_net=entry.allow_net,
        setup=Setup(entry.setup.commands, entry.setup.allow_net, entry.setup.timeout),
    )
    if not common.is_confined and not settings.allow_host_environment:
        raise UsageError(
            f"The environment {entry.tag} runs commands on this machine, with no container. "
            "To permit that, start llmfun with --allow-host-environment."
        )
    if entry.config.working_dir.rstrip("/") not in ("", ".", "@{llmfun_workarea}"):
        raise ConfigError("Commands always start in the workarea. Remove workingDir.")
    try:
        if common.is_confined:
            return _in_container(common, entry.config, folder, settings)
        return _on_host(common, entry.config)
    except ValueError as error:
        raise ConfigError(f"{error}.") from None


def _on_host(common: Environment, backend: BackendEntry) -> Environment:
    if backend.image or backend.dockerfile or backend.packages:
        raise ConfigError("A host environment has no image. Remove image, dockerfile and packages.")
    if backend.toolchains:
        raise ConfigError("A host environment uses this machine's programs. Remove toolchains.")
    prefix = [word for _, words in argument_groups(backend.options) for word in words]
    # Upstream's own file names the shell this way. A second `sh -c` after it would run nothing.
    ends_in_shell = re.search(r"sh( -\S+)* -[a-z]*c$", " ".join(prefix)) and not names_shell(backend.options)
    shell = prefix if ends_in_shell else (*prefix, *shell_of(backend.options))
    return replace(
        common,
        shell=tuple(substitute(word, ON_HOST) for word in shell),
        names_shell=bool(prefix) or names_shell(backend.options),  # A prefix may lead to another machine.
        variables={name: substitute(value, ON_HOST) for name, value in backend.env_vars.items()},
    )


def _in_container(
    common: Environment, backend: BackendEntry, folder: Path, settings: SandboxConfig
) -> Environment:
    if bool(backend.image) == bool(backend.dockerfile):
        raise ConfigError("A container environment needs an image or a dockerfile. Name exactly one.")
    if backend.image and not _IMAGE.fullmatch(backend.image):
        raise ConfigError(f"{backend.image!r} is not an image's name. Write it as NAME[:TAG], in lower case.")
    # A group left empty does not cancel a default, as that is too easy to do by accident.
    groups = {**settings.default_options, **{key: words for key, words in backend.options.items() if words}}
    options = translate(groups, allow_unsafe=settings.allow_unsafe_options)
    return replace(
        common,
        image=backend.image or "llmfun/custom:" + re.sub(r"\W", "_", common.tag),
        dockerfile=_dockerfile(backend.dockerfile, folder) if backend.dockerfile else None,
        packages=backend.packages,
        toolchains=tuple(_toolchain(each) for text in backend.toolchains for each in _NEXT_NAME.split(text)),
        shell=tuple(map(substitute, shell_of(groups))),
        names_shell=names_shell(groups),
        options=options,
        variables={**options.variables, **{k: substitute(v) for k, v in backend.env_vars.items()}},
    )


def _toolchain(written: str) -> ToolchainSpec:
    name, _, version = written.strip().partition(" ")
    return ToolchainSpec(name, re.sub(r"(?<=[,<>=])\s+", "", version.strip()))


def _dockerfile(written: str, folder: Path) -> Path:
    path = folder / os.path.expanduser(substitute(written, ON_HOST))
    path = path / "Dockerfile" if path.is_dir() else path
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Correct `dockerfile`, which is relative to {folder}.")
    return path
