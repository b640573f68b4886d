"""The toolbox: a read-only volume with the worker's own Python and ripgrep, so that any image will do."""

import hashlib

from llmfun.errors import SandboxError
from llmfun.events import Emit, Progress
from llmfun.sandbox.client.bundle import TOOLBOX_SCRIPT
from llmfun.sandbox.docker.engine import KIND_LABEL, Engine
from llmfun.sandbox.docker.hardening import CONFINEMENT
from llmfun.sandbox.docker.volumes import Volume, create_volume, remove_container
from llmfun.sandbox.owner import ResourceOwner
from llmfun.text import printable
from llmfun_worker.protocol import TOOLBOX

TOOLBOX_KIND = "toolbox"
FILL_SECONDS = 600
_TASK = "Preparing the sandbox's toolbox"


class Toolbox:
    """It is shared by all who use the engine. Its name holds the base image's id, and so its architecture."""

    def __init__(self, engine: Engine, scope: ResourceOwner, base_image: str, emit: Emit) -> None:
        self._engine = engine
        self._scope = scope
        self._base_image = base_image
        self._emit = emit
        self._script = TOOLBOX_SCRIPT.read_text()
        key = hashlib.sha256(f"{base_image}\0{self._script}".encode()).hexdigest()
        self.volume = Volume(f"llmfun-toolbox-{key[:16]}", {KIND_LABEL: TOOLBOX_KIND})

    def ensure(self) -> None:
        """One that exists but is unfinished shows when a worker fails to start. `fill` then completes it."""
        self._scope.note_use(self.volume.name)
        if create_volume(self._engine, self.volume):
            self.fill()

    def fill(self) -> None:
        self._emit(Progress(_TASK))
        try:
            with self._engine.doing("fill the toolbox from the base image"):
                self._run_script()
        finally:
            self._emit(Progress(_TASK, finished=True))

    def _run_script(self) -> None:
        container = self._engine.client.containers.create(
            self._base_image,
            entrypoint=["python3", "-I", "-c", self._script, TOOLBOX],
            user="0:0",
            mounts=[self.volume.mount(TOOLBOX)],
            labels=self._scope.labels("helper", owned=True),
            **CONFINEMENT,
        )
        try:
            container.start()
            if container.wait(timeout=FILL_SECONDS)["StatusCode"]:
                said = printable(container.logs(tail=5).decode(errors="replace")).strip()
                raise SandboxError(f"The toolbox could not be filled: {said}. Check sandboxConfig.baseImage.")
        finally:
            remove_container(self._engine, str(container.id))
