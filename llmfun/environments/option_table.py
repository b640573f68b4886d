"""Every `docker run` option that llmfun knows, and what each becomes in the Docker SDK's terms."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES
from llmfun.environments.environment import WORKAREA, Mount
from llmfun.sandbox.docker.hardening import NO_NEW_PRIVILEGES
from llmfun_worker.protocol import TOOLBOX

_IN_CONTAINER = {"llmfun_workarea": WORKAREA, "llmfun": str(RESOURCES)}
# A host environment's commands start in the workarea, whose path is not known until it is made.
ON_HOST = {"llmfun": str(RESOURCES)}
_WORD = re.compile(r"@\{([^}]*)\}")
_SOURCES = {"@{llmfun_workarea}": "workarea", "@{llmfun}": "resources"}

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_RESERVED = (TOOLBOX, "/proc", "/sys", "/dev")


def substitute(text: str, words: Mapping[str, str] = _IN_CONTAINER) -> str:
    """In one pass, so that a word inside a replacement stays as it is."""

    def replace(match: re.Match[str]) -> str:
        if match[1] not in words:
            known = " and ".join(f"@{{{word}}}" for word in words)
            raise ValueError(f"{match[0]} is not a magic word here; use {known}")
        return words[match[1]]

    return _WORD.sub(replace, text)


def mount_source(text: str) -> tuple[str, str]:
    """A `Mount`'s source and subpath."""
    word, _, rest = text.partition("/")
    parts = [part for part in rest.split("/") if part not in ("", ".")]
    if word not in _SOURCES:
        if substitute(text) != text or not text.startswith("/"):
            raise ValueError("a source must start with a magic word, or be an absolute path")
        return text, ""
    if ".." in parts or _WORD.search(rest):
        raise ValueError(f"the source must stay inside {word}")
    if _SOURCES[word] == "workarea" and parts:
        raise ValueError("only the whole workarea can be mounted, as a folder in it could be a link")
    if parts and (parts[0] not in RESOURCE_FOLDERS or not RESOURCES.joinpath(*parts).is_dir()):
        raise ValueError(f"{word} holds only the folders {', '.join(RESOURCE_FOLDERS)} and those in them")
    return _SOURCES[word], "/".join(parts)


@dataclass
class Translation:
    parameters: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    unsafe: list[str] = field(default_factory=list)

    def append(self, parameter: str, value: object) -> None:
        self.parameters.setdefault(parameter, []).append(value)

    def put(self, parameter: str, key: str, value: object) -> None:
        self.parameters.setdefault(parameter, {})[key] = value


SAFE, UNSAFE = True, False
# Adds one option's value, and says whether that value is safe. A `ValueError` says why it cannot be used.
Row = Callable[[Translation, str], bool]


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]?)i?b?", text.lower())
    if not match or not (size := int(float(match[1]) * _UNITS[match[2]])):
        raise ValueError("give a size above zero, such as 256m or 2g")
    return size


def _count(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text) or not int(text):
        raise ValueError("give a whole number above zero")
    return int(text)


def _nano_cpus(text: str) -> int:
    if not re.fullmatch(r"\d{0,6}\.?\d{1,9}", text) or not float(text):
        raise ValueError("give a number of processors above zero, such as 0.5")
    return round(float(text) * 1e9)


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("give true or false")
    return text.lower() == "true"


def _pair(text: str, separator: str, form: str) -> tuple[str, str]:
    key, found, value = text.partition(separator)
    if not key or not found:
        raise ValueError(f"write it as {form}")
    return key, value


def _target(text: str) -> str:
    path = posixpath.normpath("/" + substitute(text).lstrip("/"))
    if not substitute(text).startswith("/"):
        raise ValueError("the path in the container must be absolute")
    if path == "/" or any(f"{path}/".startswith(f"{reserved}/") for reserved in _RESERVED):
        raise ValueError(f"the worker needs {path}, so choose another path")
    return path


def _sets(parameter: str, parse: Callable[[str], object] = substitute, safe: bool = SAFE) -> Row:
    def row(into: Translation, value: str) -> bool:
        into.parameters[parameter] = parse(value)
        return safe

    return row


