"""Reads the files of a git directory, which are as untrusted as the rest of the project."""

import os
from pathlib import Path

from llmfun.errors import LlmfunError, UnsafeFile
from llmfun.safefs import MAX_FILE_BYTES, read_regular


class UnreadableGit(LlmfunError):
    """Part of a repository is damaged, or over a limit. `reason` is a clause, to follow "because"."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The git repository cannot be read, because {reason}. Check it with `git fsck`.")
        self.reason = reason


def resolve(folder: Path, path: str) -> Path:
    return Path(os.path.realpath(folder / path))


def read_git_file(folder: Path, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
    """Reads one of git's optional files. Returns b"" if it is missing, special or outside `folder`.

    Raises `UnreadableGit` if it has more than `limit` bytes.
    """
    try:
        target = resolve(folder, name)
        if not target.is_relative_to(folder):
            return b""
        if target.stat().st_size > limit:
            raise UnreadableGit(f"its {name} is over the limit of {limit >> 20} MB")
        return read_regular(target, limit)
    except (OSError, ValueError, UnsafeFile):
        return b""


def read_line(folder: Path, name: str) -> str:
    """Reads a file that holds one ref or path. Returns "" if there is no such file, or it is too large."""
    try:
        return os.fsdecode(read_git_file(folder, name)).partition("\0")[0].strip()
    except UnreadableGit:
        return ""


def read_own(file: Path) -> bytes:
    """Reads an optional file that the user's own settings name. Unlike a project's, it may be a link."""
    target = Path(os.path.realpath(file))
    return read_git_file(target.parent, target.name)
