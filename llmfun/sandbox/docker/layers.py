"""Lays a workarea over a pristine copy: the engine mounts an overlay, which never writes to the copy.

The workarea's volume has no files of its own. Two more volumes take its writes, and a label names the copy.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from docker.types import Mount

from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.volumes import inspect_volume
from llmfun.sandbox.owner import DATA_FOLDER_LABEL, KIND_LABEL

LOWER_LABEL = "llmfun.lower"  # On a workarea's volume: the pristine copy that it lies over.
MADE_LABEL = "llmfun.made"  # The engine puts an empty volume in the place of a missing one, without this.
# Without `redirect_dir`, the copy's folders cannot be renamed. The kernel's defaults for the others vary.
_FLAGS = "redirect_dir=on,index=off,metacopy=off"


def own_layers(workarea: str) -> tuple[str, str]:
    """Returns the names of the volumes that take a workarea's writes."""
    return f"{workarea}-upper", f"{workarea}-work"


@dataclass(frozen=True)
class Layers:
    engine: Engine
    workarea: str  # The name of its volume.
    lower: str

    @property
    def names(self) -> tuple[str, ...]:
        return self.lower, *own_layers(self.workarea)

    def create(self, labels: Mapping[str, str]) -> bool:
        """Creates the workarea's volume. Returns False if the pristine copy is gone."""
        api = self.engine.client.api
        with self.engine.doing("create a volume"):
            for name in own_layers(self.workarea):
                api.create_volume(name, labels={**labels, KIND_LABEL: "layer", MADE_LABEL: ""})
            if options := self._options():
                api.create_volume(
                    self.workarea, driver_opts=options, labels={**labels, LOWER_LABEL: self.lower}
                )
        return bool(options)

    def are_intact(self) -> bool:
        """Returns False if a layer was removed, or the engine keeps its volumes elsewhere now."""
        options = self._options()
        return bool(options) and options == inspect_volume(self.engine, self.workarea).get("Options")

    def holders(self, folder_id: str) -> tuple[dict[str, str], list[Mount]]:
        """Returns a tmpfs, and mounts under it, by which a container keeps the layers from being pruned.

        Nothing in the container can enter the tmpfs or change its mode. Its name is random, since it would
        take the mode of an image's folder.
        """
        folder, labels = (
            f"/.llmfun-{secrets.token_hex(8)}",
            {KIND_LABEL: "layer", DATA_FOLDER_LABEL: folder_id},
        )
        mounts = [
            Mount(f"{folder}/{number}", name, read_only=True, no_copy=True, labels=labels)
            for number, name in enumerate(self.names)
        ]
        return {folder: "ro,mode=000"}, mounts

    def _options(self) -> dict[str, str]:
        found = [inspect_volume(self.engine, name) for name in self.names]
        if not all(each and MADE_LABEL in each["Labels"] for each in found):
            return {}
        lower, upper, work = (each["Mountpoint"] for each in found)
        flags = f"lowerdir={lower},upperdir={upper},workdir={work},{_FLAGS}"
        return {"type": "overlay", "device": "overlay", "o": flags}
