"""Reads groups of `docker run` arguments, and the `@{...}` magic words in them, into `ContainerOptions`.

An option is used or refused, never dropped. Each parser raises a `ValueError` that says what to write.
"""

import difflib
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES
from llmfun.config.sections.sandbox import platform_of
from llmfun.environments.environment import NO_NEW_PRIVILEGES, WORKAREA, ContainerOptions, Mount
from llmfun.errors import ConfigError
from llmfun_worker.protocol import TOOLBOX

Groups = Mapping[str, Sequence[str]]
_IN_CONTAINER = {"llmfun_workarea": WORKAREA, "llmfun": str(RESOURCES)}
# A host environment's commands start in the workarea, whose path is not known until it is made.
ON_HOST = {"llmfun": str(RESOURCES)}
_WORD = re.compile(r"@\{([^}]*)\}")
_SOURCES = {"@{llmfun_workarea}": "workarea", "@{llmfun}": "resources"}
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_RESERVED = (TOOLBOX, "/proc", "/sys", "/dev")
_ENTRYPOINT = "entrypoint_"
_SHELL = ("sh", "-c")


@dataclass(frozen=True)
class OptionRule:
    """How one option is read. A parsed tuple or dict adds to the field, and None changes nothing."""

    field: str  # The name of a `ContainerOptions` field.
    parse: Callable[[str], Any]
    is_safe: Callable[[Any], bool] = lambda _: True


def substitute(text: str, words: Mapping[str, str] = _IN_CONTAINER) -> str:
    """Replaces each magic word, in one pass, so that a word inside a replacement stays as it is."""

    def meaning(match: re.Match[str]) -> str:
        if match[1] not in words:
            known = " and ".join(f"@{{{word}}}" for word in words)
            raise ValueError(f"{match[0]} is not a magic word here; use {known}")
        return words[match[1]]

    return _WORD.sub(meaning, text)


def _source(text: str) -> tuple[str, str]:
    """Returns a `Mount`'s source and subpath."""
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


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]?)i?b?", text.lower())
    if not match or not (size := int(float(match[1]) * _UNITS[match[2]])):
        raise ValueError("give a size above zero, such as 256m or 2g")
    return size


def _count(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text) or not int(text):
        raise ValueError("give a whole number above zero")
    return int(text)


def _cpus(text: str) -> float:
    if not re.fullmatch(r"\d{0,6}\.?\d{1,9}", text) or not float(text):
        raise ValueError("give a number of processors above zero, such as 0.5")
    return float(text)


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("give true or false")
    return text.lower() == "true"


def _pair(text: str, separator: str, form: str) -> dict[str, str]:
    key, found, value = text.partition(separator)
    if not key or not found:
        raise ValueError(f"write it as {form}")
    return {key: value}


def _target(text: str) -> str:
    path = posixpath.normpath("/" + substitute(text).lstrip("/"))
    if not substitute(text).startswith("/"):
        raise ValueError("the path in the container must be absolute")
    if path == "/" or any(f"{path}/".startswith(f"{reserved}/") for reserved in _RESERVED):
        raise ValueError(f"the worker needs {path}, so choose another path")
    return path


def _unsafe(field: str, parse: Callable[[str], object] = lambda text: (substitute(text),)) -> OptionRule:
    return OptionRule(field, parse, lambda _: False)


def _restates(pattern: str, reason: str) -> OptionRule:
    """Returns a rule for an option that changes nothing, and only accepts values that match `pattern`."""

    def check(text: str) -> None:
        if not re.fullmatch(pattern, substitute(text), re.IGNORECASE):
            raise ValueError(reason)

    return OptionRule("", check)


def _user(text: str) -> str:
    match = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", re.sub(r"\broot\b", "0", text))
    if not match:
        raise ValueError("give numbers, such as 1000:1000, as the workarea's files must be handed to them")
    return f"{int(match[1])}:{int(match[2] or match[1])}"


def _variable(text: str) -> dict[str, str]:
    pair = _pair(text, "=", "NAME=VALUE; to hand over one of your own variables, use --pass-env NAME")
    return {name: substitute(value) for name, value in pair.items()}


def _tmpfs(text: str) -> dict[str, str]:
    path, _, flags = text.partition(":")
    if (target := _target(path)) == WORKAREA:
        raise ValueError("it would hide the workarea, so choose another path")
    return {target: flags}


def _is_safe_tmpfs(tmpfs: dict[str, str]) -> bool:
    return all({"suid", "dev"}.isdisjoint(flags.split(",")) for flags in tmpfs.values())


def _ulimit(text: str) -> tuple[tuple[str, int, int]]:
    match = re.fullmatch(r"([a-z]+)=(-1|\d{1,18})(?::(-1|\d{1,18}))?", text)
    if not match:
        raise ValueError("write it as NAME=SOFT[:HARD]")
    return ((match[1], int(match[2]), int(match[3] or match[2])),)


