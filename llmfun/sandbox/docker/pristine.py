"""The engine's pristine copies: which is current for a project, how much room they take, and when they go."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace

from llmfun.config.sections.sandbox import ContainerLimits
from llmfun.environments.environment import BASE_IMAGE, WORKAREA, ContainerOptions, Environment, Mount
from llmfun.safefs import locked, write_atomically
from llmfun.sandbox.backend import PristineStore
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.layers import LOWER_LABEL
from llmfun.sandbox.docker.volumes import list_volumes, remove_volume
from llmfun.sandbox.docker.workarea_volumes import PRISTINE_KIND, WorkareaVolumes
from llmfun.sandbox.owner import DATA_FOLDER_LABEL, KIND_LABEL, ResourceOwner

_PAUSE_DAYS = 0.25
_LASTING_DAYS = 1  # A younger data folder may be a CI job's or a temporary one, which nothing sweeps again.


@dataclass(frozen=True)
class _Record:
    slot: str = ""  # The project, user and runtime that it serves. Empty once it is retired.
    size: int = 0
    filler: str = ""  # The run that is filling it. Empty once it is finished.


class PristineVolumes:
    """All pristine copies of one data folder. One with no record is retired. Every call blocks."""

    def __init__(self, engine: Engine, owner: ResourceOwner) -> None:
        self._engine, self._owner = engine, owner
        self._folder = owner.folder / PRISTINE_KIND

    def records(self) -> dict[str, _Record]:
        records = {}
        for path in self._folder.glob("llmfun-*"):
            with suppress(FileNotFoundError, ValueError, TypeError):
                records[path.name] = _Record(**json.loads(path.read_bytes()))
        return records

    @contextmanager
    def editing(self) -> Iterator[dict[str, _Record]]:
        with locked(self._folder / "lock"):
            records = dict(before := self.records())
            yield records
            for name in before.keys() - records.keys():
                (self._folder / name).unlink(missing_ok=True)
                self._owner.forget(name)
            for name, record in records.items() - before.items():
                write_atomically(self._folder / name, json.dumps(asdict(record)).encode(), durable=False)

    def sweep(self, expiry_days: float, limit: int) -> int:
        """Removes those that are retired, abandoned, expired or past the limit. Returns the count."""
        with self.editing() as records:
            return self.remove_unwanted(records, expiry_days, limit)

    def remove_unwanted(self, records: dict[str, _Record], expiry_days: float, room: int = -1) -> int:
        """Spares those that a workarea lies over. With `room`, the least used go until the rest fit in it."""
        volumes = list_volumes(self._engine, f"{DATA_FOLDER_LABEL}={self._owner.folder_id}")
        spared = {labels.get(LOWER_LABEL) for labels in volumes.values()}
        spared |= {name for name, record in records.items() if self.is_being_filled(record)}
        names = {name for name, labels in volumes.items() if labels.get(KIND_LABEL) == PRISTINE_KIND}
        idle = {name: self._owner.idle_days(name) or 0 for name in (names | records.keys()) - spared}
        removed = 0
        for name in sorted(idle, key=lambda name: (_is_current(records.get(name)), -idle[name])):
            is_wanted = name in names and _is_current(records.get(name)) and idle[name] < expiry_days
            if is_wanted and not 0 <= room < _size(records):
                continue
            if name not in volumes or remove_volume(self._engine, name):
                removed += name in volumes
                records.pop(name, None)
        return removed

    def is_being_filled(self, record: _Record) -> bool:
        return bool(record.filler) and self._owner.is_alive(record.filler)


def _is_current(record: _Record | None) -> bool:
    return bool(record and record.slot and not record.filler)


def _size(records: Mapping[str, _Record]) -> int:
    return sum(record.size for record in records.values())


def allows_layers(options: ContainerOptions) -> bool:
    """Returns False if a container could reach below its workarea, or has other mounts inside it."""
    inner = any(path.startswith(f"{WORKAREA}/") for path in (*options.mounts, *options.tmpfs))
    is_plain = options.mounts.get(WORKAREA) == Mount("workarea", WORKAREA)
    has_powers = (
        options.privileged or options.added_capabilities or options.user_namespace or options.security
    )
    return is_plain and not inner and not has_powers


class DockerPristineStore(PristineStore):
    def __init__(
        self,
        engine: Engine,
        owner: ResourceOwner,
        limits: ContainerLimits,
        environment: Environment,
        workarea: WorkareaId,
    ) -> None:
        self._engine, self._owner, self._limits, self._workarea = engine, owner, limits, workarea
        self._all = PristineVolumes(engine, owner)
        self._volumes = WorkareaVolumes(engine, owner, workarea, environment)
        self._unchecked = f"{self._volumes.workarea.name}-unchecked"
        user, runtime = environment.options.user, environment.options.runtime
        self.slot = owner.name(workarea.project_key, user, runtime, engine.endpoint)
        # Only the base image may write to a copy. The runtime is kept, as git reads the project's objects.
        self.filler = Environment("pristine", BASE_IMAGE, options=ContainerOptions(user, runtime=runtime))

    def is_new(self) -> bool:
        if self._owner.idle_days(self._unchecked) is not None:  # A run was killed before it could `keep`.
            self.discard()
        return self._owner.idle_days(self._volumes.home.name) is None

    def may_make(self) -> bool:
        if self._workarea.throwaway and self._owner.age_days() < _LASTING_DAYS:
            return False
        idle = self._owner.idle_days(f"{self.slot}-paused")
        facts = self._engine.facts  # Without root, an overlay cannot rename the folders below it.
        return (idle is None or idle >= _PAUSE_DAYS) and not facts.rootless and not facts.is_podman

    def pause(self) -> None:
        self._owner.note_use(f"{self.slot}-paused")

    def current(self) -> str | None:
        found = (name for name, record in self._all.records().items() if record == self._finished(record))
        return next(found, None)

    def lay_over(self, name: str) -> bool:
        self._owner.note_use(self._unchecked, self._workarea)
        return self._volumes.lay_over(name)

    def keep(self) -> None:
        self._owner.forget(self._unchecked)

    def discard(self) -> None:
        self._volumes.remove_files()
        self._volumes.remove()
        self.keep()

    def begin(self) -> WorkareaId | None:
        name = self._owner.name(secrets.token_hex(8)) + f"-{PRISTINE_KIND}"
        with self._all.editing() as records:
            if any(each.slot == self.slot and self._all.is_being_filled(each) for each in records.values()):
                return None
            records[name] = _Record(self.slot, filler=self._owner.run_id)
        return WorkareaId(self._workarea.project_key, name, throwaway=True, is_pristine=True)

    def reserve(self, name: str, size: int) -> bool:
        if (room := (self._limits.pristine_limit_mb << 20) - size) < 0:
            return False
        with self._all.editing() as records:
            self._retire_others(records, name)
            if _size(records) > room:
                self._all.remove_unwanted(records, self._limits.volume_expiry_days, room)
            if has_room := _size(records) <= room:
                records[name] = _Record(self.slot, size, self._owner.run_id)
        return has_room

    def publish(self, name: str) -> None:
        with self._all.editing() as records:
            records[name] = self._finished(records.get(name, _Record()))

    def retire(self, name: str) -> None:
        with self._all.editing() as records:
            records[name] = _Record(size=records.get(name, _Record()).size)
            self._all.remove_unwanted(records, self._limits.volume_expiry_days)

    def _finished(self, record: _Record) -> _Record:
        return _Record(self.slot, record.size)

    def _retire_others(self, records: dict[str, _Record], name: str) -> None:
        for other, record in records.items():
            if record.slot == self.slot and other != name:
                records[other] = replace(record, slot="")
