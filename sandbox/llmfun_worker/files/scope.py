"""Decides which files a search covers: all that the diff does, and new ones that no rule ignores."""

import os
import stat
from collections.abc import Collection, Iterator, Set
from functools import partial
from typing import NamedTuple

from llmfun_worker.files.access import BULKY_FOLDERS, WorkareaPath
from llmfun_worker.files.globs import Globs, alternatives, is_glob
from llmfun_worker.files.walk_cache import WalkCache
from llmfun_worker.protocol import Refusal
from llmfun_worker.runtime.calls import Call
from llmfun_worker.tree.index import INDEX

_SPARE_FOLDERS = 1000  # A project has about one folder for each five files. This is room for ignored ones.
_WALKS = WalkCache()


class Scope(NamedTuple):
    """Paths are relative to the workarea. Ripgrep is faster on a folder than on a list of its files."""

    files: list[str]  # To be named one by one.
    folder: str = ""  # If any, ripgrep finds `in_folder` there by itself, given `walk_options`.
    in_folder: Collection[str] = ()


def indexed_paths() -> Collection[str] | None:
    """Returns the paths in the diff's scope, or None if the host has not told this worker of them."""
    with INDEX.lock:
        return list(INDEX.statuses) if INDEX.adopted else None


def walk_options(root: str) -> list[str]:
    """Returns the options with which ripgrep heeds git's ignore files, and no others."""
    options = ["--no-config", "--hidden", "--no-ignore-global", "--no-ignore-dot", "--no-ignore-messages"]
    if not os.path.exists(os.path.join(root, ".git")):
        options.append("--no-require-git")
    return options + [f"--glob=!{name}" for name in BULKY_FOLDERS]


def files_in(call: Call, given: str, glob: str | None, recursive: bool, tracked: Collection[str]) -> Scope:
    """Takes a path, a glob or a list of those. Raises `Refusal` if a glob leaves no file."""
    root = os.path.realpath(call.root)
    places = list(_places(call.root, given))
    wanted = Globs(alternatives(glob), root) if glob and glob.strip() not in ("", "*", "**/*") else None
    files: set[str] = set()
    for path, rest in places:
        if not os.path.isdir(path.real):
            with path.explained():
                path.open().close()
            files.add(path.relative)
            continue
        prefix = "" if path.relative == "." else f"{path.relative}/"
        walked = _walk(call, path, len(tracked))
        missed = [name for name in tracked if name not in walked and name.startswith(prefix)]
        missed = [name for name in missed if _is_regular(name)]
        if not walked and not missed and prefix:  # An ignored folder is searched if it is asked for.
            missed = list(_all_below(prefix, ()))
        if call.ripgrep and recursive and len(places) == 1 and not rest and not wanted:
            return Scope(missed, path.relative, walked)
        for name in (*walked, *missed):
            inside = name[len(prefix) :]
            fits = (recursive or "/" not in inside) and (not rest or rest.match(inside))
            if fits and (not wanted or wanted.match(name)):
                files.add(name)
    if not files and (wanted or any(rest for _, rest in places)):
        asked = f"path {given!a}" + (f" and glob {glob!a}" if wanted else "")
        raise Refusal(f"No file fits {asked}, apart from any ignored ones. Widen that, or name the folder.")
    return Scope(sorted(files))


def _places(root: str, given: str) -> Iterator[tuple[WorkareaPath, Globs | None]]:
    """Yields each file or folder that is named, with the glob that follows it in the path, if any."""
    for whole in (given, given.strip().strip("'\"`").replace("\\", "/")):
        if os.path.lexists((path := WorkareaPath(root, whole)).real):
            yield path, None
            return
    for word in alternatives(whole) or [whole]:
        parts, fixed = word.split("/"), word.count("/") + 1
        while is_glob(start := "/".join(parts[:fixed])) and not os.path.lexists(
            WorkareaPath(root, start).real
        ):
            fixed -= 1
        rest = "/".join(parts[fixed:])
        yield WorkareaPath(root, start), Globs([rest], root, anchored=True) if rest else None


def _walk(call: Call, path: WorkareaPath, tracked: int) -> Set[str]:
    if not call.ripgrep:
        prefix = "" if path.relative == "." else f"{path.relative}/"
        return set(_all_below(prefix, INDEX.skipped))
    walk = partial(_ripgrep_files, call, call.ripgrep, path)
    return _WALKS.files(path.real, walk, max_folders=_SPARE_FOLDERS + tracked // 3)


def _ripgrep_files(call: Call, ripgrep: str, path: WorkareaPath) -> set[str]:
    argv = [ripgrep, *walk_options(path.root), "--files", "--null", "--no-messages"]
    child = call.spawn([*argv, "--", os.path.join(".", path.relative)])
    with open(child.stdout, "rb", closefd=False) as output:
        names = os.fsdecode(output.read()).split("\0")[:-1]
    if (status := child.wait()) not in (0, 1, 2):  # A list that was cut short must not be cached.
        raise Refusal(f"The search was killed (status {status}). Search a smaller path.")
    return {name.removeprefix("./").removeprefix("./") for name in names}


def _all_below(top: str, ignored: Collection[str]) -> Iterator[str]:
    pending = [top]
    while pending:
        prefix = pending.pop()
        try:
            entries = list(os.scandir(prefix or "."))
        except OSError:  # It is unreadable, or just removed.
            continue
        for entry in entries:
            if entry.name in BULKY_FOLDERS:
                continue
            if entry.is_dir(follow_symlinks=False) and f"{prefix}{entry.name}/" not in ignored:
                pending.append(f"{prefix}{entry.name}/")
            elif entry.is_file(follow_symlinks=False) and prefix + entry.name not in ignored:
                yield prefix + entry.name


def _is_regular(path: str) -> bool:
    """A link could lead out of the workarea, and reading a pipe would never end."""
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return False
