"""Finds what changed in the workarea, and sends it. The host decides which new paths are tracked."""

import hashlib
import os
import stat
from collections.abc import Iterator

from llmfun_worker.protocol import (
    IGNORED,
    LEFT_OUT,
    NO_LONGER_LEFT_OUT,
    NO_ROOM,
    REFUSED,
    REMOVED,
    SPECIAL,
    TOO_LARGE,
    UNREADABLE,
)
from llmfun_worker.tree.ignored import VIRTUALENV_MARKERS
from llmfun_worker.tree.index import INDEX, listing, settled, status_of
from llmfun_worker.tree.records import PATHS_AT_ONCE, RecordSender, chunks_of, kind_of
from llmfun_worker.tree.watch import WATCHER, Region

_WORTH_A_RETRY = {LEFT_OUT.encode() + reason for reason in (NO_ROOM, UNREADABLE)}


class Scan:
    """Compares a region with the index, or with no region the whole workarea."""

    def __init__(
        self,
        records: RecordSender,
        max_file_bytes: int,
        room: int,
        region: Region | None = None,
        *,
        watching: bool = False,
    ) -> None:
        self.room = room
        self.met_hard_link = False
        self._records = records
        self._max_file_bytes = max_file_bytes
        self._region, self._watching = region, watching
        self._pending = [] if region else [""]
        self._new: list[str] = []
        self._seen: list[str] = []
        self._skipped: set[str] = set()
        self._refused: set[str] = set()
        self._unreadable: set[str] = set()

    def run(self) -> None:
        for path in self._region.paths if self._region else ():
            self._look_at(path)
        while self._pending or self._new:
            if self._pending:
                self._visit(self._pending.pop())
            else:
                self._ask()
        expected = self._region.among(INDEX.statuses) if self._region else INDEX.statuses.keys()
        if self._region or len(self._seen) != len(expected):
            for path in expected - set(self._seen):
                INDEX.forget(path)
                self._records.send(REMOVED, path)
        self._withdraw_left_out()

    def _withdraw_left_out(self) -> None:
        gone = (self._region.among(INDEX.skipped) if self._region else INDEX.skipped) - self._skipped
        if gone or not self._skipped <= INDEX.skipped:
            INDEX.ignored_from = None
        INDEX.skipped -= gone
        refused = self._refused | (INDEX.refused & INDEX.skipped)
        for path in (INDEX.refused - refused) | (INDEX.unreadable - self._unreadable):
            self._records.send(NO_LONGER_LEFT_OUT, path)
        INDEX.skipped |= self._skipped
        INDEX.refused, INDEX.unreadable = refused, self._unreadable

    def _look_at(self, path: str) -> None:
        """Does for one path what `_compare` does for each of a folder's."""
        try:
            found = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError:  # As a full scan would, list the file as unreadable or ask about it.
            (self._examine if path in INDEX.statuses else self._meet)(path)
            return
        if stat.S_ISDIR(found.st_mode):
            self._meet(f"{path}/")
        elif path not in INDEX.statuses:
            self._meet(path)
        elif INDEX.statuses[path] == status_of(found):
            self._seen.append(path)
        else:
            self._examine(path)

    def _visit(self, prefix: str) -> None:
        if self._watching:
            WATCHER.enter(prefix)
        try:
            folder = os.open(prefix[:-1] or ".", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                self._compare(prefix, folder)
            finally:
                os.close(folder)
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            # Do not report the files of an unreadable folder as removed.
            inside = {path for path in INDEX.statuses if path.startswith(prefix)}
            self._seen += inside.difference(self._seen)
            self._pending = [path for path in self._pending if not path.startswith(prefix)]
            self._unreadable.add(prefix[:-1] or ".")
            self._records.send(LEFT_OUT, prefix[:-1] or ".", UNREADABLE)

    def _compare(self, prefix: str, folder: int) -> None:
        """Compares a folder's entries with the index. Keep it fast: it runs on every file at every step."""
        statuses, seen, lstat = INDEX.statuses, self._seen.append, os.lstat
        for name, path in listing(prefix, folder):
            known = statuses.get(path, False)
            if known is False:
                self._meet(path)
                continue
            try:
                found = lstat(name, dir_fd=folder)
            except FileNotFoundError:
                continue
            if known == (found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino):
                seen(path)
            else:
                self._examine(path)

    def _meet(self, path: str) -> None:
        """Handles a folder, or a file that the host does not have."""
        if path in INDEX.folders:
            self._pending.append(path)
        elif path in INDEX.skipped:
            self._skipped.add(path)
        elif _is_virtualenv(path):
            INDEX.unfinished.add(path[:-1])
        else:
            self._new.append(path)

    def _ask(self) -> None:
        asked = self._new[-PATHS_AT_ONCE:]
        del self._new[-PATHS_AT_ONCE:]
        for path, answer in zip(asked, self._records.ask(asked), strict=True):
            if answer in (IGNORED, REFUSED):
                self._skipped.add(path)
                self._refused.update([path] if answer == REFUSED else [])
            elif path.endswith("/"):
                INDEX.folders.add(path)
                self._pending.append(path)
            else:
                self._examine(path)

    def _examine(self, path: str) -> None:
        try:
            found = os.lstat(path)
            status = settled(status_of(found))
            self._note_links(path, found)
            identity = self._report(path, found)
            if found.st_ctime_ns > INDEX.filled_ns or identity != INDEX.identities.get(path):
                INDEX.touched.add(path)
        except FileNotFoundError:
            return
        except OSError:
            status, identity = None, self._leave_out(path, UNREADABLE)
        if identity in _WORTH_A_RETRY:
            status = None
            INDEX.unfinished.add(path)
        INDEX.note(path, identity, status)
        self._seen.append(path)

    def _note_links(self, path: str, found: os.stat_result) -> None:
        if found.st_nlink == 1:
            INDEX.linked.pop(path, None)
        elif INDEX.linked.get(path) != found.st_ino:
            INDEX.linked[path], self.met_hard_link = found.st_ino, True

    def _report(self, path: str, found: os.stat_result) -> bytes:
        """Sends the file if it differs from the host's copy. Returns its identity."""
        if not (kind := kind_of(found)):
            return self._leave_out(path, SPECIAL)
        if found.st_size > self._max_file_bytes:
            return self._leave_out(path, TOO_LARGE)
        if (known := INDEX.identities.get(path)) and known == _identify(kind, chunks_of(path, found)):
            return known
        if found.st_size > self.room:
            return self._leave_out(path, NO_ROOM)
        self.room -= found.st_size
        return self._records.send_file(kind, path, chunks_of(path, found))

    def _leave_out(self, path: str, reason: bytes) -> bytes:
        if INDEX.identities.get(path) != (identity := LEFT_OUT.encode() + reason):
            self._records.send(LEFT_OUT, path, reason)
        return identity


def _is_virtualenv(path: str) -> bool:
    """Tells a virtualenv from a source folder, since either may be named `venv` below the top level."""
    return path.endswith("/venv/") and any(os.path.lexists(path + name) for name in VIRTUALENV_MARKERS)


def _identify(kind: str, chunks: Iterator[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return kind.encode() + digest.digest()
