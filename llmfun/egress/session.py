"""Serves one sandbox's connections: judges each by the policy, makes it, and logs it."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from llmfun.egress.dialer import Dialer, ServerConnection, host_proxy
from llmfun.egress.policy import Blocked, EgressPolicy
from llmfun.egress.proxy import BadRequest, ProxyRequest, answer, splice
from llmfun.egress.tunnel import ClientConnection
from llmfun.environments.hosts import Address, Target
from llmfun.errors import StoreError

MAX_NOTES = 8


class ProxySession:
    """Serves one sandbox's connections, and keeps notes on those that failed."""

    def __init__(
        self,
        policy: EgressPolicy,
        dialer: Callable[[], Dialer],
        log: Callable[..., None],
        on_blocked: Callable[[Blocked], None],
        explain: Callable[[Blocked], Awaitable[Blocked]],
        to_own_server: Callable[[ProxyRequest], Awaitable[bool]],
    ) -> None:
        self.policy = policy
        self._dialer = dialer
        self._log = log
        self._on_blocked = on_blocked
        self._explain = explain
        self._to_own_server = to_own_server
        self._notes: dict[str, None] = {}
        self._checked: dict[asyncio.Task[object], tuple[Target, list[Address]]] = {}

    def note(self, text: str) -> None:
        if len(self._notes) < MAX_NOTES:
            self._notes[text] = None

    def take_notes(self) -> tuple[str, ...]:
        notes, self._notes = tuple(self._notes), {}
        return notes

    def cut_unlisted(self) -> None:
        """Ends each open connection that would not be allowed now."""
        for task, (target, addresses) in self._checked.items():
            admitted = all(self.policy.admits(address, target.port) for address in addresses)
            if not (admitted and self.policy.lists(target)):
                task.cancel()

    async def serve_proxy(self, client: ClientConnection) -> None:
        try:
            request = await ProxyRequest.read(client)
            if not self.policy.lists(request.target) and await self._to_own_server(request):
                return
            tunnel = request.path is None
            await self._carry(
                client, request.target, lambda: self._dial(request.target, tunnel), request.relay
            )
        except BadRequest as error:
            self._log(verdict="malformed", reason=str(error))
            await answer(client, HTTPStatus.BAD_REQUEST, "Bad request", f"The request was refused: {error}.")
        except Blocked as block:
            await answer(
                client, HTTPStatus.FORBIDDEN, f"Blocked by llmfun; allow it with {block.flag}", str(block)
            )
        except _Unreachable as error:
            await answer(client, HTTPStatus.BAD_GATEWAY, "The host could not connect", str(error))

    async def serve_port(self, target: Target, client: ClientConnection, *, checked: bool) -> None:
        """Relays raw TCP. `checked` is False for a forward that the user set, which skips the policy."""

        async def dial() -> ServerConnection:
            if checked:
                return await self._dial(target, tunnel=True)
            return await self._dialer().direct(await self._dialer().resolve(target.host), target.port)

        try:
            await self._carry(client, target, dial, lambda server: splice(client, server))
        except (Blocked, _Unreachable):
            await client.finish()  # Raw TCP cannot carry an error; the command's notes report it.

    async def _carry(
        self,
        client: ClientConnection,
        target: Target,
        dial: Callable[[], Awaitable[ServerConnection]],
        relay: Callable[[ServerConnection], Awaitable[None]],
    ) -> None:
        where = {"host": target.host, "port": target.port}
        server = await self._open(target, dial)
        try:
            self._log(**where, verdict="allowed", via=server.route)
            try:
                await relay(server)
                server.writer.close()
                await server.writer.wait_closed()
            finally:
                self._log(**where, verdict="closed", sent=client.sent, received=client.received)
        except StoreError as error:
            self.note(str(error))
            raise
        finally:
            server.writer.transport.abort()

    async def _open(
        self, target: Target, dial: Callable[[], Awaitable[ServerConnection]]
    ) -> ServerConnection:
        try:
            return await dial()
        except Blocked as found:
            block = await self._explain(found)
            self.note(str(block))
            self._on_blocked(block)
            self._log(host=target.host, port=target.port, verdict="blocked", flag=block.flag)
            raise block from None
        except OSError as error:
            reason = _reason(error)
            self.note(text := f"{target.authority} is allowed, but the host could not connect: {reason}.")
            self._log(host=target.host, port=target.port, verdict="failed", reason=reason)
            raise _Unreachable(text) from error

    async def _dial(self, target: Target, tunnel: bool) -> ServerConnection:
        await self.policy.check_name(target)
        self._watch(target, [])
        proxy = host_proxy(target, tunnel=tunnel)
        try:
            found = await self._dialer().resolve(target.host)
        except OSError:
            if not proxy:
                raise
            found = []  # Behind a proxy, outside names often resolve only there.
        addresses = self.policy.check_addresses(target, found) if found else []
        self._watch(target, addresses)
        # Bypass the proxy if it could pick a blocked address, or would use its own loopback for ours.
        if proxy and addresses == found and not any(address.is_loopback for address in addresses):
            return await self._dialer().through(proxy, target, tunnel=tunnel)
        return await self._dialer().direct(addresses, target.port)

    def _watch(self, target: Target, addresses: list[Address]) -> None:
        if task := asyncio.current_task():
            self._checked[task] = (target, addresses)
            task.add_done_callback(lambda done: self._checked.pop(done, None))


class _Unreachable(Exception):
    """The connection was allowed, but could not be made."""


def _reason(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return os.strerror(error.errno) if isinstance(error, ConnectionError) and error.errno else str(error)
