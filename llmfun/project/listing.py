"""Lists the files that may be copied: tracked ones, and others that are neither ignored nor secret."""

import os
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from llmfun.cancellation import stop_if_cancelled
from llmfun.config.schema import Config
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import UsageError
from llmfun.project.excludes import read_ignore_file
from llmfun.project.git.checkout import Checkout, checkout_at, enclosing_checkout
from llmfun.project.ignore import IGNORE_FILE, IgnoreRules, looks_secret
from llmfun.project.paths import flaw, folder_of, folders_of, shown
from llmfun.project.patterns import lower_ascii
from llmfun.safefs import names_git

SECRET = "it looks like a secret"
_VIRTUALENV_MARKERS = ("pyvenv.cfg", "conda-meta")


class FileStatus(NamedTuple):
    mode: int
    size: int
    modified_ns: int
    changed_ns: int
    inode: int


@dataclass
class Listing:
    """A project's regular files and links, by relative path. Links are never followed."""

    files: dict[str, FileStatus] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)  # With the reason. A folder ends in a slash.
    nested_checkouts: list[str] = field(default_factory=list)
    captured: dict[str, bytes] = field(default_factory=dict)  # Packed status and digest, set by `capture`.
    assumed: list[str] = field(default_factory=list)  # Present, but not looked at, and so not in `files`.
    hides_tracked: bool = False
    baseline_tag: str = ""  # For the one commit that stands in for the history.
    began_ns: int = field(default_factory=time.time_ns)
    private: frozenset[str] = frozenset()  # What `list_files` was told to leave out.

    def covers(self, known: Collection[str], private: Iterable[str]) -> bool:
        """Returns True if `list_files` with these arguments would have admitted the same files."""
        return self.private == frozenset(private) and all(path in self.files for path in known)


class _Inherited(NamedTuple):
    """What a folder passes on to the untracked paths below it."""

    ignored: bool = False
    secret: bool = False


def list_files(
    root: Path,
    config: Config,
    known: Collection[str] = (),
    private: Iterable[str] = (),
    assumed: Set[str] = frozenset(),
) -> Listing:
    """Lists a project, or raises if too large. Keeps `known` paths even if ignored, never `private` ones.

    For an `assumed` file, only the name is wanted, which spares a system call.
    """
    root, private = Path(os.path.realpath(root)), frozenset(private)
    listing = _Walk(root, config, known, [*private, *inside(root, [config.data_dir])], assumed).run()
    listing.private = private
    return listing


def inside(root: Path, paths: Iterable[Path]) -> list[str]:
    """Returns those of `paths` that lie in `root`, relative to it."""
    resolved = (Path(os.path.realpath(path)) for path in paths)
    return [str(path.relative_to(root)) for path in resolved if path.is_relative_to(root)]


