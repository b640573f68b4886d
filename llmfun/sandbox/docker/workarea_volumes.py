"""Names, seeds and removes the volumes of one workarea."""

import asyncio
import io
import posixpath
import tarfile
import time
from collections.abc import Sequence

from docker.types import Mount

from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES
from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker.engine import PROJECT_LABEL, Engine, warning_instead
from llmfun.sandbox.docker.helper_containers import helper_container, remove_container
from llmfun.sandbox.docker.layers import LOWER_LABEL, MADE_LABEL, Layers, own_layers
from llmfun.sandbox.docker.volumes import Volume, create_volume, inspect_volume, remove_volume
from llmfun.sandbox.owner import ResourceOwner

_SEEDS = "llmfun-volumes"
PRISTINE_KIND = "pristine"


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