def _adds(parameter: str) -> Row:
    def row(into: Translation, value: str) -> bool:
        into.append(parameter, substitute(value))
        return UNSAFE

    return row


def _maps(parameter: str, separator: str, form: str) -> Row:
    def row(into: Translation, value: str) -> bool:
        into.put(parameter, *_pair(substitute(value), separator, form))
        return UNSAFE

    return row


def _departs(parameter: str, floor: object, parse: Callable[[str], object] = substitute) -> Row:
    """Safe only if it restates the floor."""

    def row(into: Translation, value: str) -> bool:
        into.parameters[parameter] = parse(value)
        return parse(value) == floor

    return row


def _restates(pattern: str, reason: str) -> Row:
    """Asks for what every container has anyway."""

    def row(into: Translation, value: str) -> bool:
        if not re.fullmatch(pattern, substitute(value), re.IGNORECASE):
            raise ValueError(reason)
        return SAFE

    return row


def _user(into: Translation, value: str) -> bool:
    match = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", re.sub(r"\broot\b", "0", value))
    if not match:
        raise ValueError("give numbers, such as 1000:1000, as the workarea's files must be handed to them")
    user, group = int(match[1]), int(match[2] or match[1])
    into.parameters["user"] = f"{user}:{group}"
    return user != 0 and group != 0


def _variable(into: Translation, value: str) -> bool:
    name, text = _pair(value, "=", "NAME=VALUE; to hand over one of your own variables, use --pass-env NAME")
    into.variables[name] = substitute(text)
    return SAFE


def _tmpfs(into: Translation, value: str) -> bool:
    path, _, options = value.partition(":")
    if (target := _target(path)) == WORKAREA:
        raise ValueError("it would hide the workarea, so choose another path")
    into.put("tmpfs", target, options)
    return not {"suid", "dev"} & set(options.split(","))


def _ulimit(into: Translation, value: str) -> bool:
    match = re.fullmatch(r"([a-z]+)=(-1|\d{1,18})(?::(-1|\d{1,18}))?", value)
    if not match:
        raise ValueError("write it as NAME=SOFT[:HARD]")
    into.append("ulimits", {"Name": match[1], "Soft": int(match[2]), "Hard": int(match[3] or match[2])})
    return match[1] not in ("rtprio", "nice")  # These two let commands outrank the host's own processes.


def _security(into: Translation, value: str) -> bool:
    if re.fullmatch(f"{NO_NEW_PRIVILEGES}([:=]true)?", value):
        return SAFE
    if value.startswith("seccomp") and value[8:] != "unconfined":
        raise ValueError("set a seccomp profile in the engine's own configuration")
    chosen = into.parameters.get("security_opt", [NO_NEW_PRIVILEGES])
    kept = [option for option in chosen if not value.startswith(option)]
    into.parameters["security_opt"] = [*kept, substitute(value)]
    return UNSAFE


def _gpus(into: Translation, value: str) -> bool:
    request = {"Count": -1 if value == "all" else _count(value), "Capabilities": [["gpu"]]}
    into.append("device_requests", request)
    return UNSAFE


def _publish(into: Translation, value: str) -> bool:
    match = re.fullmatch(r"(?:([\d.]+):)?(\d{1,5}):(\d{1,5}(?:/(?:tcp|udp))?)", value)
    if not match:
        raise ValueError("write it as [ADDRESS:]HOST_PORT:PORT")
    into.put("ports", match[3], (match[1], int(match[2])) if match[1] else int(match[2]))
    return UNSAFE


def _volume(into: Translation, value: str) -> bool:
    parts = value.split(":")
    if len(parts) not in (2, 3) or parts[2:] not in ([], ["ro"], ["rw"]):
        raise ValueError("write it as SOURCE:TARGET, with :ro or :rw after it if you like")
    return _attach(into, parts[0], parts[1], read_only=parts[2:] == ["ro"])


