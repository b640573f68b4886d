"""Watches the folders that a scan enters, so that a step's scan need look only where something happened."""

import errno
from collections.abc import Collection, Iterable, Set

from llmfun_worker.tree.inotify import Inotify, reports_all_changes, watch_limit

MIN_FILES = 300  # Fewer are scanned in a millisecond, which is not worth one of the user's few queues.
_SHARE = 8  # The limit on watches is for all of the host user's programs, so a worker takes only this part.
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP)


class Region:
    """The part of the workarea that a scan looks at: some paths, and all that lies below them."""

    def __init__(self, paths: Set[str], folders: Set[str]) -> None:
        """`paths` have no trailing slash. `folders` are those that scans have entered, and each has one."""
        trees = {f"{path}/" for path in paths} & folders
        self.paths = [path for path in paths if trees.isdisjoint(_folders_above(path))] if trees else [*paths]
        self.trees = tuple(f"{path}/" for path in self.paths if f"{path}/" in trees)

    def among(self, known: Collection[str]) -> set[str]:
        """Returns those of the `known` files and folders that are in the region."""
        found = {each for path in self.paths for each in (path, f"{path}/") if each in known}
        if trees := self.trees:
            found.update(path for path in known if path.startswith(trees))
        return found


class Watcher:
    """Watches folders by the paths that they had when a scan last entered them.

    A folder that is moved, replaced or removed is an event in its parent, so the next scan enters it anew.
    Its watch is set before it is listed, so whatever the listing misses is an event.
    """

    def __init__(self) -> None:
        self._inotify: Inotify | None = None
        self._folders: dict[int, str] = {}  # By watch.
        self._renewed: set[int] = set()  # The watches that the current scan has set.
        self._max_watches = 0
        self._steps = 0
        self._has_given_up = False

    @property
    def is_on(self) -> bool:
        return self._inotify is not None

    def begin_step(self, root: str, files: int, folders: int) -> set[str] | None:
        """Returns the paths at which something happened since the last call, or None if any may have."""
        self._renewed = set()
        self._steps += 1
        if not self._inotify:
            # A run of one step would pay for the watches and gain nothing.
            if self._steps > 1 and files >= MIN_FILES and not self._has_given_up:
                self._start(root, folders)
            return None
        if (events := self._inotify.read()) is None:
            return None
        paths = set()
        for watch, name in events:
            prefix = self._folders.get(watch)
            if prefix == "" and not name:
                return None
            if prefix is not None and name not in ("", ".git"):
                paths.add(prefix + name)
        return paths

    def enter(self, prefix: str) -> None:
        """Watches a folder. At a limit, it gives all its watches back for good."""
        if not self._inotify:
            return
        try:
            watch = self._inotify.add(prefix[:-1] or ".")
        except OSError as error:
            if error.errno not in _NOT_THERE:
                self._give_up()
            return
        self._folders[watch] = prefix
        self._renewed.add(watch)
        if len(self._folders) > self._max_watches:
            self._give_up()

    def end_step(self, region: Region | None) -> None:
        """Ends the watches on those of the region's folders that the scan did not come to."""
        if not self._inotify or (region and not region.trees):
            return
        for watch in self._folders.keys() - self._renewed:
            if not region or self._folders[watch].startswith(region.trees):
                self._inotify.remove(watch)
                del self._folders[watch]

    def _start(self, root: str, folders: int) -> None:
        try:
            self._max_watches = watch_limit() // _SHARE if reports_all_changes(root) else 0
            self._inotify = Inotify() if folders < self._max_watches else None
        except OSError:  # There is no inotify, or the user has no queue left.
            self._inotify = None
        self._has_given_up = not self._inotify

    def _give_up(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify, self._folders, self._has_given_up = None, {}, True


def _folders_above(path: str) -> Iterable[str]:
    end = len(path)
    while (end := path.rfind("/", 0, end)) >= 0:
        yield path[: end + 1]


WATCHER = Watcher()
