"""Creates the short-lived containers that fill volumes, and removes any container."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.types import Mount

from llmfun.errors import SandboxError
from llmfun.sandbox.docker.engine import CALL_SECONDS, Engine
from llmfun.sandbox.docker.hardening import CONFINEMENT
from llmfun.sandbox.owner import ResourceOwner


@contextmanager
def helper_container(
    engine: Engine,
    owner: ResourceOwner,
    image: str,
    command: list[str],
    mounts: list[Mount],
    user_namespace: str | None = None,
) -> Iterator[Container]:
    """Creates a confined container for filling volumes, and removes it when the block ends."""
    labels = owner.labels("helper", owned=True)
    container = engine.create_container(
        image,
        entrypoint=command,
        user="0:0",
        mounts=mounts,
        labels=labels,
        userns_mode=user_namespace,
        **CONFINEMENT,
    )
    try:
        yield container
    finally:
        remove_container(engine, str(container.id))


def remove_container(engine: Engine, container_id: str) -> None:
    """Removes a container, and returns once it is gone, even if the engine was removing it already."""
    deadline = time.monotonic() + CALL_SECONDS
    with engine.doing("remove a container"):
        while True:
            try:
                return engine.client.api.remove_container(container_id, v=True, force=True)
            except NotFound:
                return None
            except APIError as error:
                if time.monotonic() > deadline:
                    raise SandboxError(f"Docker could not remove {container_id[:12]}: {error}.") from error
                time.sleep(0.01)