def _mount(into: Translation, value: str) -> bool:
    aliases = {"src": "source", "dst": "target", "destination": "target", "ro": "readonly"}
    pairs = (part.partition("=") for part in value.split(","))
    given = {aliases.get(key, key): text or "true" for key, _, text in pairs}
    kind, read_only = given.pop("type", "volume"), given.pop("readonly", "false")
    if kind not in ("bind", "volume") or given.keys() != {"source", "target"}:
        raise ValueError("write it as type=bind,source=SOURCE,target=TARGET[,readonly], or use --tmpfs")
    return _attach(into, given["source"], given["target"], read_only=read_only == "1" or _switch(read_only))


def _attach(into: Translation, written: str, path: str, *, read_only: bool) -> bool:
    (source, subpath), target = mount_source(written), _target(path)
    if target == WORKAREA and (source, subpath) != ("workarea", ""):
        raise ValueError("it would hide the workarea; to work on the project itself, use --in-place")
    into.mounts[:] = [mount for mount in into.mounts if mount.target != target]
    into.mounts.append(Mount(source, target, read_only or source == "resources", subpath))
    return source in ("workarea", "resources")


SWITCHES: dict[str, Row] = {
    "--rm": _restates("true", "containers always remove themselves"),
    "--interactive": _restates("true", "the worker is driven through its input"),
    "--read-only": _departs("read_only", True, _switch),
    "--privileged": _departs("privileged", False, _switch),
}
VALUED: dict[str, Row] = {
    "--memory": _sets("mem_limit", _size),
    "--memory-swap": _sets("memswap_limit", _size),
    "--memory-reservation": _sets("mem_reservation", _size),
    "--shm-size": _sets("shm_size", _size),
    "--cpus": _sets("nano_cpus", _nano_cpus),
    "--cpu-shares": _sets("cpu_shares", _count),
    "--cpu-period": _sets("cpu_period", _count),
    "--cpu-quota": _sets("cpu_quota", _count),
    "--cpuset-cpus": _sets("cpuset_cpus"),
    "--pids-limit": _sets("pids_limit", _count),
    "--ulimit": _ulimit,
    "--tmpfs": _tmpfs,
    "--env": _variable,
    "--user": _user,
    "--runtime": _sets("runtime"),
    "--hostname": _sets("hostname"),
    "--volume": _volume,
    "--mount": _mount,
    "--workdir": _restates(f"{WORKAREA}/?", f"commands always start in {WORKAREA}"),
    "--cap-drop": _restates(r"\w+", "give a capability's name, or ALL"),
    "--stop-timeout": _restates(r"\d+", "give a number of seconds"),
    "--log-driver": _restates("none", "a log would keep a copy of every file and command"),
    "--security-opt": _security,
    "--network": _departs("network_mode", "none"),
    "--ipc": _departs("ipc_mode", "private"),
    "--userns": _sets("userns_mode", safe=UNSAFE),
    "--cap-add": _adds("cap_add"),
    "--device": _adds("devices"),
    "--dns": _adds("dns"),
    "--group-add": _adds("group_add"),
    "--add-host": _maps("extra_hosts", ":", "NAME:ADDRESS"),
    "--sysctl": _maps("sysctls", "=", "NAME=VALUE"),
    "--gpus": _gpus,
    "--publish": _publish,
}
# The worker cannot run under these, so no setting permits them.
REFUSED = {
    "--detach": "the container must end when llmfun does",
    "--restart": "the container must end when llmfun does",
    "--entrypoint": "the worker is the entrypoint; set the shell in an entrypoint_shell group",
    "--env-file": "it would read a host file; use -e NAME=VALUE or --pass-env NAME",
    "--init": "the worker must be process 1",
    "--pid": "the worker must be process 1, alone with its commands",
    "--name": "several containers may run at once",
    "--tty": "the worker speaks a binary protocol; for a terminal, use `llmfun shell`",
    "--volumes-from": "it would share another container's files; use -v",
}
ALIASES = {
    "-c": "--cpu-shares",
    "-d": "--detach",
    "-e": "--env",
    "-h": "--hostname",
    "-i": "--interactive",
    "-it": "--tty",
    "-m": "--memory",
    "-p": "--publish",
    "-t": "--tty",
    "-u": "--user",
    "-v": "--volume",
    "-w": "--workdir",
    "--net": "--network",
}
