"""Recognises work that the user has brought into the project without `apply`, as by a patch or a merge.

Their later edits to those lines build on the work, and so must not conflict with it.
"""

import re
import stat
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from llmfun.changes.snapshot import EXECUTABLE, FILE, LINK, Edit, TreeEntry
from llmfun.changes.work import FileVersion, GitPosition, Layer
from llmfun.project.git.checkout import Checkout, enclosing_checkout
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.store import BLOB, Deadline, ObjectReader
from llmfun.project.git.trees import GitEntry, ObjectBuilder, object_id
from llmfun.project.paths import prefix_of

Work = Mapping[str, tuple[Layer, ...]]

_MAX_COMMITS = 200
_SECONDS = 10
_FIRST_PARENT = re.compile(rb"tree [0-9a-f]{40}\nparent ([0-9a-f]{40})\n")
_MODES = {FILE: stat.S_IFREG | 0o644, EXECUTABLE: stat.S_IFREG | 0o755, LINK: stat.S_IFLNK}
_SECOND = 1_000_000_000


class TakenWork:
    """Asks the project's checkout what became of the work. If git's files cannot be read, nothing did."""

    def __init__(self, root: Path, read: Callable[[bytes], bytes]) -> None:
        self._root, self._read = root, read

    def uncommitted(self, work: Work, position: GitPosition) -> Work:
        """Returns the work without the layers whose result is in a commit that has been made since.

        Nothing is recorded, so those layers count again if the commit is taken back.
        """
        origins = {layer.position.commit for layers in work.values() for layer in layers}
        if not (position.commit and (origins := origins - {"", position.commit}) and self._checkout):
            return work
        deadline = Deadline(_SECONDS)
        with suppress(UnreadableGit), ObjectReader(self._checkout.common_dir, deadline=deadline) as objects:
            commits, trees = _first_parents(objects, position.commit, origins), ObjectBuilder(objects, 0)
            tree_of = cache(trees.tree_of)

            def is_committed(path: str, layer: Layer) -> bool:
                if layer.position.commit not in commits[1:] or layer.result.conflict:
                    return False
                deadline.check()
                since = commits[: commits.index(layer.position.commit) + 1]
                *later, first = (trees.find(tree_of(commit), self._prefix + path) for commit in since)
                return bool(new := set(later) - {first}) and self._in_git(layer.result.entry) in new

            def rest(path: str, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
                for number in reversed(range(len(layers))):
                    if is_committed(path, layer := layers[number]):
                        entry = layer.result.entry
                        start = Layer(entry, Edit(entry, entry), FileVersion(entry), position, layer.since)
                        return (start, *layers[number + 1 :])
                return layers

            return {path: rest(path, layers) for path, layers in work.items()}
        return work

    def not_from_a_stash(self, paths: Collection[str]) -> Collection[str]:
        """Returns the paths, but for those that git itself wrote while there is a stash."""
        if not (paths and self._checkout):
            return paths
        with suppress(UnreadableGit):
            if not self._checkout.refs().resolve("refs/stash"):
                return paths
            wanted = {self._prefix + path for path in paths}
            entries = {entry.path: entry.stat for entry in self._checkout.index() if entry.path in wanted}
            indexed = {path: each.changed_s * _SECOND + each.changed_ns for path, each in entries.items()}
            return [path for path in paths if self._changed_ns(path) != indexed.get(self._prefix + path)]
        return ()

    @cached_property
    def _checkout(self) -> Checkout | None:
        return enclosing_checkout(self._root)

    @cached_property
    def _prefix(self) -> str:
        return prefix_of(self._root, self._checkout.root) if self._checkout else ""

    def _changed_ns(self, path: str) -> int | None:
        with suppress(OSError):
            return (self._root / path).lstat().st_ctime_ns
        return None

    def _in_git(self, entry: TreeEntry | None) -> GitEntry | None:
        return entry and GitEntry(_MODES[entry.kind], object_id(BLOB, self._read(entry.digest)))


def _first_parents(objects: ObjectReader, tip: str, wanted: set[str]) -> list[str]:
    """Returns `tip` and its first parents, until all `wanted` commits are among them or the history ends."""
    commits = [tip]
    with suppress(UnreadableGit):  # A shallow clone lacks the older ones.
        while len(commits) <= _MAX_COMMITS and not wanted.issubset(commits):
            if not (found := _FIRST_PARENT.match(objects.read(bytes.fromhex(commits[-1])).data)):
                break
            commits.append(found[1].decode())
    return commits
