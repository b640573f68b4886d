"""Settings for containers, their images and their network."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from llmfun.config.section import Section, Strings, Words
from llmfun.config.sections.services import ServiceDefinition


def platform_of(text: str) -> str:
    """Returns a platform as `linux/ARCHITECTURE[/VARIANT]`. Raises `ValueError` if it is none."""
    match = re.fullmatch(r"(?:linux/)?(?!linux$|windows|darwin)(\w+)(/v[\d.]+)?", text.strip().lower(), re.A)
    if not match:
        raise ValueError("write it as linux/ARCHITECTURE, such as linux/amd64 or linux/arm64")
    aliases = {"x86_64": "amd64", "aarch64": "arm64", "i386": "386", "i686": "386", "armv7l": "arm"}
    return f"linux/{aliases.get(match[1], match[1])}{match[2] or ''}"


class ContainerLimits(Section):
    memory_limit_mb: int = Field(4096, ge=32, description="Memory for one container, `/tmp` included.")
    process_limit: int = Field(2048, ge=32, description="Processes and threads in one container.")
    tmp_limit_mb: int = Field(1024, ge=1, description="The size of `/tmp`, and that of `/var/tmp`.")
    disk_limit_mb: int = Field(
        20_480, ge=1, description="Disk space for a workarea and its HOME. It is checked at intervals."
    )
    pristine_limit_mb: int = Field(
        8192, ge=0, description="All pristine copies of large projects together. 0 makes none."
    )
    heartbeat_seconds: float = Field(
        60, ge=1, description="A container that hears nothing from llmfun for this long ends itself."
    )
    volume_expiry_days: float = Field(14, gt=0, description="A volume unused for this long is removed.")


class SandboxConfig(ContainerLimits):
    default_environment: str | None = Field(
        None, description="The environment, as `--env`. Default: by the project's language."
    )
    image: str | None = Field(
        None, description="An image to run in, as `--image`. It overrides `defaultEnvironment`."
    )
    platform: Annotated[str, AfterValidator(platform_of)] | None = Field(
        None, description="For your own images, such as `linux/amd64`. Default: DOCKER_DEFAULT_PLATFORM."
    )
    system_execution_environments_file: Path | None = Field(
        None, description="Environments that add to the shipped ones, or replace them by tag."
    )
    user_execution_environments_file: Path | None = Field(
        None,
        description="Your own environments, which replace others of the same tag. "
        "Default: execution_environments.yaml in your settings folder.",
    )
    default_options: dict[str, Strings] = Field(
        {}, description="Groups of `docker run` arguments for every container environment."
    )
    allow_unsafe_options: bool = Field(
        False, description="Permit container options that weaken the sandbox. A project cannot set this."
    )
    allow_net: Words = Field((), description="Hosts that commands may reach, as `--allow-net`.")
    package_registries: Words = Field((), description="More hosts that `--allow-net packages` allows.")
    forward: Words = Field(
        (), description="TCP services, as `[LOCAL_PORT:]HOST:PORT`, to offer on the container's loopback."
    )
    services: Words = Field((), description="Services to run beside each workarea, as `--service`.")
    service_definitions: dict[str, ServiceDefinition] = Field({}, description="Your own services, by name.")
    expose: Words = Field((), description="Ports to show on this machine's loopback, as `--expose`.")
    ca_bundle: Path | None = Field(
        None,
        description="Extra certificates for commands to trust. Default: SSL_CERT_FILE and the like.",
    )
    pass_env: Words = Field((), description="Host variables that commands get, as `--pass-env`.")
    setup: bool | None = Field(
        None,
        description="Install what the project needs, as `--setup`. `false` also stops llmfun suggesting it.",
    )
    setup_commands: Strings = Field((), description="More steps for setup, as `--setup-command`.")
    packages: Words = Field((), description="System packages to add to the image, as `--package`.")
    in_place: bool = Field(False, description="Work on the project itself, as `--in-place`.")
    allow_host_environment: bool = Field(
        False, description="Permit environments with no container, as `--allow-host-environment`."
    )
    base_image: str | None = Field(None, description="A prebuilt image to use instead of building `base`.")
    debian_mirror: str | None = Field(None, description="The mirror's URL when `base` comes from mmdebstrap.")
    max_output_bytes: int = Field(30_000, ge=256, description="How much of a command's output is kept.")
