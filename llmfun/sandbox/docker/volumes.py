"""Makes, seeds and removes named volumes, and removes the containers that hold them."""

import asyncio
import io
import posixpath
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.types import Mount

from llmfun import logs
from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES
from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker.engine import CALL_SECONDS, PROJECT_LABEL, Engine
from llmfun.sandbox.docker.hardening import CONFINEMENT
from llmfun.sandbox.docker.layers import LOWER_LABEL, MADE_LABEL, Layers, inspect_volume, own_layers
from llmfun.sandbox.owner import ResourceOwner

_NOT_FOUND, _CONFLICT = 404, 409
_SEEDS = "llmfun-volumes"
PRISTINE_KIND = "pristine"


@dataclass(frozen=True)
class Volume:
    name: str
    labels: Mapping[str, str]
    content: Mapping[str, Path] = field(default_factory=dict)  # Host folders to copy in, by their name there.

    def mount(self, target: str, *, read_only: bool = False) -> Mount:
        # Without `no_copy`, an empty volume would take the files and the owner of the image's folder.
        return Mount(target, self.name, read_only=read_only, no_copy=True, labels=dict(self.labels))


def create_volume(engine: Engine, volume: Volume) -> bool:
    """Creates the volume if it is missing. Returns True if it was created."""
    with engine.doing("create a volume"):
        try:
            engine.client.api.inspect_volume(volume.name)
        except NotFound:
            engine.client.api.create_volume(volume.name, labels=dict(volume.labels))
            return True
    return False


def list_volumes(engine: Engine, label: str) -> dict[str, Mapping[str, str]]:
    """Returns the labels of each volume that has `label`, by name."""
    with engine.doing("list volumes"):
        found = engine.client.api.volumes(filters={"label": label})["Volumes"] or ()
    return {volume["Name"]: volume["Labels"] for volume in found}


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


def remove_volume(engine: Engine, name: str) -> bool:
    """Removes a volume, unless a container uses it. Returns True if it was removed."""
    with engine.doing("remove a volume"):
        try:
            engine.client.api.remove_volume(name)
        except APIError as error:
            if error.status_code not in (_NOT_FOUND, _CONFLICT):
                raise
            return False
    return True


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


@contextmanager
def warning_instead() -> Iterator[None]:
    """Logs a cleanup failure as a warning, so it cannot hide the real outcome. A later run cleans up."""
    try:
        yield
    except SandboxError as error:
        logs.warning(f"{error} `llmfun prune` removes what was left behind.")


