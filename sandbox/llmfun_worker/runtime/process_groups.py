"""Finds and signals process groups."""

import os
from collections.abc import Iterator
from contextlib import suppress


def signal_group(group: int, number: int) -> bool:
    """Whether the group was there to be signalled."""
    if group <= 1:  # The kernel reads these as "our own group" and "every process".
        return False
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def groups_under(leader: int) -> set[int]:
    """The process groups of a session and its descendants: `timeout`, `setsid` and shells make their own."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid, parent, group, session in _process_table():
        children.setdefault(leader if session == leader else parent, []).append((pid, group))
    groups, parents = set(), [leader]
    while parents:
        for pid, group in children.pop(parents.pop(), ()):
            groups.add(group)
            parents.append(pid)
    return groups


def _process_table() -> Iterator[tuple[int, ...]]:
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:  # It may have just exited.
            if fields := file.read().rpartition(b")")[2].split()[1:4]:
                yield int(name), *map(int, fields)
