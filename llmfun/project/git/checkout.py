"""Finds a checkout, and reads it as plain data. Running git there would run its configured commands."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from llmfun import logs
from llmfun.project.git.config import GitConfig, RepositoryPlace, parse_config, read_config
from llmfun.project.git.files import UnreadableGit, read_git_file, read_line, resolve
from llmfun.project.git.index import IndexEntry, read_index
from llmfun.project.git.refs import Refs

_BRANCHES = "refs/heads/"
_SECOND = 1_000_000_000


@dataclass(frozen=True)
class Checkout:
    root: Path
    git_dir: Path
    common_dir: Path  # Holds the objects and branches. It is not `git_dir` in a linked worktree.

    def config(self) -> GitConfig:
        """Reads the settings in force: the system's, the user's, the repository's and the worktree's."""
        return read_config(RepositoryPlace(self.root, self.git_dir, self.common_dir, self.branch()))

    def id_bytes(self) -> int:
        """Returns the length of an object's raw id, which depends on the repository's hash function."""
        return 32 if _own_settings(self.common_dir).get("extensions.objectformat") == "sha256" else 20

    def refs(self) -> Refs:
        return Refs(self.git_dir, self.common_dir)

    def branch(self) -> str | None:
        """Returns the branch that is checked out, or None if there is none or it cannot be read."""
        with suppress(UnreadableGit):
            if (target := self.refs().target("HEAD")) and target.startswith(_BRANCHES):
                return target.removeprefix(_BRANCHES)
        return None

    def head(self) -> str | None:
        """Returns the commit that is checked out, or None if there is none or it cannot be read."""
        with suppress(UnreadableGit):
            return self.refs().resolve("HEAD")
        return None

    def shallow(self) -> frozenset[str]:
        """Returns the commits whose parents were not fetched."""
        text = os.fsdecode(read_git_file(self.common_dir, "shallow"))
        return frozenset(re.findall("(?m)^(?:[0-9a-f]{40}|[0-9a-f]{64})$", text))

    def excludes(self) -> bytes:
        return read_git_file(self.common_dir, "info/exclude")

    def index(self) -> list[IndexEntry]:
        """Returns the index's entries. Raises `UnreadableGit` if it is damaged or too large."""
        return read_index(self.git_dir, self.id_bytes())

    def tracked(self) -> list[str]:
        """Returns every path in the index. A submodule is one path."""
        try:
            return [entry.path for entry in self.index()]
        except UnreadableGit as error:
            logs.warning_once(
                f"The files of the checkout {self.root} count as untracked, because {error.reason}."
            )
            return []


def enclosing_checkout(folder: Path) -> Checkout | None:
    return next(filter(None, map(checkout_at, (folder, *folder.parents))), None)


def checkout_at(root: Path) -> Checkout | None:
    """Returns the checkout whose root is `root`, or None.

    A `.git` pointer is followed only if its target belongs to `root`, so it cannot name another repository.
    """
    dot_git = root / ".git"
    if os.path.islink(dot_git):
        return None
    if os.path.isdir(dot_git):
        return Checkout(root, dot_git, dot_git) if read_line(dot_git, "HEAD") else None
    pointer = read_line(root, ".git")
    if not pointer.startswith("gitdir: "):
        return None
    git_dir = resolve(root, pointer.removeprefix("gitdir: "))
    if git_dir.parent.name == "worktrees":
        points_back = resolve(git_dir, read_line(git_dir, "gitdir")) == dot_git
        return Checkout(root, git_dir, git_dir.parent.parent) if points_back else None
    checkout = Checkout(root, git_dir, git_dir)
    if worktree := _own_settings(git_dir).get("core.worktree"):
        return checkout if resolve(git_dir, worktree) == root else None
    return checkout if read_line(git_dir, "HEAD") and _is_separate_git_dir(checkout) else None


def _is_separate_git_dir(checkout: Checkout) -> bool:
    """Recognises the work of `--separate-git-dir`, which leaves no pointer back.

    It goes by inodes and times of last status change, which no clone or archive can choose.
    """
    with suppress(OSError):
        # Git writes the pointer first, and then fills a new repository from its template.
        described = os.lstat(checkout.git_dir / "description").st_ctime_ns
        if 0 < described - os.lstat(checkout.root / ".git").st_ctime_ns < _SECOND:
            return True
    with suppress(UnreadableGit):
        return any(_is_indexed_file(checkout.root, entry) for entry in checkout.index()[:1000])
    return False


def _is_indexed_file(root: Path, entry: IndexEntry) -> bool:
    """Returns True if the entry was made from the very file that is at its path in `root`."""
    try:
        status = os.lstat(file := root / entry.path)
    except OSError:
        return False
    indexed = entry.stat
    same = (status.st_ino & 0xFFFFFFFF, status.st_ctime_ns) == (
        indexed.inode,
        indexed.changed_s * _SECOND + indexed.changed_ns,
    )
    return same and resolve(file.parent, ".").is_relative_to(root)


def _own_settings(git_dir: Path) -> dict[str, str]:
    """Returns the settings that say what kind of repository this is. Git takes none from an include."""
    with suppress(UnreadableGit):
        files = (read_git_file(git_dir, name) for name in ("config", "config.worktree"))
        return {key: value for data in files for key, value in parse_config(data)}
    return {}
