"""Finds where two lines of history parted, and knows when a shallow clone cannot tell."""

import heapq
from collections.abc import Collection

from llmfun.project.git.commits import GitCommit, read_commit
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.store import ObjectReader

MAX_LINKS = 500_000  # Commits and their parents, together.
_SETTLING_STEPS = 50_000
_LEFT, _RIGHT, _BOTH = 1, 2, 3
_BEHIND = 4  # An ancestor of a common commit, and so not the best one.


class HistoryCutOff(Exception):
    """The answer may lie in the commits that a shallow clone lacks."""


def best_common_commit(
    reader: ObjectReader, shallow: Collection[bytes], left: bytes, right: bytes
) -> bytes | None:
    """Returns the merge base, the newest if there are several, or None for unrelated histories."""
    return _Walk(reader, shallow).run(left, right)


class _Walk:
    """Marks each commit with the tips that reach it, newest first. Times only order the work."""

    def __init__(self, reader: ObjectReader, shallow: Collection[bytes]) -> None:
        self._reader, self._shallow = reader, shallow
        self._commits: dict[bytes, GitCommit] = {}
        self._marks: dict[bytes, int] = {}
        self._queue: list[tuple[int, bytes]] = []
        self._open: set[bytes] = set()  # Queued, and not behind a common commit.
        self._best: set[bytes] = set()
        self._cut: set[bytes] = set()  # At the clone's edge, and reached from one tip only.
        self._met_edge = False
        self._links = 0

    def run(self, left: bytes, right: bytes) -> bytes | None:
        self._mark(left, _LEFT)
        self._mark(right, _RIGHT)
        spare = _SETTLING_STEPS
        # With wrong clocks, a commit may turn out to be behind another only further down.
        while self._open or (self._queue and spare and (self._cut or len(self._best) > 1)):
            if tip := self._best & {left, right}:
                return tip.pop()
            spare -= not self._open
            self._visit(heapq.heappop(self._queue)[1])
        if tip := self._best & {left, right}:
            return tip.pop()
        if self._cut or (len(self._best) > 1 and self._met_edge):
            raise HistoryCutOff
        return max(self._best, key=lambda name: (self._commits[name].time, name), default=None)

    def _visit(self, name: bytes) -> None:
        self._open.discard(name)
        marks, parents = self._marks[name], self._commits[name].parents
        if parents and name in self._shallow:
            self._met_edge = True
            if marks < _BOTH:
                self._cut.add(name)
            return
        for parent in parents:
            self._mark(parent, marks | _BEHIND if marks == _BOTH else marks)

    def _mark(self, name: bytes, added: int) -> None:
        before = self._marks.get(name, 0)
        if (marks := before | added) == before:
            return
        if not before:
            self._commits[name] = read_commit(self._reader, name)
            self._links += 1 + len(self._commits[name].parents)
            if self._links > MAX_LINKS:
                raise UnreadableGit(f"the two commits are more than {MAX_LINKS // 2:,} commits apart")
        self._marks[name] = marks
        heapq.heappush(self._queue, (-self._commits[name].time, name))
        self._cut.discard(name)
        (self._open.discard if marks & _BEHIND else self._open.add)(name)
        (self._best.add if marks == _BOTH else self._best.discard)(name)
