"""The network policy of one sandbox: decides whether each connection is allowed."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from llmfun.environments.hosts import (
    HOW_TO_ALLOW,
    PACKAGES,
    Address,
    Rule,
    Target,
    address_of,
    allow_flags,
    is_public,
    rules_of,
)

_LOOPBACK = "127.0.0.1"
_HTTPS = 443


class Blocked(Exception):
    """The policy refused a connection. `patterns` would allow it."""

    def __init__(self, target: Target, reason: str, patterns: Iterable[str]) -> None:
        self.target, self.reason = target, reason
        self.flag = allow_flags(patterns)
        super().__init__(
            f"The connection to {target.authority} was blocked, as {reason}. {HOW_TO_ALLOW}{self.flag}"
        )


class Grant:
    """Allowed host patterns from one source: the settings, an environment, or an `allowing` block."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = list(dict.fromkeys(patterns))
        self.rules = rules_of(self.patterns)

    def add(self, pattern: str) -> None:
        """Adds a pattern. Raises `UsageError` if it is malformed."""
        if pattern not in self.patterns:
            self.rules += rules_of([pattern])
            self.patterns.append(pattern)


class EgressPolicy:
    def __init__(
        self,
        grants: list[Grant],
        user_registries: Callable[[], list[Rule]],
        image_registries: Callable[[], Awaitable[list[Rule]]],
    ) -> None:
        self.grants = grants
        self._user_registries = user_registries
        self._ask_image = image_registries
        self._asking: asyncio.Future[list[Rule]] | None = None

    @property
    def has_packages(self) -> bool:
        return any(PACKAGES in grant.patterns for grant in self.grants)

    async def check_name(self, target: Target) -> None:
        """Raises `Blocked` for an unlisted name. Call it before the DNS look-up, which can leak data."""
        if not self.lists(target) and self.has_packages:
            await self._ask_once()
        if not self.lists(target):
            also = [Target(_LOOPBACK, target.port).pattern] if target.host == "localhost" else []
            raise Blocked(target, "it is not on the allowlist", [target.pattern, *also])

    async def named_registries(self) -> list[Target]:
        """Returns the hosts that `packages` stands for by exact name, whether or not it is allowed."""
        rules = (*self._user_registries(), *await self._ask_once())
        named = [(rule.hosts, rule.port) for rule in rules if isinstance(rule.hosts, str)]
        return [Target(host, port or _HTTPS) for host, port in named if not host.startswith("*")]

    def lists(self, target: Target) -> bool:
        return any(rule.matches(target) for rule in (*self._stated_rules(), *self._image_rules()))

    def check_addresses(self, target: Target, addresses: list[Address]) -> list[Address]:
        """Returns the usable addresses, or raises `Blocked`. Only the user can allow a private one."""
        if usable := [address for address in addresses if self.admits(address, target.port)]:
            return usable
        address = min(addresses, key=lambda address: address.version)
        subject = "it is" if address_of(target.host) else f"it resolves to {address},"
        reason = f"{subject} a private address, which must itself be listed, alone or in a range"
        raise Blocked(target, reason, [Target(str(address), target.port).pattern])

    def admits(self, address: Address, port: int) -> bool:
        return is_public(address) or any(rule.vouches_for(address, port) for rule in self._stated_rules())

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])

    async def _ask_once(self) -> list[Rule]:
        self._asking = self._asking or asyncio.ensure_future(self._ask_image())
        return await asyncio.shield(self._asking)

    def _stated_rules(self) -> list[Rule]:
        rules = [rule for grant in self.grants for rule in grant.rules]
        return rules + self._user_registries() if self.has_packages else rules

    def _image_rules(self) -> list[Rule]:
        known = self._asking and self._asking.done() and not self._asking.cancelled()
        return self._asking.result() if self._asking and known and self.has_packages else []
