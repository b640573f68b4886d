"""The engine's store of toolchains: read-only volumes that all projects share, and only llmfun fills.

A set is copied into a volume of a new name. An empty second volume, named for the request, then points to
it by a label. The engine lets only one run create that pointer, and it never points to unfinished work.
"""

import hashlib
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from docker.errors import APIError
from docker.types import Mount

from llmfun.config.schema import Config
from llmfun.environments.conda import PackageSet
from llmfun.errors import SandboxError
from llmfun.events import Emit, Notice, Progress, progress
from llmfun.sandbox.conda.download import Machine, downloaded, remove_leftovers
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.helper_containers import helper_container
from llmfun.sandbox.docker.image_store import one_at_a_time
from llmfun.sandbox.docker.volumes import Volume, create_volume, inspect_volume, list_volumes, remove_volume
from llmfun.sandbox.owner import DAY, KIND_LABEL, ResourceOwner

TOOLCHAIN_KIND = "toolchain"
EXPIRY_DAYS = 30  # At least this long, whatever the setting, as other users of the engine may share one.
_LAYOUT = 1  # Part of each name. Raise it when a volume's contents change.
_CONTENTS, _VERSION, _PATTERN = "llmfun.contents", "llmfun.version", "llmfun.pattern"  # On a pointer.
_POINTER, _FILLER = "llmfun.pointer", "llmfun.filler"  # On the contents.
# Python cannot cache bytecode in a read-only folder, and would compile its library at every start.
_COMPILE = 'exec "$1/bin/python" -I -m compileall -qq -j 4 -x "/(tests?|idlelib)/" "$1"/lib/python3.*'
_COMPILE_SECONDS = 900


