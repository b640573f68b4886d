"""The connection to the container engine, and the translation of its failures into clear errors."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from docker import DockerClient, from_env
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.errors import DockerException, InvalidConfigFile
from docker.models.containers import Container, _create_container_args  # type: ignore[attr-defined]
from urllib3.exceptions import HTTPError

from llmfun import logs
from llmfun.errors import SandboxError

PROJECT_LABEL = "llmfun.project"
DEFAULT_ENDPOINT = "unix:///var/run/docker.sock"
FIRST_ANSWER_SECONDS = 30
CALL_SECONDS = 180  # On a busy disk, creating or removing a container can take a minute.


@dataclass(frozen=True)
class EngineFacts:
    name: str
    version: str
    architecture: str
    rootless: bool
    runtimes: tuple[str, ...]
    limits_memory: bool
    limits_processes: bool

    @property
    def is_podman(self) -> bool:
        return self.name == "Podman"


class Engine:
    """Connects on first use. Everything here blocks, and may be called from any thread."""

    def __init__(self) -> None:
        self._client: DockerClient | None = None
        self._connecting = threading.Lock()

    @cached_property
    def endpoint(self) -> str:
        return os.environ.get("DOCKER_HOST") or _context_endpoint() or DEFAULT_ENDPOINT

    @property
    def client(self) -> DockerClient:
        with self._connecting:
            self._client = self._client or self._connect()
            return self._client

    @cached_property
    def facts(self) -> EngineFacts:
        with self.doing("describe itself"):
            info = self.client.api.info()
        if info.get("OSType", "linux") != "linux":
            raise SandboxError(f"Docker at {self.endpoint} runs Windows containers. Switch it to Linux ones.")
        return EngineFacts(
            name="Podman" if "BuildahVersion" in info else "Docker",
            version=info["ServerVersion"],
            architecture=info["Architecture"],
            rootless=bool(info.get("Rootless"))
            or any("rootless" in option for option in info.get("SecurityOptions") or ()),
            runtimes=tuple(info.get("Runtimes") or ()),
            limits_memory=bool(info.get("MemoryLimit")),
            limits_processes=bool(info.get("PidsLimit")),
        )

    def create_container(self, image: str, **parameters: Any) -> Container:
        """Creates a container from the arguments of the SDK's `containers.create`."""
        # The SDK refuses each user namespace but `host`, although Podman has others, such as `keep-id`.
        namespace = parameters.pop("userns_mode", None)
        api = self.client.api
        arguments = _create_container_args({**parameters, "image": image, "version": api.api_version})
        if namespace:
            arguments["host_config"]["UsernsMode"] = namespace
        return Container(api.create_container(**arguments), self.client)

    def doing(self, task: str) -> AbstractContextManager[None]:
        """Turns the SDK's errors into a `SandboxError` that says Docker could not do `task`."""

        def explain(error: Exception) -> SandboxError:
            if getattr(error, "filename", None):
                return SandboxError(f"llmfun could not {task}: {error}. Check dataDir.")
            return self.unreachable(error)

        return engine_errors(f"Docker could not {task}", "Run `llmfun doctor`.", explain)

    def unreachable(self, error: Exception) -> SandboxError:
        if "Permission denied" in str(error):
            return SandboxError(
                f"You are not allowed to use Docker at {self.endpoint}. "
                "Join the docker group, or set DOCKER_HOST to a rootless Docker or Podman."
            )
        if any(sign in str(error) for sign in ("SSL", "TLS", "HTTPS server", "certificate")):
            return SandboxError(
                f"The TLS connection to Docker at {self.endpoint} failed: {error}. "
                "Check DOCKER_TLS_VERIFY and DOCKER_CERT_PATH."
            )
        return SandboxError(f"Docker is not answering at {self.endpoint}. Start it, or set DOCKER_HOST.")

    def await_answer(self, seconds: float) -> None:
        """Waits until the engine answers, as it may be restarting."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                with self.doing("answer"):
                    self.client.api.ping()
                return
            except SandboxError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.25)

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _connect(self) -> DockerClient:
        if not self.endpoint.startswith(("unix://", "http+unix://", "tcp://", "http://", "https://")):
            raise SandboxError(
                f"llmfun cannot attach to containers at {self.endpoint}. Set DOCKER_HOST to a unix:// or "
                "tcp:// address; `ssh -L` can forward a remote daemon's socket to one."
            )
        try:
            with closing(_client("1.41", FIRST_ANSWER_SECONDS)) as probe:
                return _client(probe.api.version(api_version=False)["ApiVersion"], CALL_SECONDS)
        except (DockerException, OSError, KeyError, TypeError) as error:  # Last two: not Docker's reply.
            raise self.unreachable(error) from error


@contextmanager
def engine_errors(
    failure: str, advice: str = "", explain: Callable[[Exception], SandboxError] | None = None
) -> Iterator[None]:
    """Turns SDK errors into a `SandboxError` with `failure` and `advice`. `explain` handles I/O errors."""
    try:
        yield
    except (DockerException, HTTPError, OSError) as error:
        if explain and not isinstance(error, DockerException):
            raise explain(error) from error
        text = f"{failure}: {getattr(error, 'explanation', None) or error}"
        raise SandboxError(f"{text.rstrip('.')}. {advice}" if advice else text) from error


def _client(api_version: str, timeout: int) -> DockerClient:
    try:
        client = from_env(version=api_version, timeout=timeout)
    except (InvalidConfigFile, ValueError) as error:
        raise SandboxError(
            f"Docker's config.json has an entry under `auths` that cannot be read: {error}. "
            "Remove that entry, and run `docker login` again."
        ) from error
    client.api.trust_env = False  # Else REQUESTS_CA_BUNDLE and proxies would override Docker's settings.
    return client


def _context_endpoint() -> str | None:
    """Returns the chosen context's endpoint. The SDK would quietly use the default for a missing context."""
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if name == "default":
        return None
    context = ContextAPI.get_context(name)
    if context is None:
        raise SandboxError(f"There is no Docker context named {name}. See `docker context ls`.")
    return str(context.Host)


@contextmanager
def warning_instead() -> Iterator[None]:
    """Logs a cleanup failure as a warning, so it cannot hide the real outcome. A later run cleans up."""
    try:
        yield
    except SandboxError as error:
        logs.warning(f"{error} `llmfun prune` removes what was left behind.")
