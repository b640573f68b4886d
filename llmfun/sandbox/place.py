"""The name of one agent's workarea, whatever holds it."""

import posixpath
from dataclasses import dataclass
from pathlib import Path

WORKAREA = "/workarea"
HOME = "/home/llmfun"


@dataclass(frozen=True)
class Place:
    project_key: str
    name: str
    project_root: Path
    in_place: bool = False  # The project itself is the workarea.
    throwaway: bool = False  # The workarea is removed when its sandbox closes, or its owner dies.


def in_workarea(path: str) -> str:
    """A path as a command would write it, counted from the workarea. One outside stays absolute."""
    return posixpath.normpath(path).removeprefix(f"{WORKAREA}/")
