"""An execution environment: a named image, with the options that its containers run under."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

JoinMode = Literal["single", "whitespace", "append"]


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
