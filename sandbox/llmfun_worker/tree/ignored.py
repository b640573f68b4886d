"""Lists the ignored files in the workarea, so that the host can point out those that somebody will miss."""

import os
from collections import deque
from collections.abc import Collection, Iterable

from llmfun_worker.protocol import MAX_IGNORED_PATHS
from llmfun_worker.tree.index import INDEX, Status, listing, settled, status_of

VIRTUALENV_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})
_TOOL_MARKERS = VIRTUALENV_MARKERS | {"CACHEDIR.TAG", "CMakeCache.txt", "meson-private", "site-packages"}
_ENTRIES_PER_FOLDER = 2_000
_ENTRIES_IN_ALL = 20_000
_RECORD = ".llmfun/setup-outputs"  # In HOME.
_ABSENT = (0, 0, 0, 0)


def ignored_paths(ignored: Iterable[str], tool_folders: Collection[str]) -> list[str]:
    """Returns the files among and below the `ignored` paths.

    A folder that a tool made is given as `NAME/.`, and one that is too large to list as `NAME/`.
    """
    found, room, INDEX.ignored_from = [], _ENTRIES_IN_ALL, {}
    for path in sorted(ignored):
        if path.endswith("/"):
            paths, visited = _below(path, tool_folders, min(room, _ENTRIES_PER_FOLDER))
            found += paths
            room -= visited
        else:
            found.append(path)
    return found if len(found) <= MAX_IGNORED_PATHS else [*found[: MAX_IGNORED_PATHS - 1], "./"]


def may_have_changed() -> bool:
    """Returns False if the last list still holds. Ignored folders are not watched, so each is asked."""
    read = INDEX.ignored_from
    return read is None or any(_status(path) != status for path, status in read.items())


def note_setup_outputs(paths: Collection[str], home: str) -> None:
    """Records what setup commands made. The list is kept in HOME, since later runs skip the setup."""
    if not paths:
        return
    outputs, record = _setup_outputs(home), os.path.join(home, _RECORD)
    outputs.update({path: _stamp(path) for path in paths})
    os.makedirs(os.path.dirname(record), exist_ok=True)
    with open(record, "wb") as file:
        file.write(os.fsencode("\0".join(f"{stamp} {path}" for path, stamp in outputs.items())))


def without_setup_outputs(paths: list[str], home: str) -> list[str]:
    """Drops what setup commands made, unless it has been edited since."""
    outputs = _setup_outputs(home)
    return [path for path in paths if path not in outputs or outputs[path] != _stamp(path)]


def _below(top: str, tool_folders: Collection[str], room: int) -> tuple[list[str], int]:
    """Lists a folder's files, nearest first. Also returns how many entries it looked at."""
    found, visited, pending = [], 0, deque([top])
    while pending:
        prefix = pending.popleft()
        if os.path.basename(prefix[:-1]) in tool_folders:
            found.append(prefix + ".")
            continue
        if visited >= room:
            return [*found, top], visited
        entries = _entries(prefix)
        if any(name in _TOOL_MARKERS for name, _ in entries):
            found.append(prefix + ".")
            continue
        if len(entries) > room - visited:
            pending.append(prefix)  # It comes up again only to mark the list as cut short.
        for _, path in entries[: room - visited]:
            (pending if path.endswith("/") else found).append(path)
        visited = min(room, visited + len(entries))
    return found, visited


def _entries(prefix: str) -> list[tuple[str, str]]:
    _note_read(prefix[:-1])
    try:
        folder = os.open(prefix[:-1], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return []
    try:
        return listing(prefix, folder)
    finally:
        os.close(folder)


def _stamp(path: str) -> str:
    """Returns text that changes when the file is written. A folder has none."""
    if path.endswith(("/", "/.")):
        return ""
    status = _note_read(path)
    return "" if status == _ABSENT else f"{status[1]}:{status[2]}"


def _note_read(path: str) -> Status:
    status = _status(path)
    if INDEX.ignored_from is not None:
        INDEX.ignored_from[path] = settled(status)
    return status


def _status(path: str) -> Status:
    try:
        return status_of(os.lstat(path))
    except OSError:
        return _ABSENT


def _setup_outputs(home: str) -> dict[str, str]:
    if INDEX.setup_outputs is None:
        INDEX.setup_outputs = {}
        if os.path.isfile(record := os.path.join(home, _RECORD)):
            with open(record, "rb") as file:
                entries = (entry.partition(" ") for entry in os.fsdecode(file.read(32 << 20)).split("\0"))
            INDEX.setup_outputs = {path: stamp for stamp, _, path in entries}
    return INDEX.setup_outputs
