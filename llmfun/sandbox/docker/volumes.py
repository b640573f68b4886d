"""Makes, finds and removes named volumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound
from docker.types import Mount

from llmfun.sandbox.docker.engine import Engine

_NOT_FOUND, _CONFLICT = 404, 409


@dataclass(frozen=True)
class Volume:
    name: str
    labels: Mapping[str, str]
    content: Mapping[str, Path] = field(default_factory=dict)  # Host folders to copy in, by their name there.

    def mount(self, target: str, *, read_only: bool = False) -> Mount:
        # Without `no_copy`, an empty volume would take the files and the owner of the image's folder.
        return Mount(target, self.name, read_only=read_only, no_copy=True, labels=dict(self.labels))


def inspect_volume(engine: Engine, name: str) -> Mapping[str, Any]:
    """Returns the engine's description of a volume, which is empty if there is none."""
    with engine.doing("look up a volume"):
        try:
            found = engine.client.api.inspect_volume(name)
        except NotFound:
            return {}
    return {**found, "Labels": found.get("Labels") or {}}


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
