"""Removes what one data folder's runs left behind: dead owners' containers, and workareas that expired.

No change is lost with a workarea: its files are rebuilt from the snapshots on the host.
"""

from collections.abc import Mapping

from llmfun.sandbox.docker.engine import KIND_LABEL, OWNER_LABEL, SCOPE_LABEL, Engine
from llmfun.sandbox.docker.toolbox import TOOLBOX_KIND
from llmfun.sandbox.docker.volumes import remove_container, remove_volume
from llmfun.sandbox.local import HostWorkarea
from llmfun.sandbox.owner import ResourceOwner

DAY = 86_400
TOOLBOX_EXPIRY = 30 * DAY  # Others may share a toolbox, so it never goes early.


def sweep_containers(engine: Engine, scope: ResourceOwner) -> int:
    """A running container ends by itself. One that never started does not, and blocks its volumes."""
    with engine.doing("list containers"):
        found = engine.client.api.containers(all=True, filters={"label": f"{SCOPE_LABEL}={scope.id}"})
    stranded = [c["Id"] for c in found if c["State"] != "running" and _is_orphan(scope, c["Labels"])]
    for container_id in stranded:
        remove_container(engine, container_id)
    return len(stranded)


def sweep_volumes(engine: Engine, scope: ResourceOwner, expiry_seconds: float) -> int:
    """The engine itself refuses to remove a volume that a container uses."""
    ours = _volumes(engine, f"{SCOPE_LABEL}={scope.id}")
    old = [name for name, labels in ours.items() if _is_expired(scope, name, labels, expiry_seconds)]
    toolboxes = _volumes(engine, f"{KIND_LABEL}={TOOLBOX_KIND}")
    old += [name for name in toolboxes if (scope.idle_seconds(name) or 0) > TOOLBOX_EXPIRY]
    removed = [name for name in old if remove_volume(engine, name)]
    for name in removed:
        scope.forget(name)
    return len(removed)


def sweep_host_workareas(scope: ResourceOwner, expiry_seconds: float) -> int:
    workareas = [HostWorkarea(scope, folder.name) for folder in scope.host_workareas.iterdir()]
    old = [w for w in workareas if w.is_throwaway or _is_expired(scope, w.name, {}, expiry_seconds)]
    return sum(workarea.remove() for workarea in old)


def _volumes(engine: Engine, label: str) -> dict[str, Mapping[str, str]]:
    with engine.doing("list volumes"):
        found = engine.client.api.volumes(filters={"label": label})["Volumes"] or ()
    return {volume["Name"]: volume["Labels"] for volume in found}


def _is_expired(scope: ResourceOwner, name: str, labels: Mapping[str, str], expiry_seconds: float) -> bool:
    if OWNER_LABEL in labels:
        return _is_orphan(scope, labels)
    idle = scope.idle_seconds(name)
    return idle is None or idle >= expiry_seconds


def _is_orphan(scope: ResourceOwner, labels: Mapping[str, str]) -> bool:
    return OWNER_LABEL in labels and not scope.is_alive(labels[OWNER_LABEL])
