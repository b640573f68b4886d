"""Runs one service in a sandbox of its own: starts it, waits until it is ready, and restarts it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from llmfun.aio import stop_all, to_the_end
from llmfun.environments.environment import Environment
from llmfun.environments.service_catalog import Service
from llmfun.errors import LlmfunError, SandboxError, ToolError
from llmfun.events import Emit, Notice, progress
from llmfun.sandbox.backend import ImageDefaults
from llmfun.sandbox.base import Command, CommandResult, Sandbox, Stream, WorkareaId
from llmfun.text import printable
from llmfun_worker.protocol import TOOLBOX, TOOLBOX_LOADER, RelayAwaitRequest

MAX_RESTARTS = 3
SHOWN_OUTPUT = 2000
POLL_SECONDS = 0.1
RETRY_SECONDS = 5  # After a restart that failed, as the engine may be restarting too.
_SHELL = (*TOOLBOX_LOADER, f"{TOOLBOX}/bin/sh", "-c")  # The image need not have one.


@dataclass(frozen=True)
class ServiceHost:
    """What a service needs of the launcher."""

    open: Callable[[Environment, WorkareaId], Awaitable[Sandbox]]  # With no gateway, and no passed variable.
    image_defaults: Callable[[Environment], Awaitable[ImageDefaults]]
    mask: Callable[[str], str]
    emit: Emit


class ServiceProcess:
    """A service's life, which begins when this object is made."""

    def __init__(self, service: Service, workarea: WorkareaId, host: ServiceHost) -> None:
        self.name, self.ports = service.spec.name, service.definition.ports
        self.notes: list[str] = []  # For the model: each death of the service, and each failed restart.
        self._service, self._workarea, self._host = service, workarea, host
        self._server: Sandbox | None = None
        self._settled = asyncio.Event()  # Set while it serves, and once it never will again.
        self._has_served = False
        self._failure: Exception | None = None  # Why its first start failed.
        self._output = b""
        self._task = asyncio.create_task(self._live())

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    async def started(self) -> None:
        await self.serving()
        if self._failure:
            raise self._failure

    async def serving(self) -> Sandbox | None:
        """Waits out a start or a restart. Returns the service's sandbox, or None if it has ended for good."""
        while not self._settled.is_set():
            await self._settled.wait()
        return self._server

    async def stop(self) -> None:
        await stop_all([self._task])

    async def _live(self) -> None:
        try:
            for left in range(MAX_RESTARTS, -1, -1):
                consequence = "It is started again, empty." if left else "It is not started again."
                try:
                    await self._run(consequence)
                except LlmfunError as error:
                    if not self._has_served:
                        raise
                    self._tell(str(error), consequence)
                    await asyncio.sleep(RETRY_SECONDS if left else 0)
        except Exception as error:
            self._failure = error
        finally:
            self._settled.set()

    async def _run(self, consequence: str) -> None:
        """Runs the service once, and tells how it ended. Raises `SandboxError` if it never got ready."""
        definition, task = self._service.definition, f"Starting {self._service.spec}"
        try:
            image = await self._host.image_defaults(self._service.environment)
            if not (argv := _argv(definition.command) or image.command):
                raise SandboxError("Its image has no command, so give it `command`.")
            sandbox = await self._host.open(_with_scratch(self._service.environment, image), self._workarea)
        except SandboxError as error:
            raise SandboxError(
                f"The service {self._service.spec} could not be started. {error}\n"
                "A service's own image or packages are set in sandboxConfig.serviceDefinitions."
            ) from error
        self._output, self._server = b"", None
        command = Command(_in_folder(image.folder, argv), timeout=0, max_output=256, sampled=True)
        server = asyncio.create_task(sandbox.run(command, self._keep))
        try:
            with progress(self._host.emit, task):
                await self._await_readiness(sandbox, server, image)
            self._server, self._has_served = sandbox, True
            self._settled.set()
            await asyncio.wait([server])
            self._tell(self._report(_ending(server)), consequence)
        finally:
            self._server = None
            self._settled.clear()
            await to_the_end(asyncio.gather(stop_all([server]), sandbox.close()))

    async def _await_readiness(
        self, sandbox: Sandbox, server: asyncio.Task[CommandResult], image: ImageDefaults
    ) -> None:
        timeout, obstacle = self._service.definition.timeout, [""]
        probe = asyncio.create_task(self._probe(sandbox, image, obstacle))
        try:
            done, _ = await asyncio.wait(
                [probe, server], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            await stop_all([probe])
        if server.done():
            advice = "Check its command, which must stay in the foreground."
            raise SandboxError(self._report(f"{_ending(server)} before it was ready. {advice}"))
        if not done:
            advice = "Check its definition, or raise its `timeout`."
            raise SandboxError(self._report(f"was not ready within {timeout:g} s: {obstacle[0]}. {advice}"))
        if error := probe.exception():
            raise SandboxError(self._report(f"could not be checked for readiness: {error}")) from error

    async def _probe(self, sandbox: Sandbox, image: ImageDefaults, obstacle: list[str]) -> None:
        """Returns once the service is ready. Until then, `obstacle` holds what is being waited for."""
        for port in self.ports:
            obstacle[0] = f"nothing listens on port {port}"
            async with sandbox.open(RelayAwaitRequest(ports=[port])) as channel:
                await channel.reply()
        ready = _argv(self._service.definition.ready)
        obstacle[0] = "its `ready` command has not finished"
        while (
            ready
            and (result := await sandbox.run(Command(_in_folder(image.folder, ready), 0, 256))).exit_code
        ):
            said = printable(f"{result.stdout}{result.stderr}").strip() or "no output"
            obstacle[0] = f"its `ready` command gives exit code {result.exit_code} ({said})"
            await asyncio.sleep(POLL_SECONDS)

    def _keep(self, _: Stream, data: bytes) -> None:
        self._output = (self._output + data)[-2 * SHOWN_OUTPUT :]

    def _report(self, what: str) -> str:
        # Masked before it is cut, so that the cut cannot leave half of a secret that a client sent.
        output = printable(self._host.mask(self._output.decode(errors="replace"))[-SHOWN_OUTPUT:]).strip()
        ending = f"The end of its output:\n{output}" if output else "It printed nothing."
        return self._host.mask(f"The service {self._service.spec} {what.rstrip('.')}. {ending}")

    def _tell(self, report: str, consequence: str) -> None:
        self.notes.append(text := f"{report}\n{consequence}")
        self._host.emit(Notice(text, "warning"))


def _argv(written: Sequence[str]) -> Sequence[str]:
    return (*_SHELL, written[0]) if len(written) == 1 else written


def _in_folder(folder: str, argv: Sequence[str]) -> Sequence[str]:
    return (*_SHELL, 'cd "$1" && shift && exec "$@"', "sh", folder or ".", *argv)


def _with_scratch(environment: Environment, image: ImageDefaults) -> Environment:
    """Puts a tmpfs on each of the image's volumes, which would otherwise belong to another user."""
    tmpfs = {**dict.fromkeys(set(image.volumes) - {"/tmp"}, "rw"), **environment.options.tmpfs}
    return replace(environment, options=replace(environment.options, tmpfs=tmpfs))


def _ending(server: asyncio.Task[CommandResult]) -> str:
    try:
        result = server.result()
    except (ToolError, SandboxError):
        return "lost its container"
    if result.ending != "exited":
        return f"was stopped ({result.ending.replace('_', ' ')})"
    return f"ended with exit code {result.exit_code}"
