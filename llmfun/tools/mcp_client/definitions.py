"""Gathers a run's MCP servers from the settings and the files, and fills in their variables."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from llmfun.config.loader import user_config_file
from llmfun.config.mcp_file import McpFile, parse_mcp_file
from llmfun.config.sections.mcp import McpServerConfig
from llmfun.config.trust import PROJECT_MCP_FILE, Pin, read_from_project
from llmfun.config.yamlfile import read_text
from llmfun.environments.environment import WORKAREA
from llmfun.environments.hosts import Target, rules_of
from llmfun.errors import ConfigError, UsageError
from llmfun.events import Emit, Notice
from llmfun.invocation import Invocation
from llmfun.project.git.checkout import enclosing_checkout
from llmfun.safefs import holds_home, lies_in
from llmfun.sandbox.masking import MaskedValues
from llmfun.text import decode_document, shorten
from llmfun.tools.mcp_client.docker_run import without_docker
from llmfun.tools.mcp_client.programs import Program, program_of
from llmfun.tools.mcp_client.secrets import Secret, is_plain, secrets_in

MAX_SERVERS = 32
_MAX_NAME = 32
_MAX_ENTRY_CHARACTERS = 64 << 10
_VARIABLE = re.compile(r"\$\{(?:env:)?([^${}:]{1,200})(?:(:-?)([^{}]{0,2000}))?\}")
_BARE_VARIABLE = re.compile(r"(?<!\S)\$([A-Z_][A-Z0-9_]*)$")  # As in `Bearer $TOKEN`.
_THE_PROJECT = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR", "PWD")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [ -~\t]*", re.ASCII)


@dataclass(frozen=True)
class ServerDefinition:
    name: str  # As it appears in its tools' names.
    entry: McpServerConfig  # With its variables filled in.
    program: Program | None  # None for a remote server.
    secrets: tuple[Secret, ...]
    is_projects: bool  # It comes from a file that the project controls.

    @classmethod
    def of(cls, name: str, written: McpServerConfig, root: Path, *, is_projects: bool) -> "ServerDefinition":
        """Raises `UsageError`, with sentences that name no value."""
        if len(written.model_dump_json()) > _MAX_ENTRY_CHARACTERS:
            raise UsageError(f"Its entry is longer than {_MAX_ENTRY_CHARACTERS:,} characters. Shorten it.")
        if is_projects and written.allow_net:
            raise UsageError(f"A project's file cannot open the network with allowNet. {_move_it()}")
        rules_of(written.allow_net)
        environ = None if is_projects else os.environ
        variables = _Variables(without_docker(written, environ or ()), root, environ)
        entry = variables.filled_in()
        if entry.url:
            _vet_remote(entry)
        secrets = tuple(dict.fromkeys((*secrets_in(entry), *variables.secrets)))
        return cls(_plain_name(name), entry, None if entry.url else program_of(entry), secrets, is_projects)

    @property
    def is_beside_workarea(self) -> bool:
        """True if it has nothing that the agent's own commands may not have."""
        return bool(self.program) and not (self.secrets or self.entry.allow_net or self.entry.image)

    @property
    def target(self) -> Target:
        return _target(self.entry.url)

    @cached_property
    def masked(self) -> MaskedValues:
        return MaskedValues(self.secrets)

    @property
    def place(self) -> str:
        if not self.program:
            return f"at {self.target.authority}, reached from this machine"
        if self.is_beside_workarea:
            return "beside the workarea"
        names = ", ".join(dict.fromkeys(name for name, _ in self.secrets))
        hosts = ", ".join(self.entry.allow_net) or "no host"
        why = f", as it has a secret ({shorten(names, 100)})" if names else ""
        return f"in a container of its own{why}, without the project's files. It can reach {hosts}"

    @property
    def summary(self) -> str:
        """What the server is and where it runs, for the user who trusts it."""
        if not self.program:
            return f"{self.place}. The model can send it any file of the workarea"
        line = shlex.join(filter(None, (self.entry.image, self.entry.command, *self.entry.args)))
        return f"`{self.masked.mask(line)}`, {self.place}"


def defined_servers(invocation: Invocation, emit: Emit) -> list[ServerDefinition]:
    """Returns the usable servers, and warns of the others. A file that cannot be read is a `ConfigError`."""
    chosen: dict[str, tuple[McpServerConfig, Path | None]] = {}
    for file, path_in_project in _sources(invocation, emit):
        for warning in file.warnings:
            emit(Notice(warning, "warning"))
        names = [_plain_name(name) for name in file.servers]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ConfigError(f"Two MCP servers would both name their tools mcp__{twice}__*. Rename one.")
        chosen |= {_plain_name(name): (entry, path_in_project) for name, entry in file.servers.items()}
    enabled = {name: found for name, found in chosen.items() if not found[0].disabled}
    if len(enabled) > MAX_SERVERS:
        raise ConfigError(
            f"There are {len(enabled)} MCP servers, past the limit of {MAX_SERVERS}. Disable some."
        )
    servers = []
    for name, (entry, path) in enabled.items():
        try:
            servers.append(
                ServerDefinition.of(name, entry, invocation.loaded.project, is_projects=bool(path))
            )
        except UsageError as error:
            emit(Notice(f"The MCP server {name} is left out. {error}", "warning"))
            continue
        if path and servers[-1].secrets:
            text = f"{path} seems to hold a secret of {name}, and the agent can read the project's files."
            emit(Notice(f"{text} {_move_it()}", "warning"))
    return servers


