"""One session with a server, on the official SDK. Every way in which it can fail becomes a `ToolError`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from typing import Any, Protocol, TypeVar

from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import PARSE_ERROR, Implementation

from llmfun.aio import to_the_end
from llmfun.errors import LlmfunError, ToolError

MAX_MESSAGE_BYTES = 16 << 20
NONSENSE = "It sent something that is not valid MCP."
TOO_LARGE = f"It sent a message of more than {MAX_MESSAGE_BYTES >> 20} MB."
_PARTING_SECONDS = 1

T = TypeVar("T")

# The SDK would print tracebacks to standard error, and they can quote a URL or a message with a secret.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class Link(Protocol):
    """A way to reach one server."""

    def transport(self, *, legacy: bool) -> AbstractAsyncContextManager[Any]:
        """Opens the SDK's pair of streams. `legacy` is set once the current protocol has failed."""

    def hint(self) -> str:
        """Says what else is known about the latest failure."""


class TimedOut(ToolError):
    pass


class SessionExpired(ToolError):
    """The server had forgotten the session, so it did not act on the request."""


class Connection:
    """Owns a task that holds the session open, as the SDK must be entered and left by the same task."""

    def __init__(self, link: Link, *, legacy: bool) -> None:
        self._link = link
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._live(legacy))

    @property
    def is_open(self) -> bool:
        return not (self._task.done() or self._closing.is_set())

    async def ask(self, request: Callable[[Client], Awaitable[T]], seconds: float) -> T:
        """Makes a request. To abandon it closes the connection, so that the server stops its work."""

        async def run() -> T:
            return await request(await asyncio.shield(self._client))

        asking = asyncio.create_task(run())
        try:
            await asyncio.wait([asking, self._task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                return await self._outcome(asking)
            if self._task.done():
                raise ToolError(self._explained(self._task.result()))
            text = f"It did not answer within {seconds:g} s, which is its timeoutSecs."
            raise TimedOut(" ".join(filter(None, (text, self._link.hint()))))
        finally:
            if not asking.done():
                await to_the_end(self._abandon(asking))

    async def close(self) -> None:
        self._closing.set()
        if self._client.done():
            await asyncio.wait([self._task], timeout=_PARTING_SECONDS)
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _outcome(self, asking: asyncio.Task[T]) -> T:
        try:
            return asking.result()
        except SessionNotFoundError:
            await self.close()
            raise SessionExpired("It has ended the session.") from None
        except ConnectionClosedError as error:
            await self.close()
            cause = None if self._task.cancelled() else self._task.result()
            raise ToolError(self._explained(cause or error)) from None
        except Exception as error:
            raise ToolError(self._explained(error)) from None

    async def _abandon(self, asking: asyncio.Task[Any]) -> None:
        asking.cancel()  # The SDK tells the server.
        asking.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([asking], timeout=_PARTING_SECONDS)
        await self.close()

    async def _live(self, legacy: bool) -> Exception | None:
        """Returns what ended the session, or None if it was closed."""
        try:
            async with Client(
                self._link.transport(legacy=legacy),
                mode="legacy" if legacy else "auto",
                client_info=Implementation(name="llmfun", version=version("llmfun")),
                validate_tool_results=False,  # A server's patterns must not run on this machine.
                cache=None,
            ) as client:
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as error:
            return error
        return None

    def _explained(self, error: BaseException | None) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = (error.subgroup(LlmfunError) or error).exceptions[0]
        if isinstance(error, ValueError) or (isinstance(error, MCPError) and error.code == PARSE_ERROR):
            text = NONSENSE  # The details would quote a cut piece of it, which no mask could match.
        elif error is None or isinstance(error, ConnectionClosedError):
            text = "It closed the connection."
        elif isinstance(error, MCPError):
            text = f"It refused the request: {error.message.rstrip('.')}."
        elif isinstance(error, LlmfunError):
            text = str(error)
        else:
            reason = str(error).partition(" for url")[0].rstrip(".") or type(error).__name__
            text = f"The connection failed: {reason}."
        return " ".join(filter(None, (text, self._link.hint())))
