"""Decides which paths and links are safe to put on the host, and shows any path safely to a person."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from llmfun.safefs import names_git

_MAX_PATH_BYTES = 1024  # The limit on macOS, the lower of the two hosts'.
_MAX_NAME_BYTES = 255


def flaw(path: str) -> str | None:
    """Returns why a path may not be written in the project, or None if it may."""
    encoded = os.fsencode(path)
    names = encoded.split(b"/")
    if b"\0" in encoded or b"" in names or b"." in names or b".." in names:
        return "it is not a plain path inside the project"
    if len(encoded) > _MAX_PATH_BYTES or max(map(len, names)) > _MAX_NAME_BYTES:
        return "its path is too long"
    return "its name is a spelling of .git" if names_git(path) else None


def link_escapes(path: str, target: str) -> bool:
    """Returns True if a link may lead out of the project. `name/..` counts, as the name may be a link."""
    names = [name for name in target.split("/") if name not in ("", ".")]
    ups = names.count("..")
    if not target or target.startswith("/") or "\0" in target or len(os.fsencode(target)) >= _MAX_PATH_BYTES:
        return True
    return ups > path.count("/") or ".." in names[ups:] or names_git(target)


def link_leads_out(root: Path, path: str, target: str) -> bool:
    """As `link_escapes`, and also returns True if the target passes through such a link on the disk."""
    if link_escapes(path, target):
        return True
    # The link's own folders will be real ones, whatever the disk has in their place now.
    named = os.path.normpath(os.path.join(os.path.dirname(path), target))
    return not Path(os.path.realpath(root / named)).is_relative_to(root)


def parents(path: str) -> Iterator[str]:
    """Yields the folders above a path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def prefix_of(folder: PurePath, top: PurePath) -> str:
    """Returns the path from `top` down to `folder`, with a trailing slash. It is empty if they are one."""
    return "".join(f"{name}/" for name in folder.relative_to(top).parts)


def folder_of(path: str) -> str:
    """Returns the folder that holds a file or a folder, with a trailing slash. It is empty at the top."""
    return path[: path.rfind("/", 0, -1) + 1]


def folders_of(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    while paths := {path.rpartition("/")[0] for path in paths} - found - {""}:
        found |= paths
    return found


def is_under(path: str, folder: str) -> bool:
    """Returns True if `path` is `folder` or lies in it. An empty `folder` stands for the project."""
    return not folder or path == folder or path.startswith(folder + "/")


def shown(path: str) -> str:
    """Escapes a path so that it fits one line, with no control or invisible characters."""
    if path.isprintable():
        return path
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in path)


def listed(paths: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(paths) - limit:,} more" if len(paths) > limit else ""
    return ", ".join(map(shown, paths[:limit])) + more


def capped(lines: Sequence[str], limit: int = 20) -> list[str]:
    """Returns the first lines of a long list, and a count of the rest."""
    return [*lines[:limit], *([f"and {len(lines) - limit:,} more"] if len(lines) > limit else [])]