class ToolchainStore:
    """Installs, finds and removes package sets. Every call blocks."""

    def __init__(
        self, engine: Engine, owner: ResourceOwner, config: Config, emit: Emit, told: set[str]
    ) -> None:
        self._engine = engine
        self._owner = owner
        self._ca_bundle = config.sandbox_config.ca_bundle
        self._emit = emit
        self._told = told  # The stand-ins that this run has warned of.

    def mount(self, packages: PackageSet, machine: Machine, image: str) -> Mount:
        """Returns a read-only mount of a set, which is installed if need be, in a container of `image`."""
        key = hashlib.sha256(ascii((_LAYOUT, packages, machine)).encode()).hexdigest()
        pointer = f"llmfun-{TOOLCHAIN_KIND}-{packages.name}-{key[:16]}"
        try:
            self._owner.note_use(pointer)
            labels = self._find(pointer) or self._install_once(pointer, packages, machine, image)
        except OSError as error:
            raise SandboxError(
                f"{packages.name} could not be installed: {error}. Check that folder and the disk space."
            ) from error
        wanted = packages.versions[0]
        if labels[_PATTERN] != wanted and "," not in wanted and pointer not in self._told:
            self._told.add(pointer)
            missing = f"{packages.name} {wanted.removesuffix('.*')}"
            self._emit(Notice(f"conda-forge has no {missing}, so {labels[_VERSION]} is used.", "warning"))
        return Volume(labels[_CONTENTS], {KIND_LABEL: TOOLCHAIN_KIND}).mount(packages.prefix, read_only=True)

    def are_intact(self, mounts: Sequence[Mount]) -> bool:
        """Returns False if one was pruned. The engine puts an empty volume in the place of a missing one."""
        return all(_POINTER in self._labels(mount["Source"]) for mount in mounts)

    def sweep(self, expiry_days: float) -> int:
        """Removes unfinished sets, and those that this data folder has stopped using. Returns the count."""
        remove_leftovers(index_too=not expiry_days)
        days = max(expiry_days, EXPIRY_DAYS) if expiry_days else 0
        removed = 0
        for name, labels in list_volumes(self._engine, f"{KIND_LABEL}={TOOLCHAIN_KIND}").items():
            if _CONTENTS not in labels:
                removed += self._is_abandoned(name, labels) and remove_volume(self._engine, name)
            elif (idle := self._owner.idle_days(name)) is not None and idle >= days:
                remove_volume(self._engine, labels[_CONTENTS])
                if not self._labels(labels[_CONTENTS]):  # Else a container is using it.
                    removed += remove_volume(self._engine, name)
                    self._owner.forget(name)
        return removed

    def _is_abandoned(self, name: str, labels: Mapping[str, str]) -> bool:
        if _POINTER not in labels:
            return True
        folder_id, run_id, started = labels[_FILLER].split()
        is_ours = folder_id == self._owner.folder_id
        has_ended = not self._owner.is_alive(run_id) if is_ours else time.time() - int(started) > DAY
        return has_ended and self._labels(labels[_POINTER]).get(_CONTENTS) != name

    def _find(self, pointer: str) -> Mapping[str, str]:
        """Returns the pointer's labels, which are empty unless the set is installed."""
        labels = self._labels(pointer)
        if labels and _POINTER not in self._labels(labels[_CONTENTS]):
            remove_volume(self._engine, pointer)
            return {}
        return labels

    def _install_once(
        self, pointer: str, packages: PackageSet, machine: Machine, image: str
    ) -> Mapping[str, str]:
        with one_at_a_time(pointer, self._emit, f"install {packages.name}"):  # It only spares a download.
            return self._find(pointer) or self._install(pointer, packages, machine, image)

    def _install(self, pointer: str, packages: PackageSet, machine: Machine, image: str) -> Mapping[str, str]:
        filler = f"{self._owner.folder_id} {self._owner.run_id} {int(time.time())}"
        kind = {KIND_LABEL: TOOLCHAIN_KIND}
        contents = Volume(f"{pointer}-{secrets.token_hex(4)}", {**kind, _POINTER: pointer, _FILLER: filler})
        task = f"Installing {packages.name}"

        def report(detail: str, done: int | None = None, total: int | None = None) -> None:
            self._emit(Progress(task, detail, done, total))

        with progress(self._emit, task), downloaded(packages, machine, self._ca_bundle, report) as download:
            report(f"copying {download.version} to the engine")
            create_volume(self._engine, contents)
            mounts = [contents.mount(packages.prefix)]
            command = ["sh", "-c", _COMPILE, "sh", packages.prefix]
            with (
                self._engine.doing(f"store {packages.name}"),
                helper_container(self._engine, self._owner, image, command, mounts) as container,
            ):
                container.put_archive(packages.prefix, download.archive)
                container.start()
                container.wait(timeout=_COMPILE_SECONDS)  # A failure costs only speed.
                labels = {_CONTENTS: contents.name, _VERSION: download.version, _PATTERN: download.pattern}
                with suppress(APIError):  # Podman refuses a name that another run has just taken.
                    self._engine.client.api.create_volume(pointer, labels={**kind, **labels})
        found = self._find(pointer)
        if found.get(_CONTENTS) != contents.name:
            remove_volume(self._engine, contents.name)
        if not found:
            raise SandboxError(f"Docker did not keep the volume for {packages.name}. Run `llmfun doctor`.")
        return found

    def _labels(self, volume: str) -> Mapping[str, str]:
        labels: Mapping[str, str] = inspect_volume(self._engine, volume).get("Labels", {})
        return labels


class ToolchainMounts:
    """One sandbox's mounts. Creating it blocks, as it installs what is missing."""

    def __init__(self, store: ToolchainStore, install: Callable[[], list[Mount]]) -> None:
        self._store = store
        self._install = install
        self.mounts = install()

    def are_intact(self) -> bool:
        return self._store.are_intact(self.mounts)

    def renew(self) -> None:
        """Installs again what was pruned while no container held it."""
        if not self.are_intact():
            self.mounts = self._install()
