"""Finds out which of conda-forge's builds an image can run: its processor, and its C library."""

import re
from contextlib import suppress

from llmfun.config.resources import user_cache_dir
from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError
from llmfun.safefs import write_atomically
from llmfun.sandbox.conda.download import Machine
from llmfun.sandbox.docker.engine import CALL_SECONDS, Engine
from llmfun.sandbox.docker.helper_containers import helper_container
from llmfun.sandbox.docker.toolbox import Toolbox
from llmfun.sandbox.owner import ResourceOwner
from llmfun_worker.protocol import TOOLBOX, TOOLBOX_LOADER

_SUBDIRS = {"amd64": "linux-64", "arm64": "linux-aarch64", "ppc64le": "linux-ppc64le"}
_BASELINES = (34, 28, 17)  # The glibc 2.x that conda-forge builds for. Images between two share their sets.
_PROBE = r"""
import os, re
folders = ["/lib64", "/usr/lib64", "/lib", "/usr/lib", f"/lib/{os.uname().machine}-linux-gnu"]
folders.append("/lib/powerpc64le-linux-gnu")
paths = [path for folder in folders if os.path.isfile(path := folder + "/libc.so.6")]
found = [re.search(rb"GNU C Library [^\n]* version 2\.(\d+)", open(path, "rb").read()) for path in paths]
print(max([int(match[1]) for match in found if match], default=0))
"""


def machine_of(
    engine: Engine, owner: ResourceOwner, toolbox: Toolbox, image: str, environment: Environment
) -> Machine:
    """Describes an image. Raises `SandboxError` if it cannot run conda-forge's programs."""
    record = user_cache_dir() / "images" / re.sub(r"\W", "-", image)
    try:
        architecture, glibc = record.read_text().split()
        minor = int(glibc)
    except (OSError, ValueError):
        architecture, minor = _probe(engine, owner, toolbox, image)
        with suppress(OSError):  # The record only saves the next run a container.
            write_atomically(record, f"{architecture} {minor}".encode())
    baseline = next((each for each in _BASELINES if each <= minor), None)
    if architecture in _SUBDIRS and baseline:
        return Machine(_SUBDIRS[architecture], f"2.{baseline}")
    if architecture not in _SUBDIRS:
        reason = f"conda-forge has no builds for {architecture}"
    else:
        has = f"glibc 2.{minor}" if minor else "musl or no C library, as Alpine does"
        reason = f"it has {has}, and toolchains need glibc 2.{_BASELINES[-1]} or later"
    names = ", ".join(packages.name for packages in environment.package_sets)
    raise SandboxError(
        f"The image {environment.image or environment.tag} cannot run {names}: {reason}. "
        "Use a shipped environment, or an image that is based on Debian, Ubuntu or Fedora."
    )


def _probe(engine: Engine, owner: ResourceOwner, toolbox: Toolbox, image: str) -> tuple[str, int]:
    command = [*TOOLBOX_LOADER, f"{TOOLBOX}/bin/python3", "-I", "-S", "-c", _PROBE]
    mounts = [toolbox.volume.mount(TOOLBOX, read_only=True)]

    def glibc() -> int:
        with helper_container(engine, owner, image, command, mounts) as container:
            output = container.attach(stream=True, stderr=False)
            container.start()
            container.wait(timeout=CALL_SECONDS)
            return int(b"".join(output))

    with engine.doing("examine the image"):
        architecture = engine.client.images.get(image).attrs["Architecture"]
    try:
        with engine.doing("examine the image"):
            return architecture, glibc()
    except (SandboxError, ValueError):  # Another run may have left the toolbox unfinished.
        toolbox.fill()
    try:
        with engine.doing("examine the image"):
            return architecture, glibc()
    except ValueError:
        raise SandboxError("The image's C library could not be examined. Run `llmfun doctor`.") from None