def _archive(volumes: Sequence[Volume], user: str) -> bytes:
    uid, _, gid = user.partition(":")

    def owned(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname = int(uid), int(gid or uid), "", ""
        return entry

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for volume in volumes:
            folder = tarfile.TarInfo(f"{_SEEDS}/{volume.name}")
            folder.type, folder.mode, folder.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
            archive.addfile(owned(folder))
            for name, path in volume.content.items():
                archive.add(path, posixpath.normpath(f"{folder.name}/{name}"), filter=owned)
    return buffer.getvalue()


class WorkareaVolumes:
    """A workarea's volume, its HOME, and its copies of shipped resources."""

    def __init__(
        self, engine: Engine, owner: ResourceOwner, workarea: WorkareaId, environment: Environment
    ) -> None:
        self._engine = engine
        self._owner = owner
        self._id = workarea
        run_id, is_mounted = owner.run_id if workarea.throwaway else "", bool(workarea.mounted)
        self._name = owner.name(
            workarea.project_key, workarea.name, is_mounted, run_id, environment.workarea_key
        )
        self.workarea, self.home = self._volume("workarea"), self._volume("home")
        if workarea.is_pristine:
            self.workarea = Volume(workarea.name, {**self.labels(PRISTINE_KIND, owned=False), MADE_LABEL: ""})
        self._layers: Layers | None = None
        subpaths = {
            mount.subpath for mount in environment.options.mounts.values() if mount.source == "resources"
        }
        self.resources = {subpath: self._resources(subpath) for subpath in subpaths}
        self.all = [self.home, *self.resources.values(), *([] if is_mounted else [self.workarea])]

    def labels(self, kind: str, *, owned: bool) -> dict[str, str]:
        return {**self._owner.labels(kind, owned=owned), PROJECT_LABEL: self._id.project_key}

    def create(self) -> bool:
        """Creates the missing volumes. Returns True if any was created."""
        lower = inspect_volume(self._engine, self.workarea.name).get("Labels", {}).get(LOWER_LABEL)
        self._layers = Layers(self._engine, self.workarea.name, lower) if lower else None
        if not self.are_intact():  # The workarea is lost, as if its own volume had been removed.
            self.remove_files()
        with self._engine.doing("record the use of a volume"):
            self._note_use()
        return sum(create_volume(self._engine, volume) for volume in self.all) > 0

    def lay_over(self, lower: str) -> bool:
        """Creates the workarea's volume over a pristine copy. Returns False if that is gone."""
        self._layers = Layers(self._engine, self.workarea.name, lower)
        with self._engine.doing("record the use of a volume"):
            self._note_use()
        return self._layers.create(self.workarea.labels)

    def holders(self) -> tuple[dict[str, str], list[Mount]]:
        """Returns the tmpfs and the mounts that a container needs to hold the workarea's layers."""
        return self._layers.holders(self._owner.folder_id) if self._layers else ({}, [])

    def are_intact(self) -> bool:
        return not self._layers or self._layers.are_intact()

    def seed(self, image: str, user: str, user_namespace: str | None = None) -> None:
        """Fills the volumes and makes `user` their owner, through a container that is never started."""
        mounts = [volume.mount(f"/{_SEEDS}/{volume.name}") for volume in self.all]
        with (
            self._engine.doing("prepare the workarea's volumes"),
            helper_container(self._engine, self._owner, image, ["true"], mounts, user_namespace) as container,
        ):
            container.put_archive("/", _archive(self.all, user))

    async def release(self) -> None:
        with warning_instead():
            if self._id.throwaway:
                await asyncio.to_thread(self.remove)
            elif self._owner.folder.exists():
                self._note_use()

    def remove(self) -> None:
        """Removes the volumes, but no pristine copy."""
        names = [volume.name for volume in self.all if not (self._id.is_pristine and volume is self.workarea)]
        names += [name for name in own_layers(self.workarea.name) if self._owner.idle_days(name) is not None]
        for name in names:
            if remove_volume(self._engine, name) or not inspect_volume(self._engine, name):
                self._owner.forget(name)

    def remove_files(self) -> None:
        """Removes the workarea's own volume and layers, even if a killed run's container holds them."""
        with self._engine.doing("list containers"):
            holders = self._engine.client.api.containers(all=True, filters={"volume": self.workarea.name})
        for container in holders:
            if self._owner.is_orphan(container["Labels"]):
                remove_container(self._engine, container["Id"])
        remove_volume(self._engine, self.workarea.name)
        if inspect_volume(self._engine, self.workarea.name):
            raise SandboxError(
                f"The volume {self.workarea.name} must be made again, but a container uses it. Stop that one."
            )
        for name in own_layers(self.workarea.name):
            remove_volume(self._engine, name)
        self._layers = None

    def _note_use(self) -> None:
        for volume in self.all:
            self._owner.note_use(volume.name, self._id)
        if self._layers:
            self._owner.note_use(self._layers.lower)
            for name in own_layers(self.workarea.name):
                self._owner.note_use(name, self._id)

    def _volume(self, kind: str) -> Volume:
        return Volume(f"{self._name}-{kind}", self.labels(kind, owned=self._id.throwaway))

    def _resources(self, subpath: str) -> Volume:
        shipped = {name: RESOURCES / name for name in RESOURCE_FOLDERS if (RESOURCES / name).is_dir()}
        content = {".": RESOURCES / subpath} if subpath else shipped
        return Volume(self._owner.name(self._name, subpath), self._volume("resources").labels, content)