def _security(text: str) -> tuple[str] | None:
    if text.startswith("seccomp") and text[8:] != "unconfined":
        raise ValueError("set a seccomp profile in the engine's own configuration")
    return None if re.fullmatch(f"{NO_NEW_PRIVILEGES}([:=]true)?", text) else (substitute(text),)


def _publish(text: str) -> dict[str, tuple[str, int]]:
    match = re.fullmatch(r"(?:([\d.]+):)?(\d{1,5}):(\d{1,5}(?:/(?:tcp|udp))?)", text)
    if not match:
        raise ValueError("write it as [ADDRESS:]HOST_PORT:PORT")
    return {match[3]: (match[1] or "", int(match[2]))}


def _volume(value: str) -> dict[str, Mount]:
    parts = value.split(":")
    if len(parts) not in (2, 3) or parts[2:] not in ([], ["ro"], ["rw"]):
        raise ValueError("write it as SOURCE:TARGET, with :ro or :rw after it if you like")
    return _attach(parts[0], parts[1], read_only=parts[2:] == ["ro"])


def _mount(value: str) -> dict[str, Mount]:
    aliases = {"src": "source", "dst": "target", "destination": "target", "ro": "readonly"}
    pairs = (part.partition("=") for part in value.split(","))
    given = {aliases.get(key, key): text or "true" for key, _, text in pairs}
    kind, read_only = given.pop("type", "volume"), given.pop("readonly", "false")
    if kind not in ("bind", "volume") or given.keys() != {"source", "target"}:
        raise ValueError("write it as type=bind,source=SOURCE,target=TARGET[,readonly], or use --tmpfs")
    return _attach(given["source"], given["target"], read_only=read_only == "1" or _switch(read_only))


def _attach(written: str, path: str, *, read_only: bool) -> dict[str, Mount]:
    (source, subpath), target = _source(written), _target(path)
    if target == WORKAREA and (source, subpath) != ("workarea", ""):
        raise ValueError("it would hide the workarea; to work on the project itself, use --in-place")
    return {target: Mount(source, target, read_only or source == "resources", subpath)}


def _is_safe_mount(mounts: dict[str, Mount]) -> bool:
    return all(mount.source in _SOURCES.values() for mount in mounts.values())


