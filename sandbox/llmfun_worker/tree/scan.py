"""Finds what changed in the workarea, and sends it. The host decides which new paths are tracked."""

import hashlib
import os
import stat
from collections.abc import Iterator

from llmfun_worker.protocol import (
    EXECUTABLE,
    FILE,
    IGNORED,
    IGNORED_PATHS,
    LEFT_OUT,
    LINK,
    MAX_RECORD_DATA,
    NO_LONGER_LEFT_OUT,
    QUESTION,
    REFUSED,
    REMOVED,
    ExportReply,
    Refusal,
    ScanReply,
    TreeExportRequest,
    TreeScanRequest,
    record_header,
)
from llmfun_worker.runtime.calls import Call
from llmfun_worker.tree.commits import git_stamp
from llmfun_worker.tree.ignored import (
    VIRTUALENV_MARKERS,
    ignored_paths,
    may_have_changed,
    note_setup_outputs,
    without_setup_outputs,
)
from llmfun_worker.tree.index import INDEX, descendants, listing, mapped_files, settled, status_of
from llmfun_worker.tree.watch import WATCHER, Region

_QUESTIONS_AT_ONCE = 128  # A path is at most 4 KiB, so this many fit in one record.
_BATCH_BYTES = 256 << 10
_MAX_TREES = 50  # With more changed folders, finding the paths in them costs as much as a full scan.
_NO_ROOM, _UNREADABLE = b"no room", b"unreadable"
_WORTH_A_RETRY = {LEFT_OUT.encode() + reason for reason in (_NO_ROOM, _UNREADABLE)}


@TreeScanRequest.handler
def tree_scan(request: TreeScanRequest, call: Call) -> ScanReply:
    with INDEX.lock:
        if not INDEX.adopted:
            return ScanReply(adopted=False, git_stamp="")
        if request.rejudge:
            INDEX.skipped.clear()
            INDEX.is_watched, INDEX.ignored_from = False, None
        if request.occasion == "last":
            INDEX.doubt_statuses()
        # The index is ahead of the host until the scan ends, so an interrupted scan must invalidate it.
        INDEX.adopted = False
        records = _Sender(call)
        known = set(INDEX.statuses) if request.occasion == "setup" else None
        if request.occasion == "quick":
            _scan_quickly(records, request, call)
        else:
            _Scan(records, request.max_file_bytes, request.max_bytes).run()
        if request.occasion != "quick" or may_have_changed():
            _report_ignored(records, request, call.home, known)
        records.flush()
        INDEX.adopted = True
    return ScanReply(adopted=True, git_stamp=git_stamp())


def _scan_quickly(records: "_Sender", request: TreeScanRequest, call: Call) -> None:
    """Scans where something happened, if that is known, and otherwise everywhere.

    Other scans leave the events in the queue, so this one also comes to the folders that they found first.
    """
    region = _changed_region(call)
    scan = _Scan(records, request.max_file_bytes, request.max_bytes, region, watching=True)
    scan.run()
    WATCHER.end_step(region)
    INDEX.is_watched = True
    if region and scan.met_hard_link:  # The file's other names get no event, and could be anywhere.
        _Scan(records, request.max_file_bytes, scan.room).run()


def _changed_region(call: Call) -> Region | None:
    # A write through a memory map is an event only once the file is unmapped, so the maps are read first.
    has_processes = WATCHER.is_on and not call.supervisor.processes.all_reaped.is_set()
    mapped = INDEX.statuses.keys() & mapped_files(descendants()) if has_processes else set()
    paths = WATCHER.begin_step(os.getcwd(), len(INDEX.statuses), len(INDEX.folders))
    unfinished, INDEX.unfinished = INDEX.unfinished, set()
    if paths is None or not INDEX.is_watched or INDEX.unreadable:
        return None
    region = Region(paths.union(mapped, INDEX.linked, unfinished), INDEX.folders)
    return region if len(region.trees) <= _MAX_TREES else None


def _report_ignored(
    records: "_Sender", request: TreeScanRequest, home: str, before_setup: set[str] | None
) -> None:
    """Sends the whole list of ignored paths, if it has changed."""
    found = ignored_paths(INDEX.skipped - INDEX.refused, request.tool_folders)
    if before_setup is not None:  # The host may go on to ignore the new files, too.
        made = set(found).difference(INDEX.ignored or ()) | (INDEX.statuses.keys() - before_setup)
        note_setup_outputs(made, home)
    paths = without_setup_outputs(found, home)
    if paths != INDEX.ignored:
        INDEX.ignored = paths
        for start in range(0, len(paths) or 1, _QUESTIONS_AT_ONCE):
            records.send(IGNORED_PATHS, "", os.fsencode("\0".join(paths[start : start + _QUESTIONS_AT_ONCE])))


