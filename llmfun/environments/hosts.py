"""Which hosts and addresses commands may reach. Pure rules: nothing here touches the network."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from llmfun.errors import UsageError

PACKAGES = "packages"
HOW_TO_ALLOW = "The user can allow it with: "  # In the note on a blocked connection, before the flags.
Address = IPv4Address | IPv6Address
_WEB_PORTS = (80, 443)
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers treat numeric names as IP addresses: 2130706433, 0x7f.1.
_NUMERIC = re.compile(r"(?:^|\.)(?:\d+|0x[0-9a-f]*)$")
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = IPv4Network("192.0.0.0/24")  # Some Python versions call most of it global.


@dataclass(frozen=True)
class Target:
    """Where a connection goes. `host` is a lower-case ASCII name or a canonical address."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> "Target":
        """Reads `HOST[:PORT]`. Raises `ValueError` for anything else."""
        host, port = _split(text)
        if not (port := port or default_port):
            raise ValueError("it needs a port, as in example.org:5432")
        address = address_of(host)
        return cls(str(address) if address else _name(host), port)

    @property
    def authority(self) -> str:
        return f"{self._bracketed}:{self.port}"

    @property
    def pattern(self) -> str:
        """The shortest `--allow-net` pattern that allows this target."""
        short = self.port in _WEB_PORTS and self.host != PACKAGES
        return self._bracketed if short else self.authority

    @property
    def _bracketed(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


@dataclass(frozen=True)
class Rule:
    """One entry of an allowlist. `hosts` is a name, a `*.` pattern, or a range of addresses."""

    hosts: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, pattern: str) -> "Rule":
        """Reads a pattern. Raises a `ValueError` that names it, and says how to correct it."""
        try:
            if "://" in pattern:
                raise ValueError("give the host alone, with no scheme or path")
            host, port = _split(pattern.strip())
            if "/" in host or address_of(host):
                return cls(_network(host), port)
            return cls("*." + _name(host[2:]) if host.startswith("*.") else _name(host), port)
        except ValueError as error:
            raise ValueError(f"{pattern!r} cannot be allowed: {error}") from None

    def matches(self, target: Target) -> bool:
        if target.port not in ((self.port,) if self.port else _WEB_PORTS):
            return False
        address = address_of(target.host)
        if not isinstance(self.hosts, str):
            return address is not None and address in self.hosts
        wild = self.hosts.startswith("*.") and address is None and target.host.endswith(self.hosts[1:])
        return wild or target.host == self.hosts

    def vouches_for(self, address: Address, port: int) -> bool:
        """Returns True if this rule lets an allowed host name resolve to `address` on `port`."""
        return not isinstance(self.hosts, str) and address in self.hosts and self.port in (None, port)


def rules_of(patterns: Iterable[str]) -> list[Rule]:
    """Returns a rule for each pattern but `packages`, which stands for hosts that are found later."""
    try:
        return [Rule.parse(pattern) for pattern in patterns if pattern != PACKAGES]
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def forward_of(text: str) -> tuple[int, Target]:
    """Parses `[LOCAL_PORT:]HOST:PORT` into the container's loopback port and the target service."""
    local, service = re.fullmatch(r"(?:(\d+):(?=.*:))?(.*)", text.strip(), re.DOTALL).groups()  # type: ignore[union-attr]
    try:
        target = Target.parse(service)
        return _port(local) if local else target.port, target
    except ValueError as error:
        raise UsageError(f"sandboxConfig.forward: {text!r} is not [LOCAL_PORT:]HOST:PORT: {error}.") from None


def address_of(host: str) -> Address | None:
    """Returns the address that `host` spells, or None. An IPv4 address in IPv6 form comes out as IPv4."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        return None if address.scope_id else address.ipv4_mapped or address
    return address


def is_public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and address not in _PROTOCOL_ASSIGNMENTS
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    return address.is_global and address in _GLOBAL_UNICAST and not address.sixtofour


def _split(text: str) -> tuple[str, int | None]:
    if match := re.fullmatch(r"\[([^]]*:[^]]*)\](?::(.*))?|([^:]*):([^:]*)", text):
        port = match[2] if match[1] else match[4]
        return match[1] or match[3], None if port is None else _port(port)
    return text, None


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return int(text)


def _network(text: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(address_of(text) or text, strict=False)
    except ValueError:
        raise ValueError("give a host with no path, or a range such as 10.1.0.0/16") from None


def _name(text: str) -> str:
    problem = "give one name, such as example.org or *.example.org, or an address or range"
    try:
        name = text.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        raise ValueError(problem) from None
    if len(name) > 253 or not _NAME.fullmatch(name) or _NUMERIC.search(name):
        raise ValueError(problem)
    return name


def allow_flags(patterns: Iterable[str]) -> str:
    """Returns the command-line text that allows the patterns."""
    return " ".join(f"--allow-net {shlex.quote(pattern)}" for pattern in patterns)


def patterns_in(flags: str) -> list[str]:
    """Reverses `allow_flags`."""
    return shlex.split(flags)[1::2]
