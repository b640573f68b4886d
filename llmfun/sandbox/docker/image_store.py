"""Finding, pulling and building images on the engine, with progress. Every call blocks."""

import hashlib
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmfun.config.resources import user_cache_dir
from llmfun.errors import SandboxError
from llmfun.events import Emit, Progress
from llmfun.safefs import locked

if TYPE_CHECKING:
    from docker import APIClient

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LOG_LINES = 12


class ImageStore:
    def __init__(self, api: "APIClient", emit: Emit) -> None:
        self.api = api
        self.emit = emit

    def find(self, reference: str) -> str | None:
        """The id of an image that the engine already has."""
        from docker.errors import NotFound

        with engine_errors(f"The image {reference} cannot be looked up"):
            try:
                return str(self.api.inspect_image(reference)["Id"])  # type: ignore[no-untyped-call]
            except NotFound:
                return None

    def obtain(self, reference: str, make: Callable[[], None]) -> str:
        """The image's id. If it is missing, only one of all the processes that want it calls `make`."""
        if found := self.find(reference):
            return found
        with self._turn(reference):
            if not self.find(reference):
                make()
        if found := self.find(reference):
            return found
        raise SandboxError(f"The engine does not have {reference}, although it was just made. Try again.")

    def pull(self, reference: str) -> None:
        failure = f"The image {reference} cannot be pulled"
        layers: dict[str, tuple[int, int]] = {}
        with self.task(f"Pulling {reference}") as task, engine_errors(failure):
            for message in self.api.pull(reference, stream=True, decode=True):
                if "error" in message:
                    raise SandboxError(f"{failure}: {message['error']}")
                _count_bytes(layers, message)
                done, total = (sum(sizes[column] for sizes in layers.values()) for column in (0, 1))
                self.emit(Progress(task, message.get("status", ""), done or None, total or None))

    def build(self, reference: str, dockerfile: Path, arguments: Mapping[str, str]) -> None:
        """Builds with the Dockerfile's folder as the context."""
        name = reference.rpartition(":")[0]
        proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
        log: deque[str] = deque(maxlen=_LOG_LINES)
        failure = f"The image {name} cannot be built from {dockerfile}"
        with self.task(f"Building {name}") as task, engine_errors(failure):
            for message in self.api.build(
                path=str(dockerfile.parent),
                dockerfile=dockerfile.name,
                tag=reference,
                buildargs={**proxies, **arguments},
                rm=True,
                forcerm=True,
                decode=True,
            ):
                if "error" in message:
                    raise SandboxError(
                        "\n".join([f"{failure}. The build ended with:", *log, message["error"]])
                    )
                if lines := _COLOUR.sub("", message.get("stream", "")).strip().splitlines():
                    log.extend(lines)
                    self.emit(Progress(task, lines[-1][:100]))

    @contextmanager
    def task(self, name: str) -> Iterator[str]:
        self.emit(Progress(name))
        try:
            yield name
        finally:
            self.emit(Progress(name, finished=True))

    @contextmanager
    def _turn(self, reference: str) -> Iterator[None]:
        digest = hashlib.sha256(reference.encode()).hexdigest()[:16]
        path = user_cache_dir() / "locks" / f"image-{digest}"
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(path, wait=False))
            except BlockingIOError:
                with self.task(f"Waiting for another run to finish {reference}"):
                    stack.enter_context(locked(path))
            yield


@contextmanager
def engine_errors(failure: str) -> Iterator[None]:
    from docker.errors import APIError, DockerException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except APIError as error:
        raise SandboxError(f"{failure}: {error.explanation or error}") from error
    except (DockerException, HTTPError, OSError) as error:
        raise SandboxError(f"{failure}: {error}") from error


def _count_bytes(layers: dict[str, tuple[int, int]], message: Mapping[str, Any]) -> None:
    layer, detail = message.get("id", ""), message.get("progressDetail") or {}
    if message.get("status") == "Downloading" and detail.get("total"):
        layers[layer] = (detail.get("current", 0), detail["total"])
    elif message.get("status") == "Download complete" and layer in layers:
        layers[layer] = (layers[layer][1], layers[layer][1])