class _Walk:
    def __init__(
        self, root: Path, config: Config, known: Collection[str], private: list[str], assumed: Set[str]
    ) -> None:
        if "." in private:
            raise UsageError(f"llmfun's data or output folder is the project {root} itself. Choose another.")
        self._root = root
        self._limits = config.workarea_config
        self._max_file_bytes = self._limits.max_file_mb * MEGABYTE
        self._rules = IgnoreRules(
            root, self._limits, lambda path: read_ignore_file(root / path), private, self._is_tracked
        )
        self._known, self._assumed = known, assumed
        self._known_folders = folders_of(known)
        self._tracked: set[str] = set()
        self._plainly_assumed: set[str] = set()
        self._inherited = {"": _Inherited()}  # By folder, for those that have been judged.
        self._listing = Listing()

    def run(self) -> Listing:
        if checkout := enclosing_checkout(self._root):
            self._track(checkout)
        # A known path has no flaw, so a tracked one can only be hidden.
        self._plainly_assumed = self._rules.not_hidden(self._tracked & self._assumed)
        pending = [""]
        while pending and len(self._listing.files) <= self._limits.max_files:
            stop_if_cancelled()
            pending.extend(self._visit(pending.pop()))
        self._tracked.clear()  # The rules refer back to this walk, so only a late collection would free it.
        self._check_size()
        return self._listing

    def _track(self, checkout: Checkout) -> None:
        outer, ours = os.path.join(checkout.root, ""), os.path.join(self._root, "")
        lead, prefix = ours[len(outer) :], outer[len(ours) :]
        paths = checkout.tracked()
        if lead or prefix:
            paths = [prefix + path[len(lead) :] for path in paths if path.startswith(lead)]
        paths = list(map(lower_ascii, paths)) if self._rules.ignore_case else paths
        self._tracked.update(paths, folders_of(paths))

    def _is_tracked(self, path: str) -> bool:
        return (lower_ascii(path) if self._rules.ignore_case else path) in self._tracked

    def _is_virtualenv(self, path: str) -> bool:
        """Tells a virtualenv from a source folder, since either may be named `venv` below the top level."""
        markers = (f"{self._root}/{path}/{name}" for name in _VIRTUALENV_MARKERS)
        return path.endswith("/venv") and not self._is_tracked(path) and any(map(os.path.lexists, markers))

    def _visit(self, prefix: str) -> Iterator[str]:
        """Adds a folder's files, and yields its subfolders."""
        entries = self._entries(prefix)
        has_rules = (not prefix or IGNORE_FILE in entries) and not self._assumed
        for name, entry in entries.items():
            if (path := prefix + name) in self._plainly_assumed and entry.is_file(follow_symlinks=False):
                self._listing.assumed.append(path)
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            if not self._admits(path, is_folder, prefix):
                continue
            if not is_folder:
                self._add(path, entry)
                continue
            if has_rules:  # An ignore file that is past its limits is refused now, and not in mid-turn.
                self._passed_on(f"{path}/")
            yield f"{path}/"

    def _entries(self, prefix: str) -> dict[str, os.DirEntry[str]]:
        try:
            with os.scandir(f"{self._root}/{prefix}") as found:
                entries = {entry.name: entry for entry in found}
        except OSError as error:
            if not prefix:
                raise UsageError(f"Cannot read the project {self._root}: {error.strerror}.") from error
            self._listing.withheld[prefix] = f"it cannot be read ({error.strerror})"
            return {}
        if entries.pop(".git", None) and prefix and (checkout := checkout_at(self._root / prefix)):
            self._track(checkout)
            self._listing.nested_checkouts.append(prefix[:-1])
        return entries

    def _admits(self, path: str, is_folder: bool, parent: str) -> bool:
        judged = path + "/" if is_folder else path
        tracked = self._is_tracked(path)
        if self._rules.hides(judged):
            self._listing.hides_tracked |= tracked
            return False
        if problem := (len(path) > 250 or names_git(path)) and flaw(path):
            self._listing.withheld[judged] = problem
            return False
        if tracked:
            return True
        if is_folder:
            ignored, secret = self._passed_on(judged)
            if path in self._known_folders or self._rules.includes(judged):
                return True
        elif self._rules.includes(path):
            return True
        else:
            above = self._passed_on(parent)
            ignored = path not in self._known and (above.ignored or self._rules.matches(path))
            secret = above.secret or looks_secret(path)
        if secret and not ignored:
            self._listing.withheld[judged] = SECRET
        return not (ignored or secret)

    def _passed_on(self, folder: str) -> _Inherited:
        """Judges a folder and those above it on first use. Most have nothing untracked, and need no rule."""
        unjudged = []
        while (state := self._inherited.get(folder)) is None:
            unjudged.append(folder)
            folder = folder_of(folder)
        for folder in reversed(unjudged):
            ignored = state.ignored or self._rules.matches(folder) or self._is_virtualenv(folder[:-1])
            state = self._inherited[folder] = _Inherited(ignored, state.secret or looks_secret(folder))
        return state

    def _add(self, path: str, entry: os.DirEntry[str]) -> None:
        if path in self._assumed and (entry.is_file(follow_symlinks=False) or entry.is_symlink()):
            self._listing.assumed.append(path)
            return
        try:
            status = entry.stat(follow_symlinks=False)
        except OSError as error:
            self._listing.withheld[path] = f"it cannot be read ({error.strerror})"
            return
        mode, size = status.st_mode, status.st_size
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            self._listing.withheld[path] = "it is a special file"
        elif size > self._max_file_bytes:
            self._listing.withheld[path] = f"it is over workareaConfig.maxFileMb ({self._limits.max_file_mb})"
        else:
            self._listing.files[path] = FileStatus(
                mode, size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
            )

    def _check_size(self) -> None:
        files, limits = self._listing.files, self._limits
        if len(files) > limits.max_files:
            largest = ", ".join(f"{name} ({n:,} files)" for name, n in _largest((path, 1) for path in files))
            raise self._too_large(f"{limits.max_files:,} files", largest, "maxFiles")
        if sum(status.size for status in files.values()) > limits.max_project_mb * MEGABYTE:
            sizes = _largest((path, status.size) for path, status in files.items())
            largest = ", ".join(f"{name} ({size / MEGABYTE:,.1f} MB)" for name, size in sizes)
            raise self._too_large(f"{limits.max_project_mb:,} MB", largest, "maxProjectMb")

    def _too_large(self, limit: str, largest: str, key: str) -> UsageError:
        return UsageError(
            f"{self._root} holds more than {limit}, so it was not copied. The largest folders: {largest}. "
            f"Name those that are not needed in workareaConfig.hide, or raise workareaConfig.{key}."
        )


def _largest(weights: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    totals: Counter[str] = Counter()
    for path, weight in weights:
        totals[path[: path.find("/") + 1] or "./"] += weight
    return [(shown(name), total) for name, total in totals.most_common(5)]
