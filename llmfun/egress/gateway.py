"""The egress gateway: gives each sandbox a proxy and a policy, and logs every connection."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property, partial
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from llmfun.config.schema import Config
from llmfun.egress.certificates import host_certificates, install_certificates
from llmfun.egress.clients import (
    install_trust_store,
    java_proxy_options,
    java_variables,
    may_have_java,
    place_files,
)
from llmfun.egress.dialer import Dialer
from llmfun.egress.mirrors import Mirrors, user_mirrors
from llmfun.egress.own_servers import no_proxy, own_server_relay
from llmfun.egress.policy import Blocked, EgressPolicy, Grant
from llmfun.egress.refusals import in_full
from llmfun.egress.registries import image_registries, registry_rules
from llmfun.egress.session import ProxySession
from llmfun.egress.tunnel import Handler, Tunnel
from llmfun.environments.environment import Environment
from llmfun.environments.hosts import PACKAGES, Rule, Target, forward_of, rules_of
from llmfun.errors import LlmfunError, SandboxError, StoreError, ToolError, UsageError, WorkerLost
from llmfun.events import Emit, HostBlocked, Notice
from llmfun.sandbox.base import Sandbox
from llmfun.sandbox.launcher import Launcher

MAX_LOG_BYTES = 8 << 20  # A larger log is rotated to `<name>.1`, so a flood cannot fill the disk.
MAX_BLOCKED = 100  # The most blocked hosts reported to the user. The rest are only logged.
MAX_CONTACTED = 1000  # The most allowed hosts that a receipt names.
_LOOPBACK = IPv4Address("127.0.0.1")


def log_connection(path: Path, **fields: object) -> None:
    """Appends a line to the log. Raises `StoreError` on failure, so that no connection goes unlogged."""
    line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **fields})
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.write(f"{line}\n".encode())
            if file.tell() > MAX_LOG_BYTES:
                path.replace(path.with_name(f"{path.name}.1"))
    except OSError as error:
        raise StoreError(f"The network log cannot be written: {error}. Check dataDir.") from error


class EgressGateway:
    def __init__(self, config: Config, emit: Emit, *, explains: bool = True) -> None:
        """Reads the network settings. Raises `UsageError` for a malformed pattern.

        A gateway that `explains` asks the image for its registries at a refusal, to name the right flag.
        """
        self._explains = explains
        self.dialer = Dialer()
        self._config = config
        self._settings = config.sandbox_config
        self._emit = emit
        self._log_path = config.data_dir / "sandboxes" / "network.jsonl"
        self._everywhere = Grant(self._settings.allow_net)
        self._listed_registries = rules_of(self._settings.package_registries)
        self._forwards = _forwards(self._settings.forward)
        self._blocked: dict[tuple[Target, str], None] = {}
        self._contacted: dict[str, None] = {}
        self._sessions: dict[Sandbox, ProxySession] = {}
        self._tunnels: dict[Sandbox, Tunnel] = {}

    @property
    def blocked(self) -> tuple[str, ...]:
        """Each `host:port` that was refused, in order."""
        return tuple(dict.fromkeys(target.authority for target, _ in self._blocked))

    @property
    def contacted(self) -> tuple[str, ...]:
        """Each `host:port` that a connection was made to, in order."""
        return tuple(self._contacted)

    def sibling(self, config: Config, emit: Emit) -> "EgressGateway":
        """Returns a gateway with other settings. What it lets through counts as `contacted` here too."""
        other = EgressGateway(config, emit)
        other.dialer, other._contacted = self.dialer, self._contacted
        return other

    def record(self, target: Target, user: str) -> None:
        """Logs a connection that llmfun itself makes for the agent."""
        self._log(environment=user, host=target.host, port=target.port, verdict="allowed", via="host")

    def allow(self, pattern: str) -> None:
        """Allows a pattern for every sandbox, running ones too. Raises `UsageError` if it is malformed."""
        self._everywhere.add(pattern)

    @contextmanager
    def allowing(self, sandbox: Sandbox, patterns: Iterable[str]) -> Iterator[None]:
        session, grant = self._session(sandbox), Grant(patterns)
        session.policy.grants.append(grant)
        try:
            yield
        finally:
            session.policy.grants.remove(grant)
            session.cut_unlisted()

    def describe(self, environment: Environment | None = None) -> str:
        """Says what commands can reach, for the model's prompt and for the user."""
        if environment and environment.has_own_network:
            return "Commands have direct network access."
        patterns = dict.fromkeys(
            (*self._everywhere.patterns, *(environment.allow_net if environment else ()))
        )
        hosts = ", ".join("the package registries" if name == PACKAGES else name for name in patterns)
        web = f"Commands can reach only {hosts}, through the HTTP proxy that is set for them."
        services = (f"127.0.0.1:{port} leads to {to.authority}." for port, to in self._forwards.items())
        return " ".join([web if hosts else "Commands have no network access.", *services])

    async def attach(self, sandbox: Sandbox) -> dict[str, str]:
        if old := self._tunnels.pop(sandbox, None):
            await old.close()
        variables: dict[str, str] = {}
        with self._warning("Commands will not trust the host's certificates"):
            variables |= await install_certificates(sandbox, self._certificates)
        # Package managers key their caches by registry, so they must name the same one when offline.
        if PACKAGES in self._all_patterns(sandbox.environment) or sandbox.environment.toolchains:
            variables |= self._mirrors.variables
            with self._warning("Cargo, Maven and Gradle will not use your mirrors"):
                await place_files(sandbox, self._mirrors.files)
        if sandbox.environment.has_own_network:
            return variables | await self._java_variables(sandbox, [])
        session = self._session(sandbox)
        tunnel = self._tunnels[sandbox] = Tunnel(sandbox)
        for port, handler in self._services(sandbox.environment, session).items():
            await _listen(tunnel, port, handler)
        port = await _listen(tunnel, 0, session.serve_proxy)
        java = await self._java_variables(sandbox, java_proxy_options(str(_LOOPBACK), port))
        exempt = no_proxy(sandbox.environment, self._all_rules(sandbox.environment))
        return variables | java | _proxy_variables(port, exempt)

    async def detach(self, sandbox: Sandbox) -> None:
        if tunnel := self._tunnels.pop(sandbox, None):
            await tunnel.close()
        if session := self._sessions.pop(sandbox, None):
            await session.policy.close()

    def take_notes(self, sandbox: Sandbox) -> tuple[str, ...]:
        return self._sessions[sandbox].take_notes() if sandbox in self._sessions else ()

    def _session(self, sandbox: Sandbox) -> ProxySession:
        if sandbox not in self._sessions:
            environment = sandbox.environment
            grants = [self._everywhere, Grant(environment.allow_net)]
            policy = EgressPolicy(grants, lambda: self._user_rules, partial(self._image_rules, environment))
            log = partial(self._log, environment=environment.tag)
            self._sessions[sandbox] = ProxySession(
                policy,
                lambda: self.dialer,
                log,
                self._report,
                partial(self._explain, sandbox, policy),
                own_server_relay(sandbox),
            )
        return self._sessions[sandbox]

    def _services(self, environment: Environment, session: ProxySession) -> dict[int, Handler]:
        """Returns a handler for each forward and allowed loopback port, as these bypass the HTTP proxy."""
        rules = self._all_rules(environment)
        loopback = {target.port: target for target in map(_on_loopback, rules) if target}
        return {
            port: partial(session.serve_port, target, checked=port not in self._forwards)
            for port, target in (loopback | self._forwards).items()
        }

    def _all_rules(self, environment: Environment) -> list[Rule]:
        patterns = self._all_patterns(environment)
        return rules_of(patterns) + (self._user_rules if PACKAGES in patterns else [])

    def _all_patterns(self, environment: Environment) -> list[str]:
        return [*self._everywhere.patterns, *environment.allow_net, *environment.setup.allow_net]

    async def _java_variables(self, sandbox: Sandbox, options: list[str]) -> dict[str, str]:
        environment = sandbox.environment
        if not may_have_java(environment):
            return {}
        is_open = bool(environment.has_own_network or self._everywhere.patterns or environment.allow_net)
        if self._certificates and (is_open or environment.setup.allow_net or environment.toolchains):
            with self._warning("Java will not trust the host's certificates"):
                options = options + await install_trust_store(sandbox, self._certificates)
        return java_variables(options, for_every_program=is_open)

    @contextmanager
    def _warning(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (ToolError, TimeoutError) as error:
            if isinstance(error, WorkerLost):
                raise
            self._emit(Notice(f"{consequence}: {error}", "warning"))

    async def _image_rules(self, environment: Environment) -> list[Rule]:
        patterns = self._all_patterns(environment)
        online = PACKAGES in patterns
        allowed = tuple(pattern for pattern in patterns if online and pattern != PACKAGES)
        config = self._config.with_section("sandbox_config", allow_net=allowed, forward=(), pass_env=())
        gateway = EgressGateway(config, lambda _: None, explains=False)  # Its refusals concern no command.
        gateway.dialer = self.dialer
        try:
            launcher = Launcher(config, self._emit, gateway)
            return await image_registries(environment, launcher, self._mirrors.urls, online=online)
        except LlmfunError as error:
            self._emit(
                Notice(f"The registries of {environment.image} could not be found: {error}", "warning")
            )
            return []

    async def _explain(self, sandbox: Sandbox, policy: EgressPolicy, block: Blocked) -> Blocked:
        return await in_full(block, policy, self.dialer) if self._explains and sandbox.image_id else block

    def _log(self, **fields: Any) -> None:
        log_connection(self._log_path, **fields)
        if fields["verdict"] == "allowed" and len(self._contacted) < MAX_CONTACTED:
            self._contacted[Target(fields["host"], fields["port"]).authority] = None

    def _report(self, block: Blocked) -> None:
        if (block.target, block.flag) not in self._blocked and len(self._blocked) < MAX_BLOCKED:
            self._blocked[block.target, block.flag] = None
            self._emit(HostBlocked(block.target.host, block.target.port, block.flag, block.reason))

    @cached_property
    def _certificates(self) -> bytes:
        return host_certificates(self._settings.ca_bundle)

    @cached_property
    def _mirrors(self) -> Mirrors:
        return user_mirrors()

    @cached_property
    def _user_rules(self) -> list[Rule]:
        return self._listed_registries + registry_rules(self._mirrors.all_urls)


def _forwards(written: Iterable[str]) -> dict[int, Target]:
    forwards: dict[int, Target] = {}
    for port, target in map(forward_of, written):
        if forwards.setdefault(port, target) != target:
            raise UsageError(f"sandboxConfig.forward uses port {port} twice. Give one a LOCAL_PORT.")
    return forwards


def _on_loopback(rule: Rule) -> Target | None:
    if not rule.port or rule.port < 1024:
        return None
    if rule.hosts == "localhost":
        return Target("localhost", rule.port)
    return Target(str(_LOOPBACK), rule.port) if rule.vouches_for(_LOOPBACK, rule.port) else None


async def _listen(tunnel: Tunnel, port: int, handler: Handler) -> int:
    try:
        return await tunnel.listen(port, handler)
    except ToolError as error:
        advice = "Give sandboxConfig.forward a LOCAL_PORT above 1023." if port else "Run `llmfun doctor`."
        raise SandboxError(f"The container cannot listen on port {port}: {error}. {advice}") from error


def _proxy_variables(port: int, exempt: str) -> dict[str, str]:
    url = f"http://{_LOOPBACK}:{port}"
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": exempt}
    yarn = {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}  # Yarn 2 and later read no others.
    return variables | {name.upper(): value for name, value in variables.items()} | yarn
