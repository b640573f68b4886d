"""Builds the SDK's parameters for a container: the hardened defaults, plus an environment's options."""

from collections.abc import Mapping
from typing import Any

from llmfun.config.sections.sandbox import ContainerLimits
from llmfun.environments.environment import NO_NEW_PRIVILEGES, WORKAREA, ContainerOptions
from llmfun.sandbox.client.bundle import PYTHON_ARGUMENTS
from llmfun_worker.protocol import TOOLBOX, TOOLBOX_LOADER

# Applied to every container, even the helpers that only fill a volume.
CONFINEMENT: Mapping[str, Any] = {
    "cap_drop": ["ALL"],
    "security_opt": [NO_NEW_PRIVILEGES],
    "network_mode": "none",
    "use_config_proxy": False,
    "healthcheck": {"test": ["NONE"]},
}

# No option overrides these. The worker needs them, and they make the container exit with llmfun.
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


def container_parameters(options: ContainerOptions, limits: ContainerLimits, podman: bool) -> dict[str, Any]:
    """Returns the arguments of `containers.create`, all but the image, the labels and the mounts."""
    memory = options.memory or limits.memory_limit_mb << 20
    tmpfs = {"/tmp": f"rw,exec,nosuid,nodev,size={limits.tmp_limit_mb}m", **options.tmpfs}
    security = [NO_NEW_PRIVILEGES]
    for option in options.security:  # `no-new-privileges=false` replaces our default.
        security = [*(kept for kept in security if not option.startswith(kept)), option]
    optional = {
        "runtime": options.runtime,
        "hostname": options.hostname,
        "mem_reservation": options.memory_reservation,
        "shm_size": options.shm_size,
        "nano_cpus": options.cpus and round(options.cpus * 1e9),
        "cpu_shares": options.cpu_shares,
        "cpu_period": options.cpu_period,
        "cpu_quota": options.cpu_quota,
        "cpuset_cpus": options.cpuset,
        "ulimits": [{"Name": name, "Soft": soft, "Hard": hard} for name, soft, hard in options.ulimits],
        "privileged": options.privileged,
        "ipc_mode": options.ipc,
        "userns_mode": options.user_namespace,
        "cap_add": list(options.added_capabilities),
        "group_add": list(options.added_groups),
        "devices": list(options.devices),
        "device_requests": [{"Count": count, "Capabilities": [["gpu"]]} for count in options.gpus],
        "dns": list(options.dns),
        "extra_hosts": dict(options.hosts),
        "sysctls": dict(options.sysctls),
        "ports": dict(options.ports),
    }
    return {
        **CONFINEMENT,
        **{name: value for name, value in optional.items() if value},
        "user": options.user,
        "read_only": options.read_only,
        "network_mode": options.network,
        "security_opt": security,
        "mem_limit": memory,
        "memswap_limit": options.memory_and_swap or memory,  # Else the engine would add as much swap again.
        "pids_limit": options.max_processes or limits.process_limit,
        "tmpfs": {path: _owned(flags, options.user, podman) for path, flags in tmpfs.items()},
        **_WORKER,
    }


def _owned(flags: str, user: str, podman: bool) -> str:
    """Lets `user` write to a tmpfs, which would otherwise take the mode of the image's folder."""
    if "uid=" in flags or "mode=" in flags:
        return flags
    uid, _, gid = user.partition(":")
    ownership = "mode=1777" if podman else f"uid={uid},gid={gid or uid}"
    return f"{flags},{ownership}".lstrip(",")
