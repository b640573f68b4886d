"""Makes, seeds and removes named volumes, and removes the containers that hold them. All of it blocks."""

import io
import posixpath
import tarfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES
from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker.engine import CALL_SECONDS, PROJECT_LABEL, Engine
from llmfun.sandbox.docker.hardening import CONFINEMENT
from llmfun.sandbox.owner import ResourceOwner

if TYPE_CHECKING:
    from docker.types import Mount

_NOT_FOUND, _CONFLICT = 404, 409
_SEEDS = "llmfun-volumes"


@dataclass(frozen=True)
class Volume:
    name: str
    labels: Mapping[str, str]
    content: Mapping[str, Path] = field(default_factory=dict)  # Host folders to copy in, by their name there.

    def mount(self, target: str, *, read_only: bool = False) -> "Mount":
        """Without `no_copy`, an empty volume would take the files and the owner of the image's folder."""
        from docker.types import Mount

        return Mount(target, self.name, read_only=read_only, no_copy=True, labels=dict(self.labels))


def create_volume(engine: Engine, volume: Volume) -> bool:
    """Whether it is new."""
    from docker.errors import NotFound

    with engine.doing("create a volume"):
        try:
            engine.client.api.inspect_volume(volume.name)
        except NotFound:
            engine.client.api.create_volume(volume.name, labels=dict(volume.labels))
            return True
    return False


def seed_volumes(
    engine: Engine, image: str, volumes: Sequence[Volume], user: str, labels: Mapping[str, str]
) -> None:
    """Hands volumes, which start as root's, to `user`, through a container that is never started."""
    mounts = [volume.mount(f"/{_SEEDS}/{volume.name}") for volume in volumes]
    with engine.doing("prepare the workarea's volumes"):
        container = engine.client.containers.create(
            image, entrypoint=["true"], user="0:0", mounts=mounts, labels=dict(labels), **CONFINEMENT
        )
        try:
            container.put_archive("/", _archive(volumes, user))
        finally:
            remove_container(engine, str(container.id))


def remove_volume(engine: Engine, name: str) -> bool:
    """Whether it was removed. One that a container uses stays."""
    from docker.errors import APIError

    with engine.doing("remove a volume"):
        try:
            engine.client.api.remove_volume(name)
        except APIError as error:
            if error.status_code not in (_NOT_FOUND, _CONFLICT):
                raise
            return False
    return True


def remove_container(engine: Engine, container_id: str) -> None:
    """Returns once it is gone. The engine may be removing it already, and then refuses to do so twice."""
    from docker.errors import APIError, NotFound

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

    def __init__(self, scope: ResourceOwner, place: WorkareaId, environment: Environment) -> None:
        self._scope = scope
        self._place = place
        owner = scope.owner if place.throwaway else ""
        self._name = scope.name(
            place.project_key, place.name, bool(place.mounted), owner, environment.workarea_key
        )
        self.workarea, self.home = self._volume("workarea"), self._volume("home")
        subpaths = {mount.subpath for mount in environment.mounts if mount.source == "resources"}
        self.resources = {subpath: self._resources(subpath) for subpath in subpaths}
        self.all = [self.home, *self.resources.values(), *([] if place.mounted else [self.workarea])]

    def note_use(self) -> None:
        for volume in self.all:
            self._scope.note_use(volume.name)

    def remove(self, engine: Engine) -> None:
        for volume in self.all:
            if remove_volume(engine, volume.name):
                self._scope.forget(volume.name)

    def _volume(self, kind: str) -> Volume:
        labels = self._scope.labels(kind, owned=self._place.throwaway)
        return Volume(f"{self._name}-{kind}", {**labels, PROJECT_LABEL: self._place.project_key})

    def _resources(self, subpath: str) -> Volume:
        shipped = {name: RESOURCES / name for name in RESOURCE_FOLDERS if (RESOURCES / name).is_dir()}
        content = {".": RESOURCES / subpath} if subpath else shipped
        return Volume(self._scope.name(self._name, subpath), self._volume("resources").labels, content)
