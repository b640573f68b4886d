"""The toolbox: a read-only volume with the worker's own Python and ripgrep, so that any image will do."""

import hashlib

from llmfun.errors import SandboxError
from llmfun.events import Emit, progress
from llmfun.sandbox.client.bundle import TOOLBOX_SCRIPT
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.helper_containers import helper_container
from llmfun.sandbox.docker.volumes import Volume, create_volume
from llmfun.sandbox.owner import KIND_LABEL, ResourceOwner
from llmfun.text import printable
from llmfun_worker.protocol import TOOLBOX

TOOLBOX_KIND = "toolbox"
FILL_SECONDS = 600


class Toolbox:
    """The toolbox that all users of an engine share. Its name depends on the base image's id."""

    def __init__(self, engine: Engine, owner: ResourceOwner, base_image: str, emit: Emit) -> None:
        self._engine = engine
        self._owner = owner
        self._base_image = base_image
        self._emit = emit
        self._script = TOOLBOX_SCRIPT.read_text()
        key = hashlib.sha256(f"{base_image}\0{self._script}".encode()).hexdigest()
        self.volume = Volume(f"llmfun-toolbox-{key[:16]}", {KIND_LABEL: TOOLBOX_KIND})

    def ensure(self) -> None:
        """Creates the toolbox if it is missing. An unfinished one is noticed only when a worker fails."""
        self._owner.note_use(self.volume.name)
        if create_volume(self._engine, self.volume):
            self.fill()

    def fill(self) -> None:
        command, mounts = ["python3", "-I", "-c", self._script, TOOLBOX], [self.volume.mount(TOOLBOX)]
        with (
            progress(self._emit, "Preparing the sandbox's toolbox"),
            self._engine.doing("fill the toolbox from the base image"),
            helper_container(self._engine, self._owner, self._base_image, command, mounts) as container,
        ):
            container.start()
            if container.wait(timeout=FILL_SECONDS)["StatusCode"]:
                said = printable(container.logs(tail=5).decode(errors="replace")).strip()
                raise SandboxError(f"The toolbox could not be filled: {said}. Check sandboxConfig.baseImage.")
