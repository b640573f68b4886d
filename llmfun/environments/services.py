"""The services that can run beside a workarea, such as a database: requests for them, and what those mean."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

MAX_SERVICES = 16
MAX_ALIASES = 16
MAX_PORTS = 16
MAX_VARIABLES = 64
MAX_VALUE = 1024
# One label only, so that no service can stand in for a host on the internet. A number would be an address.
HOST_NAME = re.compile(r"(?!localhost$|ip6-)[a-z][a-z0-9_-]{0,62}", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(r"(?:[0-9]{1,8}(?:\.[0-9]{1,8}){0,3})?")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,127}")


@dataclass(frozen=True, order=True)
class ServiceSpec:
    """A request for one of the shipped services, or for one from the user's settings.

    It can come from a project's files, so a malformed part is a ValueError.
    """

    name: str
    version: str = ""  # A series, such as `16`. Default: the newest.
    aliases: tuple[str, ...] = ()  # More host names that it answers on, such as a Compose file's `db`.
    variables: tuple[tuple[str, str], ...] = ()  # What its usual image would read, such as POSTGRES_USER.
    ports: tuple[int, ...] = ()  # More ports of the workarea that lead to its first, as `5433:5432` asks.
    withheld: tuple[
        str, ...
    ] = ()  # Variables that it does not set for commands, as the project sees to them.

    def __post_init__(self) -> None:
        if len(self.aliases) > MAX_ALIASES or len(self.variables) > MAX_VARIABLES:
            raise ValueError(f"a service takes at most {MAX_ALIASES} aliases and {MAX_VARIABLES} variables")
        if len(self.ports) > MAX_PORTS or not all(0 < port < 65536 for port in self.ports):
            raise ValueError(f"a service takes at most {MAX_PORTS} more ports, each from 1 to 65535")
        for name in (self.name, *self.aliases):
            if not HOST_NAME.fullmatch(name):
                raise ValueError(
                    f"{name[:70]!r} cannot name a service: use a letter, then up to 62 letters, digits, "
                    "- and _, and not localhost"
                )
        if not _VERSION.fullmatch(self.version):
            raise ValueError(f"{self.version[:40]!r} is not a version of {self.name}, such as 16 or 7.2")
        for name, value in self.variables:
            if not _VARIABLE.fullmatch(name):
                raise ValueError(f"{name[:40]!r} is not a variable's name")
            if len(value) > MAX_VALUE or not value.isprintable():
                raise ValueError(f"{name} must be one line of at most {MAX_VALUE:,} printable characters")

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @classmethod
    def parse(cls, text: str) -> "ServiceSpec":
        """Reads `NAME[:VERSION]`."""
        name, _, version = text.strip().partition(":")
        return cls(name, "" if version == "latest" else version)


def merged(specs: Iterable[ServiceSpec]) -> Sequence[ServiceSpec]:
    """Joins the requests for one service. The first to give a version or a variable decides it."""
    by_name: dict[str, ServiceSpec] = {}
    for spec in specs:
        first = by_name.get(spec.name, spec)
        variables: Mapping[str, str] = dict(first.variables)
        further = [pair for pair in spec.variables if pair[0] not in variables]
        by_name[spec.name] = replace(
            first,
            version=first.version or spec.version,
            aliases=tuple(dict.fromkeys((*first.aliases, *spec.aliases)))[:MAX_ALIASES],
            variables=(*first.variables, *further)[:MAX_VARIABLES],
            ports=tuple(dict.fromkeys((*first.ports, *spec.ports)))[:MAX_PORTS],
            withheld=tuple(dict.fromkeys((*first.withheld, *spec.withheld))),
        )
    return list(by_name.values())