class _Sender:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._batch = bytearray()

    def send(self, kind: str, path: str, data: bytes = b"", *, more: bool = False) -> None:
        self._batch += record_header(kind, path, len(data), more)
        self._batch += data
        if len(self._batch) >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        self._call.write(bytes(self._batch))
        self._batch.clear()

    def ask(self, paths: list[str]) -> bytes:
        """Asks the host whether to track each new path. Returns one answer byte per path."""
        self.send(QUESTION, "", os.fsencode("\0".join(paths)))
        self.flush()
        answers = b""
        while len(answers) < len(paths) and (piece := self._call.read()):
            answers += piece
        return answers


class _Scan:
    """Compares a region with the index, or with no region the whole workarea."""

    def __init__(
        self,
        records: _Sender,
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
            self._records.send(LEFT_OUT, prefix[:-1] or ".", _UNREADABLE)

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
        asked = self._new[-_QUESTIONS_AT_ONCE:]
        del self._new[-_QUESTIONS_AT_ONCE:]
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
            status, identity = None, self._leave_out(path, _UNREADABLE)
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
        if not (kind := _kind(found)):
            return self._leave_out(path, b"special")
        if found.st_size > self._max_file_bytes:
            return self._leave_out(path, b"large")
        if (known := INDEX.identities.get(path)) and known == _identify(kind, _chunks(path, found)):
            return known
        if found.st_size > self.room:
            return self._leave_out(path, _NO_ROOM)
        self.room -= found.st_size
        return _send(self._records, kind, path, _chunks(path, found))

    def _leave_out(self, path: str, reason: bytes) -> bytes:
        if INDEX.identities.get(path) != (identity := LEFT_OUT.encode() + reason):
            self._records.send(LEFT_OUT, path, reason)
        return identity


def _is_virtualenv(path: str) -> bool:
    """Tells a virtualenv from a source folder, since either may be named `venv` below the top level."""
    return path.endswith("/venv/") and any(os.path.lexists(path + name) for name in VIRTUALENV_MARKERS)


def _chunks(path: str, found: os.stat_result) -> Iterator[bytes]:
    """Yields a file's bytes or a link's target. It stops at the size in `found`, even if the file grew."""
    if stat.S_ISLNK(found.st_mode):
        yield os.fsencode(os.readlink(path))
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        remaining = found.st_size
        while remaining and (chunk := os.read(descriptor, min(remaining, MAX_RECORD_DATA))):
            remaining -= len(chunk)
            yield chunk
    finally:
        os.close(descriptor)


def _kind(found: os.stat_result) -> str | None:
    if stat.S_ISREG(found.st_mode):
        return EXECUTABLE if found.st_mode & stat.S_IXUSR else FILE
    return LINK if stat.S_ISLNK(found.st_mode) else None


def _send(records: _Sender, kind: str, name: str, chunks: Iterator[bytes]) -> bytes:
    """Sends a file as records, and returns its identity."""
    chunk, digest = next(chunks, b""), hashlib.sha256()
    for following in chunks:
        records.send(kind, name, chunk, more=True)
        digest.update(chunk)
        chunk = following
    records.send(kind, name, chunk)
    digest.update(chunk)
    return kind.encode() + digest.digest()


def _identify(kind: str, chunks: Iterator[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return kind.encode() + digest.digest()


@TreeExportRequest.handler
def tree_export(request: TreeExportRequest, call: Call) -> ExportReply:
    """Sends a file or folder, ignored or not, without touching the index."""
    top, records = os.path.normpath(request.path), _Sender(call)
    if not os.path.lexists(top):
        raise Refusal(f"There is no {top} in the workarea.")
    is_folder = os.path.isdir(top)
    source = os.path.realpath(top)
    for path in _walk(source) if is_folder else [source]:
        name = os.path.relpath(path, source) if is_folder else os.path.basename(top)
        if kind := _kind(found := os.lstat(path)):
            _send(records, kind, name, _chunks(path, found))
        else:
            records.send(LEFT_OUT, name, b"special")
    records.flush()
    return ExportReply(is_folder=is_folder)


def _walk(top: str) -> Iterator[str]:
    pending = [top]
    while pending:
        for entry in [entry for entry in os.scandir(pending.pop()) if entry.name != ".git"]:
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            else:
                yield entry.path
