"""Pulls or builds images, or makes them with mmdebstrap, and reports progress. Every call blocks."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from docker import APIClient
from docker.errors import NotFound

from llmfun.config.resources import user_cache_dir
from llmfun.errors import SandboxError
from llmfun.events import Emit, Notice, Progress
from llmfun.safefs import locked
from llmfun.sandbox.docker.engine import Engine, engine_errors

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LOG_LINES = 12

SUITE = "bookworm"
OFFICIAL = f"debian:{SUITE}-slim"
_REPOSITORY = "llmfun/debian-root"
BOOTSTRAPPED = f"{_REPOSITORY}:{SUITE}"
_SLIM = (
    "--aptopt=Acquire::Languages none",
    "--dpkgopt=force-unsafe-io",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-include=/usr/share/man/man[0-9]",
)


class ImageStore:
    def __init__(self, engine: Engine, emit: Emit) -> None:
        self._engine = engine
        self.emit = emit

    @property
    def api(self) -> APIClient:
        return self._engine.client.api

    def find(self, reference: str) -> str | None:
        """Returns an image's id, or None if the engine does not have it."""
        with engine_errors(f"The image {reference} cannot be looked up"):
            try:
                return str(self.api.inspect_image(reference)["Id"])  # type: ignore[no-untyped-call]
            except NotFound:
                return None

    def obtain(self, reference: str, make: Callable[[], None]) -> str:
        """Returns the image's id, calling `make` if it is missing. A lock lets only one process make it."""
        if found := self.find(reference):
            return found
        with self._build_lock(reference):
            if not self.find(reference):
                make()
        if found := self.find(reference):
            return found
        raise SandboxError(f"The engine does not have {reference}, although it was just made. Try again.")

    def pull(self, reference: str) -> None:
        failure = f"The image {reference} cannot be pulled"
        layers: dict[str, tuple[int, int]] = {}
        with progress(self.emit, f"Pulling {reference}") as task, engine_errors(failure):
            for message in self.api.pull(reference, stream=True, decode=True):
                if "error" in message:
                    raise SandboxError(f"{failure}: {message['error']}")
                _count_bytes(layers, message)
                done, total = (sum(sizes[column] for sizes in layers.values()) for column in (0, 1))
                self.emit(Progress(task, message.get("status", ""), done or None, total or None))

    def build(self, reference: str, dockerfile: Path, arguments: Mapping[str, str]) -> None:
        """Builds an image, with the Dockerfile's folder as the context."""
        name = reference.rpartition(":")[0]
        proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
        log: deque[str] = deque(maxlen=_LOG_LINES)
        failure = f"The image {name} cannot be built from {dockerfile}"
        with progress(self.emit, f"Building {name}") as task, engine_errors(failure):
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
    def _build_lock(self, reference: str) -> Iterator[None]:
        digest = hashlib.sha256(reference.encode()).hexdigest()[:16]
        path = user_cache_dir() / "locks" / f"image-{digest}"
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(path, wait=False))
            except BlockingIOError:
                with progress(self.emit, f"Waiting for another run to finish {reference}"):
                    stack.enter_context(locked(path))
            yield


@contextmanager
def progress(emit: Emit, task: str) -> Iterator[str]:
    emit(Progress(task))
    try:
        yield task
    finally:
        emit(Progress(task, finished=True))


def _count_bytes(layers: dict[str, tuple[int, int]], message: Mapping[str, Any]) -> None:
    layer, detail = message.get("id", ""), message.get("progressDetail") or {}
    if message.get("status") == "Downloading" and detail.get("total"):
        layers[layer] = (detail.get("current", 0), detail["total"])
    elif message.get("status") == "Download complete" and layer in layers:
        layers[layer] = (layers[layer][1], layers[layer][1])


def ensure_debian_root(store: ImageStore, mirror: str | None) -> str:
    """Returns the id of the base image's parent: from a registry, or from mmdebstrap if none answers."""
    if found := store.find(OFFICIAL) or store.find(BOOTSTRAPPED):
        return found
    try:
        return store.obtain(OFFICIAL, lambda: store.pull(OFFICIAL))
    except SandboxError as error:
        if not shutil.which("mmdebstrap"):
            raise SandboxError(
                f"{error}\nWithout a registry, llmfun can make the image from Debian's packages: install "
                "mmdebstrap and debian-archive-keyring. Or name a prebuilt image in sandboxConfig.baseImage."
            ) from error
    store.emit(Notice(f"No registry has {OFFICIAL}, so mmdebstrap is making it. This happens once."))
    return store.obtain(BOOTSTRAPPED, lambda: _bootstrap(store, mirror))


def _bootstrap(store: ImageStore, mirror: str | None) -> None:
    options = ["--variant=apt", "--format=tar", *_SLIM, *_date_checks()]
    command = ["mmdebstrap", *options, SUITE, "-", *([mirror] if mirror else [])]
    with progress(store.emit, "Making a Debian root") as task, tempfile.TemporaryFile() as archive:
        _run(command, archive, store, task)
        archive.seek(0)
        store.emit(Progress(task, "importing"))
        with engine_errors("The Debian root cannot be imported"):
            store.api.import_image(archive, _REPOSITORY, SUITE)


def _run(command: list[str], output: IO[bytes], store: ImageStore, task: str) -> None:
    log: deque[str] = deque(maxlen=_LOG_LINES)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, errors="replace", cwd="/"
    ) as process:
        for line in process.stderr or ():
            log.append(line)
            store.emit(Progress(task, line.strip().removeprefix("I: ")[:100]))
    if process.returncode:
        raise SandboxError(
            f"mmdebstrap could not make a Debian root:\n{''.join(log)}Name a mirror that answers in "
            "sandboxConfig.debianMirror, or a prebuilt image in sandboxConfig.baseImage."
        )


def _date_checks() -> list[str]:
    """Returns the host's apt date checks as mmdebstrap options, as an offline mirror's indexes expire."""
    command = ["apt-config", "dump", "Acquire::Check-Valid-Until", "Acquire::Check-Date"]
    settings = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return [f"--aptopt={line}" for line in settings.splitlines()]
