"""Pulls or builds images, and reports progress. Every call blocks."""

import hashlib
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from docker import APIClient
from docker.errors import NotFound

from llmfun.config.resources import user_cache_dir
from llmfun.environments.hosts import address_of
from llmfun.errors import SandboxError
from llmfun.events import Emit, Progress, progress
from llmfun.safefs import locked, try_lock
from llmfun.sandbox.docker.credentials import Credentials
from llmfun.sandbox.docker.engine import Engine, engine_errors
from llmfun.text import uncoloured

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
LOG_LINES = 12
_THREAD_LOCKS: dict[str, threading.Lock] = {}
_BUILDKIT_SYNTAX = re.compile(
    r"^\s*(RUN|COPY|ADD)\b(?:.*\\\r?\n)*?.*?\s"
    r"(--(?:mount|network|security|link|chmod|checksum|parents|exclude|keep-git-dir)\b|<<(?=-?[\"']?\w))",
    re.I | re.M,
)
_BUILDKIT_ERROR = re.compile(r"BuildKit|unknown (flag|instruction)|failed: .*<<", re.I)


class ImageStore:
    def __init__(self, engine: Engine, emit: Emit) -> None:
        self._engine = engine
        self.emit = emit

    @property
    def api(self) -> APIClient:
        return self._engine.client.api

    def find(self, reference: str, platform: str | None = None) -> str | None:
        """Returns an image's id, or None if the engine does not have it for `platform`."""
        facts = self._inspect(reference)
        if not facts or (platform and platform.split("/")[1] != facts["Architecture"]):
            return None
        return str(facts["Id"])

    def architecture_of(self, reference: str) -> str:
        return str(self._inspect(reference).get("Architecture", ""))

    def _inspect(self, reference: str) -> Mapping[str, Any]:
        with engine_errors(f"The image {reference} cannot be looked up"):
            try:
                return dict(self.api.inspect_image(reference))  # type: ignore[no-untyped-call]
            except NotFound:
                return {}

    def obtain(self, reference: str, make: Callable[[], None], platform: str | None = None) -> str:
        """Returns the image's id, calling `make` if it is missing. A lock lets only one process make it."""
        if found := self.find(reference, platform):
            return found
        with self._build_lock(reference):
            if not self.find(reference, platform):
                make()
        if found := self.find(reference, platform):
            return found
        if architecture := self.architecture_of(reference):
            raise SandboxError(
                f"The image {reference} is for linux/{architecture}, not for {platform}. "
                f"Set sandboxConfig.platform or its --platform option to linux/{architecture}."
            )
        raise SandboxError(f"The engine does not have {reference}, although it was just made. Try again.")

    def pull(self, reference: str, platform: str | None = None) -> None:
        failure = f"The image {reference} cannot be pulled"
        layers: dict[str, tuple[int, int]] = {}
        with progress(self.emit, f"Pulling {reference}") as task, self._credentials(), engine_errors(failure):
            for message in self.api.pull(reference, stream=True, decode=True, platform=platform):
                if error := _error_in(message):
                    raise SandboxError(f"{failure}: {error}")
                _count_bytes(layers, message)
                done, total = (sum(sizes[column] for sizes in layers.values()) for column in (0, 1))
                self.emit(Progress(task, message.get("status", ""), done or None, total or None))

    def build(
        self, reference: str, dockerfile: Path, arguments: Mapping[str, str], platform: str | None = None
    ) -> None:
        """Builds an image, with the Dockerfile's folder as the context."""
        try:
            with self._credentials():
                self._build(reference, dockerfile, {**self._host_proxies(), **arguments}, platform)
        except SandboxError as error:
            used = _BUILDKIT_SYNTAX.search(dockerfile.read_text(errors="replace"))
            if not (used and _BUILDKIT_ERROR.search(str(error))):
                raise
            raise SandboxError(
                f"{dockerfile} uses `{used[1].upper()} {used[2]}`, which only BuildKit can build, and llmfun "
                "uses the engine's classic builder. Build it yourself with `docker buildx build --load --tag "
                "NAME`, and name that image in `image` or --image."
            ) from error

    def _build(
        self, reference: str, dockerfile: Path, arguments: dict[str, str], platform: str | None
    ) -> None:
        name = reference.rpartition(":")[0]
        log: deque[str] = deque(maxlen=LOG_LINES)
        failure = f"The image {name} cannot be built from {dockerfile}"
        with progress(self.emit, f"Building {name}") as task, engine_errors(failure):
            for message in self.api.build(
                path=str(dockerfile.parent),
                dockerfile=dockerfile.name,
                tag=reference,
                buildargs=arguments,
                platform=platform,
                rm=True,
                forcerm=True,
                decode=True,
            ):
                if error := _error_in(message):
                    raise SandboxError("\n".join([f"{failure}. The build ended with:", *log, error]))
                if lines := uncoloured(message.get("stream", "")).strip().splitlines():
                    log.extend(lines)
                    self.emit(Progress(task, lines[-1][:100]))

    def _host_proxies(self) -> dict[str, str]:
        """Returns the host's proxy variables that a build can use, and that Docker's own settings lack."""
        dockers = self.api._proxy_configs.get_environment()  # type: ignore[attr-defined]
        values = {name: os.environ.get(name, "") for name in _PROXY_VARIABLES if name not in dockers}
        return {
            name: value
            for name, value in values.items()
            if value and (name.lower() == "no_proxy" or not _is_on_loopback(value))
        }

    @contextmanager
    def _credentials(self) -> Iterator[None]:
        """Lets the block go on without a helper that fails, and names that helper if the block fails too."""
        api: Any = self.api
        api._auth_configs = credentials = Credentials(api._auth_configs)
        try:
            yield
        except SandboxError as error:
            raise SandboxError(f"{error}{credentials.explain()}") from error

    def _build_lock(self, reference: str) -> AbstractContextManager[None]:
        digest = hashlib.sha256(reference.encode()).hexdigest()[:16]
        return one_at_a_time(f"image-{digest}", self.emit, f"finish {reference}")


@contextmanager
def one_at_a_time(name: str, emit: Emit, work: str) -> Iterator[None]:
    """Holds a lock among this user's runs. It reports a wait for another process, but not for a thread."""
    path = user_cache_dir() / "locks" / name
    with _THREAD_LOCKS.setdefault(name, threading.Lock()), ExitStack() as stack:
        if not try_lock(stack, path):
            with progress(emit, f"Waiting for another run to {work}"):
                stack.enter_context(locked(path))
        yield


def _error_in(message: Mapping[str, Any]) -> str:
    """Returns the error that a line of a pull or a build reports. New engines fill in only `errorDetail`."""
    detail = message.get("errorDetail") or {}
    return str(detail.get("message") or message.get("error") or detail or "")


def _is_on_loopback(url: str) -> bool:
    """Returns True for a proxy that a build cannot reach, as the build's loopback is its own."""
    try:
        host = (urlsplit(url if "://" in url else f"//{url}").hostname or "").rstrip(".")
    except ValueError:
        return False
    address = address_of(host)
    return address.is_loopback or address.is_unspecified if address else host.split(".")[-1] == "localhost"


def _count_bytes(layers: dict[str, tuple[int, int]], message: Mapping[str, Any]) -> None:
    layer, detail = message.get("id", ""), message.get("progressDetail") or {}
    if message.get("status") == "Downloading" and detail.get("total"):
        layers[layer] = (detail.get("current", 0), detail["total"])
    elif message.get("status") == "Download complete" and layer in layers:
        layers[layer] = (layers[layer][1], layers[layer][1])
