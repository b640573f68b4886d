"""What a skill did in one run: files changed, packages installed and hosts asked for. It is no verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Self

from packaging.utils import canonicalize_name

from llmfun.changes.snapshot import Snapshot, delta_between
from llmfun.egress.gateway import EgressGateway
from llmfun.errors import ToolError
from llmfun.project.paths import listed, shown
from llmfun.sandbox.base import Command
from llmfun.setup.plan import Installed
from llmfun.workarea.base import Workarea

CAVEAT = "This is what was seen. It does not show that a skill is safe."
_LISTED = 50
_INVENTORY_BYTES = 4 << 20
# Commands do not run as root, so these are the folders in which they can install a package.
_INVENTORY = (
    r'find "$HOME" "$PWD" /tmp -name .git -prune -o -name .cache -prune -o -name "*.dist-info" -prune -print'
    r' -o -path "*/node_modules/*" -name package.json -print 2>/dev/null'
)


@dataclass(frozen=True)
class Activity:
    files: Mapping[str, str] = field(default_factory=dict)  # To added, modified, deleted or left out.
    packages: tuple[str, ...] = ()
    hosts_allowed: tuple[str, ...] = ()  # Each is `host:port`.
    hosts_refused: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()  # A sentence for each thing that could not be watched.

    def lines(self) -> Iterator[str]:
        """Yields the report for a person. Pass it through `printable` before showing it."""
        yield f"Packages installed: {listed(self.packages, _LISTED) or 'none'}."
        hosts = [f"{host} (allowed)" for host in self.hosts_allowed]
        hosts += [f"{host} (refused)" for host in self.hosts_refused]
        yield f"Hosts asked for: {listed(hosts, _LISTED) or 'none'}."
        yield from self.unseen
        yield "Changed files:" if self.files else "No file changed."
        yield from (f"  {status:<8}  {shown(path)}" for path, status in self.files.items())

    def to_json(self) -> dict[str, object]:
        return {
            "files": dict(self.files),
            "packages": list(self.packages),
            "hostsAllowed": list(self.hosts_allowed),
            "hostsRefused": list(self.hosts_refused),
            "unseen": list(self.unseen),
        }

    @classmethod
    def of_all(cls, runs: Sequence["Activity"]) -> Self:
        """Returns everything that any of the runs did."""
        return cls(
            dict(sorted(item for run in runs for item in run.files.items())),
            tuple(sorted({name for run in runs for name in run.packages})),
            tuple(sorted({host for run in runs for host in run.hosts_allowed})),
            tuple(sorted({host for run in runs for host in run.hosts_refused})),
            tuple(sorted({text for run in runs for text in run.unseen})),
        )


@dataclass(frozen=True)
class Observer:
    """Compares a workarea with how it was before the skill's work. The gateway must serve only this run."""

    workarea: Workarea
    egress: EgressGateway
    head: Snapshot
    left_out: frozenset[str]
    inventory: frozenset[str] | None

    @classmethod
    async def start(cls, workarea: Workarea, egress: EgressGateway) -> Self:
        inventory = await _inventory(workarea)
        return cls(workarea, egress, *await _files(workarea), inventory)

    async def activity(self) -> Activity:
        head, left_out = await _files(self.workarea)
        files = dict.fromkeys(sorted(left_out - self.left_out), "left out")
        for path, entry in sorted(delta_between(self.head, head).items()):
            files[path] = "deleted" if not entry else "modified" if path in self.head else "added"
        packages, unseen = set(self.workarea.installed), []
        if (inventory := await _inventory(self.workarea)) is None or self.inventory is None:
            unseen.append("The installed packages could not be listed.")
        else:
            named = {(each.kind, canonicalize_name(each.name)) for each in packages}
            found = filter(None, map(_package, inventory - self.inventory))
            packages |= {each for each in found if (each.kind, canonicalize_name(each.name)) not in named}
        if self.workarea.current.has_own_network:
            unseen.append("The environment has a network of its own, whose connections llmfun does not see.")
        hosts = self.egress.contacted, self.egress.blocked
        return Activity(files, tuple(sorted(map(str, packages))), *hosts, tuple(unseen))


async def _files(workarea: Workarea) -> tuple[Snapshot, frozenset[str]]:
    await workarea.checkpoint("last")
    return await workarea.changes.look(lambda state: (dict(state.head), frozenset(state.left_out)))


async def _inventory(workarea: Workarea) -> frozenset[str] | None:
    """Returns the paths that mark Python's and Node's packages, or None if they cannot all be listed."""
    try:
        result = await (await workarea.sandbox()).run(Command(_INVENTORY, 60, _INVENTORY_BYTES))
    except ToolError:
        return None
    # find exits with 1 for a folder that it may not read.
    is_whole = result.ending == "exited" and result.exit_code <= 1 and len(result.stdout) < _INVENTORY_BYTES
    return frozenset(result.stdout.splitlines()) if is_whole else None


def _package(marker: str) -> Installed | None:
    path = PurePosixPath(marker)
    if path.suffix == ".dist-info":
        return Installed("python", *path.stem.rsplit("-", 1)) if path.parent.name != "_vendor" else None
    name = str(path.parent).rpartition("/node_modules/")[2]
    return Installed("node", name) if name.count("/") == name.startswith("@") else None
