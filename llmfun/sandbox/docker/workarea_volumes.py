"""The named volumes behind one workarea, whose names follow from its place and its image."""

from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES
from llmfun.environments.environment import Environment
from llmfun.sandbox.docker.engine import PROJECT_LABEL, Engine
from llmfun.sandbox.docker.volumes import Volume, remove_volume
from llmfun.sandbox.owner import Scope
from llmfun.sandbox.place import Place


class WorkareaVolumes:
    """A workarea's volume, its HOME, and its copies of shipped resources."""

    def __init__(self, scope: Scope, place: Place, environment: Environment) -> None:
        self._scope = scope
        self._place = place
        owner = scope.owner if place.throwaway else ""
        self._name = scope.name(
            place.project_key, place.name, place.in_place, owner, environment.workarea_key
        )
        self.workarea, self.home = self._volume("workarea"), self._volume("home")
        subpaths = {mount.subpath for mount in environment.mounts if mount.source == "resources"}
        self.resources = {subpath: self._resources(subpath) for subpath in subpaths}
        self.all = [self.home, *self.resources.values(), *([] if place.in_place else [self.workarea])]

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
