"""An execution environment: a named image, with the options that its containers run under."""

import hashlib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from llmfun.environments.conda import PackageSet
from llmfun.environments.services import ServiceSpec
from llmfun.environments.toolchains import ToolchainSpec, completed

# What `config.type` can name. Each further folder of `llmfun/sandbox` with a `backend.py` adds its own name.
_BACKEND_FOLDERS = {path.parent.name for path in Path(__file__).parents[1].glob("sandbox/*/backend.py")}
BACKEND_NAMES = ("host", "container", *sorted(_BACKEND_FOLDERS - {"docker"}))
JoinMode = Literal["single", "whitespace", "append"]
WORKAREA = "/workarea"
HOME = "/home/llmfun"
SHIPPED_PREFIX = "llmfun/"  # Of the images that llmfun builds itself.
BASE_IMAGE = f"{SHIPPED_PREFIX}base"
NO_NEW_PRIVILEGES = "no-new-privileges"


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
    timeout: float = 1800  # Seconds per command; less than 1 means no limit.


@dataclass(frozen=True)
class ContainerOptions:
    """An environment's parsed options, independent of the engine. None means the backend's default."""

    user: str = "1000:1000"
    read_only: bool = True
    network: str = "none"
    mounts: Mapping[str, Mount] = field(default_factory=lambda: {WORKAREA: Mount("workarea", WORKAREA)})
    variables: Mapping[str, str] = field(default_factory=dict)  # `Environment.variables` includes these.
    unsafe: tuple[str, ...] = ()  # The options that weaken the sandbox, as they were written.
    runtime: str | None = None
    platform: str | None = None  # Such as linux/arm64.
    hostname: str | None = None
    memory: int | None = None  # In bytes, as are the next three.
    memory_and_swap: int | None = None
    memory_reservation: int | None = None
    shm_size: int | None = None
    cpus: float | None = None
    cpu_shares: int | None = None
    cpu_period: int | None = None
    cpu_quota: int | None = None
    cpuset: str | None = None
    max_processes: int | None = None
    ulimits: tuple[tuple[str, int, int], ...] = ()  # A name, its soft limit and its hard limit.
    tmpfs: Mapping[str, str] = field(default_factory=dict)  # Mount flags, by path.
    privileged: bool = False
    ipc: str | None = None
    user_namespace: str | None = None
    security: tuple[str, ...] = ()
    added_capabilities: tuple[str, ...] = ()
    added_groups: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    gpus: tuple[int, ...] = ()  # A count for each request; -1 is all.
    dns: tuple[str, ...] = ()
    hosts: Mapping[str, str] = field(default_factory=dict)  # Addresses, by name.
    sysctls: Mapping[str, str] = field(default_factory=dict)
    ports: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # Port -> host address and port.


@dataclass(frozen=True)
class Environment:
    tag: str
    image: str = ""  # A reference, or `llmfun/<name>` for a shipped image. Empty if it has no image.
    backend: str = "container"  # Only for finding the backend. Other code asks the properties below.
    description: str = ""
    capabilities: tuple[str, ...] = ()
    timeout: float = 300  # Seconds per command; less than 1 means no limit.
    shell: tuple[str, ...] = ("sh", "-c")
    names_shell: bool = False  # If so, the model's commands use `shell` too, and not bash.
    join_mode: JoinMode = "single"
    options: ContainerOptions = field(default_factory=ContainerOptions)
    variables: Mapping[str, str] = field(default_factory=dict)
    allow_net: tuple[str, ...] = ()
    setup: Setup = Setup()
    packages: tuple[str, ...] = ()  # System packages, installed in a layer over the image.
    dockerfile: Path | None = None  # Built, with its folder as the context, instead of `image`.
    toolchains: tuple[ToolchainSpec, ...] = ()  # Mounted read-only, and ahead of the image's own programs.
    programs: tuple[str, ...] = ()  # Folders that go first in PATH, ahead of the toolchains.
    services: tuple[ServiceSpec, ...] = ()
    # From the project's files. They yield to all others, and have no say in what `packages` stands for.
    project_variables: Mapping[str, str] = field(default_factory=dict)
    conda_packages: tuple[PackageSet, ...] = ()  # Mounted as toolchains are, such as a service's server.

    @property
    def package_sets(self) -> tuple[PackageSet, ...]:
        """All that it mounts from conda-forge. A host environment uses this machine's programs instead."""
        toolchains = (toolchain.package_set for toolchain in completed(self.toolchains))
        return (*toolchains, *self.conda_packages) if self.is_confined else ()

    @property
    def is_confined(self) -> bool:
        """True if commands run in a container, apart from this machine's files and processes."""
        return self.backend != "host"

    @property
    def has_own_network(self) -> bool:
        """True if commands reach the network directly, and not through the gateway."""
        return not self.is_confined or self.options.network != "none"

    @property
    def privileges(self) -> frozenset[str]:
        """Its privileges beyond those of a plain container. A project cannot grant itself any of them."""
        hosts = (f"network to {host}" for host in (*self.allow_net, *self.setup.allow_net))
        return frozenset((*hosts, *self.options.unsafe, *([] if self.is_confined else ["no container"])))

    @property
    def workarea_key(self) -> str:
        """A key that is equal for environments that share a workarea: those with the same image and user."""
        if not self.is_confined:
            return "host"
        parts = (self.image, self.dockerfile, self.packages, self.options.user)
        platform = (self.options.platform,) if self.options.platform else ()
        return hashlib.sha256(ascii((*parts, *platform)).encode()).hexdigest()[:16]

    def without_project(self) -> "Environment":
        """Drops what a project's files added, for a container that installs someone else's packages."""
        return replace(self, services=(), programs=(), project_variables={})

    def with_toolchains(self, *added: ToolchainSpec) -> "Environment":
        """Returns an environment with a tag of its own, in which these replace those of the same names."""
        names = {each.name for each in added}
        return replace(
            self,
            tag="+".join([self.tag, *(f"{each.name}{each.version}" for each in added)]),
            toolchains=(*(each for each in self.toolchains if each.name not in names), *added),
            programs=() if "python" in names else self.programs,  # The project's are for its own Python.
        )


def in_workarea(path: str) -> str:
    """Returns a command's path relative to the workarea. A path outside it stays absolute."""
    return posixpath.normpath(path).removeprefix(f"{WORKAREA}/")