def _sources(invocation: Invocation, emit: Emit) -> Iterator[tuple[McpFile, Path | None]]:
    """Yields each source, with its path if the project controls it. A later one wins by name."""
    loaded, root = invocation.loaded, invocation.project.root
    named = {path: loaded.source.original(path) for path in invocation.config.mcp_config}
    own_file = loaded.project / PROJECT_MCP_FILE
    is_named = {own_file, root / PROJECT_MCP_FILE} & set(named.values())
    if loaded.use_mcp_file and not is_named and (data := _pinned(invocation, emit)):
        yield parse_mcp_file(decode_document(data), own_file), own_file
    yield McpFile(invocation.config.mcp_servers), None
    for path, original in named.items():
        is_projects = path != original or _is_projects(original, loaded.project)
        yield parse_mcp_file(read_text(path), original), original if is_projects else None


def _pinned(invocation: Invocation, emit: Emit) -> bytes | None:
    """Returns the project's `.mcp.json` if it is the file that the user trusted. No other is parsed."""
    loaded, root = invocation.loaded, invocation.project.root
    try:
        data = read_from_project(root, PROJECT_MCP_FILE, loaded.source)
    except ConfigError as error:
        emit(Notice(str(error), "warning"))
        return None
    if data is None or Pin.of_mcp_file(loaded.project, data) == loaded.mcp_pin:
        return data
    why = "it has changed since you trusted it" if loaded.mcp_pin else "you have not trusted it"
    advice = "Read it, then run `llmfun config trust`."
    if loaded.source.label:
        advice = f"If you trust {loaded.source.label}, add --mcp-config {PROJECT_MCP_FILE}."
    text = f"The MCP servers in {PROJECT_MCP_FILE} were skipped, as {why}. {advice}"
    emit(Notice(text, "warning" if loaded.mcp_pin else "info"))
    return None


def _is_projects(path: Path, root: Path) -> bool:
    """Returns True for a file in the project, or in its checkout unless that holds the home folder."""
    checkout = enclosing_checkout(root)
    return lies_in(checkout.root if checkout and not holds_home(checkout.root) else root, path)


class _Variables:
    """Fills in `${NAME}` and `${NAME:-default}`. Without `environ`, no variable of this machine is read."""

    def __init__(self, entry: McpServerConfig, root: Path, environ: Mapping[str, str] | None) -> None:
        self._entry, self._environ = entry, environ
        self._root = re.compile(rf"(?:^|(?<==)){re.escape(str(root))}(?=/|$)")
        self.secrets: list[Secret] = []

    def filled_in(self) -> McpServerConfig:
        entry = self._entry
        return entry.model_copy(
            update={
                "command": self._fill(entry.command).strip(),
                "args": tuple(map(self._fill, entry.args)),
                "image": self._fill(entry.image),
                "cwd": self._fill(entry.cwd),
                "url": self._fill(entry.url).strip(),
                "env": {name: self._fill(value, name) for name, value in entry.env.items()},
                "headers": {name: self._fill(value, name).strip() for name, value in entry.headers.items()},
            }
        )

    def _fill(self, text: str, key: str = "") -> str:
        def value_of(found: re.Match[str]) -> str:
            name, sign, default = found.groups()
            if sign == ":":
                raise UsageError(f"llmfun cannot fill in ${{{name}:...}}. Use a variable, as in ${{TOKEN}}.")
            if name in _THE_PROJECT:
                return WORKAREA
            if value := (self._environ or {}).get(name):
                if not (is_plain(name, self._entry) or key in self._entry.not_secret):
                    self.secrets.append((name, value))
                return value
            if sign or name in (self._environ or ()):
                return default or ""
            if self._environ is None:
                raise UsageError(f"A file inside the project cannot read your variable {name}. {_move_it()}")
            raise UsageError(f"It needs the variable {name}, which is not set. Export it.")

        if key:
            text = _BARE_VARIABLE.sub(r"${\1}", text)
        return self._root.sub(WORKAREA, _VARIABLE.sub(value_of, text))


def _vet_remote(entry: McpServerConfig) -> None:
    try:
        _target(entry.url)
    except ValueError:
        raise UsageError("Its url is not an http:// or https:// address. Correct it.") from None
    for name, value in entry.headers.items():
        if not _HEADER.fullmatch(f"{name}: {value}") or ":" in name:
            raise UsageError(
                "One of its headers has a line break, or a character that HTTP lacks. Retype it."
            )


def _target(url: str) -> Target:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not url.isprintable():
        raise ValueError(parts.scheme)
    return Target.parse(parts.netloc.rpartition("@")[2], 443 if parts.scheme == "https" else 80)


def _plain_name(name: str) -> str:
    """Returns a name that providers accept. It has no `__`, so two servers' tools never share a name."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", name)[:_MAX_NAME].strip("_") or "server"


def _move_it() -> str:
    return f"Define the server in {user_config_file()}, or in a file outside the project."
