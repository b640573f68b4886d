"""What a project needs before its tests can run, and the file or flag that each part came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Generic, Literal, TypeVar

from llmfun.environments.services import ServiceSpec
from llmfun.environments.toolchains import ToolchainSpec

ValueT = TypeVar("ValueT")


@dataclass(frozen=True)
class Sourced(Generic[ValueT]):
    value: ValueT
    source: str  # A path in the project, or the flag or setting that asked for it.
    optional: bool = False  # For a step: its failure is only a warning.


@dataclass(frozen=True, order=True)
class Installed:
    """A package that llmfun installed. The version is empty if it is not known."""

    kind: Literal["python", "node", "system"]
    name: str
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def all_of(steps: Sequence[Sourced[str]]) -> str:
    """Joins lines of shell, each in a subshell so that its `cd`, `;` or `||` leaves the others alone."""
    lines = [step.value for step in steps]
    if len(lines) == 1:
        return lines[0]
    return " && ".join(f"( {line}\n)" if "#" in line or "\n" in line else f"( {line} )" for line in lines)


@dataclass(frozen=True)
class SetupPlan:
    """One ecosystem's needs, or the sum of several. Commands are `sh` lines that start in the workarea."""

    environments: tuple[Sourced[str], ...] = ()  # Tags that would do. `c` is for whatever needs a compiler.
    toolchains: tuple[Sourced[ToolchainSpec], ...] = ()
    packages: tuple[Sourced[str], ...] = ()  # System packages. Only the user can name them.
    variables: tuple[Sourced[tuple[str, str]], ...] = ()  # For every command.
    programs: tuple[Sourced[str], ...] = ()  # Absolute folders that go first in every command's PATH.
    install: tuple[Sourced[str], ...] = ()  # These reach the registries. What they leave is cached.
    build: tuple[Sourced[str], ...] = ()  # These build the project itself, offline, in every workarea.
    services: tuple[Sourced[ServiceSpec], ...] = ()
    tests: tuple[Sourced[str], ...] = ()  # All must pass.
    inputs: tuple[str, ...] = ()  # The files whose contents decide what `install` leaves.
    cached: tuple[str, ...] = ()  # Folders in the workarea that hold dependencies. HOME is always cached.
    # The lines of `install` that a person wrote. They run last, and all the files that they add are cached.
    handwritten: tuple[str, ...] = ()
    warnings: tuple[Sourced[str], ...] = ()

    @property
    def test_command(self) -> str:
        """One line that passes if all of the tests do. It is empty if there are none."""
        return all_of(self.tests)

    def __add__(self, other: "SetupPlan") -> "SetupPlan":
        parts = {part.name: getattr(self, part.name) + getattr(other, part.name) for part in fields(self)}
        return SetupPlan(**{name: tuple(dict.fromkeys(values)) for name, values in parts.items()})


@dataclass(frozen=True)
class DependencyFetch:
    """How one ecosystem adds the dependencies that the agent wrote into a manifest.

    `fetch` runs with the registries open, in a container that holds `files` and nothing of the project. What
    it leaves in `HOME/folder` is copied to the agent's HOME, where `install` runs offline.
    """

    names: tuple[str, ...]  # The validated requirements, to show.
    folder: str
    fetch: tuple[str, ...]
    install: tuple[str, ...]
    files: Mapping[str, str] = field(default_factory=dict)  # Written by llmfun, from the names alone.
