"""What `--in-place` mounts, and as whom: the project itself, less the parts that can run code on the host."""

import os
import posixpath
from pathlib import Path
from typing import Any

from llmfun.environments.environment import WORKAREA, Mount
from llmfun.errors import UnsafeFile
from llmfun.safefs import read_regular
from llmfun.sandbox.docker.engine import EngineFacts

READ_ONLY_NAMES = (".git", ".llmfun.yaml")


def in_place_parameters(project: Path, facts: EngineFacts) -> dict[str, Any]:
    """Picks the container's user so that new files belong to the project's owner on the host."""
    owner = project.stat()
    user = f"{os.getuid()}:{os.getgid()}" if os.getuid() else f"{owner.st_uid}:{owner.st_gid}"
    if facts.rootless:
        return {"user": user, "userns_mode": "keep-id"} if facts.is_podman else {"user": "0:0"}
    return {"user": user}


def protective_mounts(project: Path, target: str) -> list[Mount]:
    """The engine follows a link on the host, so mounting one could show the container any file."""
    paths = [project / name for name in READ_ONLY_NAMES]
    return [
        Mount(str(path), f"{target}/{path.name}", read_only=True)
        for path in paths
        if path.exists() and not path.is_symlink()
    ]


def worktree_mounts(project: Path) -> list[Mount]:
    """A worktree's repository, read-only where its pointer leads, if that repository points back."""
    try:
        pointer = _first_line(project / ".git").removeprefix("gitdir: ")
        git_dir = (project / pointer).resolve()
        points_back = (git_dir / _first_line(git_dir / "gitdir")).resolve() == project.resolve() / ".git"
    except (OSError, ValueError, UnsafeFile):  # Anything but a worktree.
        return []
    if not points_back or git_dir.parent.name != "worktrees" or git_dir.is_relative_to(project.resolve()):
        return []
    target = posixpath.normpath(posixpath.join(WORKAREA, pointer, "..", ".."))
    return [Mount(str(git_dir.parent.parent), target, read_only=True)]


def hidden_data(project: Path, data_dir: Path) -> dict[str, str]:
    """An empty tmpfs over llmfun's data, if that lies inside the project."""
    project, data_dir = project.resolve(), data_dir.resolve()
    if data_dir == project or not data_dir.is_relative_to(project):
        return {}
    return {f"{WORKAREA}/{data_dir.relative_to(project)}": "ro,size=4k"}


def _first_line(path: Path) -> str:
    return os.fsdecode(read_regular(path, 4096)).partition("\n")[0].strip()
