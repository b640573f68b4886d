"""An execution environment: a named image, with the options that its containers run under."""

import hashlib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

JoinMode = Literal["single", "whitespace", "append"]
DEFAULT_USER = "1000:1000"
WORKAREA = "/workarea"
HOME = "/home/llmfun"


@dataclass(frozen=True)
class Mount:
    """The workarea (`source` is "workarea"), shipped resources ("resources"), or an unsafe host path."""

    source: str
    target: str
    read_only: bool = False
    subpath: str = ""


@dataclass(frozen=True)
class Setup:
    """Commands that prepare a new workarea. They may reach `allow_net`, which later commands may not."""

    commands: tuple[str, ...] = ()
    allow_net: tuple[str, ...] = ()
    timeout: float = 1800  # Seconds per command; below 1 is no limit.


@dataclass(frozen=True)
class Environment:
    tag: str
    image: str = ""  # A reference, or `llmfun/<name>` for a shipped image.
    type: Literal["container", "host"] = "container"
    description: str = ""
    capabilities: tuple[str, ...] = ()
    timeout: float = 300  # Seconds per command; below 1 is no limit.
    shell: tuple[str, ...] = ("sh", "-c")
    join_mode: JoinMode = "single"
    parameters: Mapping[str, Any] = field(default_factory=dict)  # For `containers.create`, over the floor.
    variables: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    allow_net: tuple[str, ...] = ()
    setup: Setup = Setup()
    packages: tuple[str, ...] = ()  # System packages, installed in a layer over the image.
    dockerfile: Path | None = None  # Built, with its folder as the context, instead of `image`.
    unsafe_options: tuple[str, ...] = ()  # Those of its options that weaken the sandbox.

    @property
    def privileges(self) -> frozenset[str]:
        """What it may do that a plain container may not. Nothing in a project may select any of these."""
        hosts = (f"network to {host}" for host in (*self.allow_net, *self.setup.allow_net))
        return frozenset((*hosts, *self.unsafe_options, *(["no container"] if self.type == "host" else [])))

    @property
    def workarea_key(self) -> str:
        """Equal for the environments that share a workarea: those with the same image and user."""
        if self.type == "host":
            return "host"
        parts = (self.image, self.dockerfile, self.packages, self.parameters.get("user", DEFAULT_USER))
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    @property
    def is_isolated(self) -> bool:
        return self.type == "container" and not self.unsafe_options


def in_workarea(path: str) -> str:
    """A path as a command would write it, counted from the workarea. One outside stays absolute."""
    return posixpath.normpath(path).removeprefix(f"{WORKAREA}/")