SWITCHES = {
    "--rm": _restates("true", "containers always remove themselves"),
    "--interactive": _restates("true", "the worker is driven through its input"),
    "--read-only": OptionRule("read_only", _switch, lambda on: on),
    "--privileged": OptionRule("privileged", _switch, lambda on: not on),
}
VALUED = {
    "--memory": OptionRule("memory", _size),
    "--memory-swap": OptionRule("memory_and_swap", _size),
    "--memory-reservation": OptionRule("memory_reservation", _size),
    "--shm-size": OptionRule("shm_size", _size),
    "--cpus": OptionRule("cpus", _cpus),
    "--cpu-shares": OptionRule("cpu_shares", _count),
    "--cpu-period": OptionRule("cpu_period", _count),
    "--cpu-quota": OptionRule("cpu_quota", _count),
    "--cpuset-cpus": OptionRule("cpuset", substitute),
    "--pids-limit": OptionRule("max_processes", _count),
    # rtprio and nice are unsafe: they let commands take CPU priority over the host's processes.
    "--ulimit": OptionRule("ulimits", _ulimit, lambda limits: limits[0][0] not in ("rtprio", "nice")),
    "--tmpfs": OptionRule("tmpfs", _tmpfs, _is_safe_tmpfs),
    "--env": OptionRule("variables", _variable),
    "--user": OptionRule("user", _user, lambda user: "0" not in user.split(":")),
    "--runtime": OptionRule("runtime", substitute),
    "--platform": OptionRule("platform", platform_of),
    "--hostname": OptionRule("hostname", substitute),
    "--volume": OptionRule("mounts", _volume, _is_safe_mount),
    "--mount": OptionRule("mounts", _mount, _is_safe_mount),
    "--workdir": _restates(f"{WORKAREA}/?", f"commands always start in {WORKAREA}"),
    "--cap-drop": _restates(r"\w+", "give a capability's name, or ALL"),
    "--stop-timeout": _restates(r"\d+", "give a number of seconds"),
    "--log-driver": _restates("none", "a log would keep a copy of every file and command"),
    "--security-opt": _unsafe("security", _security),
    "--network": OptionRule("network", substitute, lambda network: network == "none"),
    "--ipc": OptionRule("ipc", substitute, lambda mode: mode == "private"),
    "--userns": _unsafe("user_namespace", substitute),
    "--cap-add": _unsafe("added_capabilities"),
    "--device": _unsafe("devices"),
    "--dns": _unsafe("dns"),
    "--group-add": _unsafe("added_groups"),
    "--add-host": _unsafe("hosts", lambda text: _pair(substitute(text), ":", "NAME:ADDRESS")),
    "--sysctl": _unsafe("sysctls", lambda text: _pair(substitute(text), "=", "NAME=VALUE")),
    "--gpus": _unsafe("gpus", lambda text: (-1 if text == "all" else _count(text),)),
    "--publish": _unsafe("ports", _publish),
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
_INSTEAD = {
    "--network": " For network access, use --allow-net.",
    "--publish": " To reach a port from this machine, use --expose.",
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


def translate(groups: Groups, *, allow_unsafe: bool) -> ContainerOptions:
    """Parses every option and checks its safety. Raises `ConfigError` for the first unusable one."""
    options = ContainerOptions()
    for key, words in argument_groups(groups):
        for name, value in _options(key, words):
            options = _apply(options, key, name, value, allow_unsafe)
    return options


def argument_groups(groups: Groups) -> Iterator[tuple[str, list[str]]]:
    """Yields each group but the entrypoints, in the order of the keys, split into words."""
    for key in sorted(groups):
        if re.match(r"\d\d_", key):
            yield key, [word for item in groups[key] for word in _split_if_several(key, item)]
        elif not key.startswith(_ENTRYPOINT):
            raise ConfigError(f"The option group {key} must be named like 10_{key}, or entrypoint_shell.")


def shell_of(groups: Groups) -> tuple[str, ...]:
    """Returns the words that go before each command: those of the last `entrypoint_` group that has any."""
    if not (keys := _entrypoints(groups)):
        return _SHELL
    words = groups[keys[-1]]
    return tuple(_split(keys[-1], words[0]) if len(words) == 1 else words) or _SHELL


def names_shell(groups: Groups) -> bool:
    return bool(_entrypoints(groups))


def _entrypoints(groups: Groups) -> list[str]:
    return sorted(key for key in groups if key.startswith(_ENTRYPOINT) and groups[key])


def _split_if_several(key: str, item: str) -> list[str]:
    """Splits an item such as `--memory 256m`. A value, even one with spaces, is left whole."""
    return _split(key, item) if re.match(r"(-[\w-]+|-[\w-]+=\S+(?=\s+-)|run(?=\s+-))\s", item) else [item]


def _split(key: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"The option group {key} cannot be split into words: {error}.") from None


def _options(key: str, words: list[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words[1:] if words[:1] == ["run"] else words)
    for word in rest:
        written, value = _name_and_value(word)
        name = ALIASES.get(written, written)
        if name in REFUSED:
            raise ConfigError(f"The option {written} in {key} is refused: {REFUSED[name]}. Remove it.")
        if name not in SWITCHES and name not in VALUED:
            raise ConfigError(f"The option {written} in {key} is not one that llmfun knows. {_advice(name)}")
        if value is None:
            value = "true" if name in SWITCHES else next(rest, "")
        if not value or (value.startswith("-") and not value[1:].isdigit()):
            raise ConfigError(f"The option {written} in {key} needs a value. Add one after it.")
        yield written, value


def _name_and_value(word: str) -> tuple[str, str | None]:
    if len(word) > 2 and ALIASES.get(word[:2]) in VALUED:
        return word[:2], word[2:].removeprefix("=")
    name, equals, value = word.partition("=")
    return name, value if equals else None


def _apply(
    options: ContainerOptions, key: str, written: str, text: str, allow_unsafe: bool
) -> ContainerOptions:
    name = ALIASES.get(written, written)
    rule, shown = SWITCHES.get(name) or VALUED[name], written if text == "true" else f"{written} {text}"
    try:
        if (value := rule.parse(text)) is None:
            return options
    except ValueError as error:
        raise ConfigError(f"The option {shown} in {key} cannot be used: {error}.") from None
    held = getattr(options, rule.field)
    joined = held | value if isinstance(held, dict) else held + value if isinstance(held, tuple) else value
    options = replace(options, **{rule.field: joined})
    if rule.is_safe(value):
        return options
    if not allow_unsafe:
        instead = _INSTEAD.get(name, "")
        raise ConfigError(
            f"The option {shown} in {key} would weaken the sandbox. Remove it, or set "
            f"sandboxConfig.allowUnsafeOptions in your own settings.{instead}"
        )
    return replace(options, unsafe=(*options.unsafe, shown))


def _advice(name: str) -> str:
    close = difflib.get_close_matches(name, [*SWITCHES, *VALUED], n=1, cutoff=0.8)
    return f"Did you mean {close[0]}?" if close else "Remove it; docs/environments.md lists the known ones."
