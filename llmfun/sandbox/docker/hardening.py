"""The parameters of a container: the hardened floor, and an environment's options laid over it."""

from collections.abc import Mapping
from typing import Any

from llmfun.config.sections.sandbox import ContainerLimits
from llmfun.environments.environment import DEFAULT_USER, WORKAREA
from llmfun.sandbox.client.bundle import PYTHON_ARGUMENTS
from llmfun_worker.protocol import TOOLBOX, TOOLBOX_LOADER

NO_NEW_PRIVILEGES = "no-new-privileges"

# Even the containers that only fill a volume get these.
CONFINEMENT: Mapping[str, Any] = {
    "cap_drop": ["ALL"],
    "security_opt": [NO_NEW_PRIVILEGES],
    "network_mode": "none",
    "use_config_proxy": False,
    "healthcheck": {"test": ["NONE"]},
}

# No option can change these: the worker, and the container's end with its owner, depend on them.
_WORKER: Mapping[str, Any] = {
    "entrypoint": [*TOOLBOX_LOADER, f"{TOOLBOX}/bin/python3", *PYTHON_ARGUMENTS],
    "working_dir": WORKAREA,
    "stdin_open": True,
    "detach": False,  # Detaching would keep the worker's input open after its owner has died.
    "tty": False,
    "auto_remove": True,
    "init": False,  # Under an init, a command could stop the worker, and the container would never end.
    "stop_signal": "SIGKILL",
    "log_config": {"type": "none"},  # A log would keep a copy of every frame.
}


def container_parameters(
    options: Mapping[str, Any], limits: ContainerLimits, labels: Mapping[str, str], podman: bool
) -> dict[str, Any]:
    """For the SDK's `containers.create`, but for the image and the mounts."""
    parameters = {
        **CONFINEMENT,
        "user": DEFAULT_USER,
        "read_only": True,
        "mem_limit": limits.memory_limit_mb << 20,
        "memswap_limit": options.get("mem_limit", limits.memory_limit_mb << 20),
        "pids_limit": limits.process_limit,
        **options,
        **_WORKER,
    }
    tmpfs = {"/tmp": f"rw,exec,nosuid,nodev,size={limits.tmp_limit_mb}m", **options.get("tmpfs", {})}
    return parameters | {
        "tmpfs": {path: _owned(flags, parameters["user"], podman) for path, flags in tmpfs.items()},
        "cap_drop": CONFINEMENT["cap_drop"],
        "security_opt": _with_no_new_privileges(parameters["security_opt"]),
        "labels": {**options.get("labels", {}), **labels},
    }


def _owned(flags: str, user: str, podman: bool) -> str:
    """A tmpfs takes the mode of the image's folder, which may let only root write."""
    if "uid=" in flags or "mode=" in flags:
        return flags
    uid, _, gid = user.partition(":")
    ownership = "mode=1777" if podman else f"uid={uid},gid={gid or uid}"
    return f"{flags},{ownership}".lstrip(",")


def _with_no_new_privileges(options: list[str]) -> list[str]:
    stated = any(option.startswith(NO_NEW_PRIVILEGES) for option in options)
    return list(options) if stated else [*options, NO_NEW_PRIVILEGES]
