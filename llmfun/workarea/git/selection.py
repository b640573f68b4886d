"""Chooses the objects that a scratch `.git` gets, within the limits, and packs those that it lacks.

A large repository is read in a child process, so this module imports little, and takes and gives plain data.
"""

import hashlib
import io
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, filterfalse
from pathlib import Path
from typing import BinaryIO

from llmfun.changes.storage import FileFormat
from llmfun.project.git.commits import FOLDER, GITLINK, raw_id, tagged_id, tree_files
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.index import INTENT_TO_ADD, MAX_ENTRIES, SKIP_WORKTREE, IndexEntry, read_index
from llmfun.project.git.store import TAG, MissingObject, ObjectReader, damage_as
from llmfun.project.paths import flaw, folders_of
from llmfun.project.patterns import Patterns
from llmfun.workarea.git.history import MAX_COMMITS, HiddenHistory, History, HistoryWalk
from llmfun.workarea.git.objects import (
    MAX_PACKED_OBJECTS,
    HistoryTooLarge,
    ObjectBudget,
    ObjectPacker,
    SpooledFile,
)

_RECENT_COMMITS = 1000
_FEW_OBJECTS = 120_000
_WHOLE_WALK_CACHE_BYTES = 12 << 20  # Reading every tree goes back to each folder's deltas again and again.
_SHALLOW_DEPTHS = (10_000, 1000, 100, 10, 0)
_CACHE = FileFormat("git-history", 1)
_CACHE_HEADER = struct.Struct(">32s?4I")  # The key, `is_partial`, and the lengths of four lists of ids.


@dataclass(frozen=True)
class PackRequest:
    root: Path
    git_dir: Path
    common_dir: Path
    id_bytes: int
    index_status: tuple[int, ...]  # It makes the requests for two versions of the index differ.
    tips: tuple[str, ...]  # The commits whose history goes in.
    other_refs: dict[str, str]  # They go in only if their commit does.
    stopped: dict[str, str]  # So do these files of a stopped merge or the like.
    shallow: tuple[str, ...]
    max_history_bytes: int
    max_project_bytes: int
    hide: tuple[str, ...]
    prefix: str  # What goes before a path of the checkout, to match it with `hide`.
    cache: Path
    already_sent: str  # The `name` of what the workarea was last sent.


@dataclass(frozen=True)
class PackedHistory:
    name: str  # It names the objects that the workarea has afterwards.
    files: list[SpooledFile]
    paths: list[str]  # Of the index's entries.
    packed_entries: list[bytes]
    other_refs: dict[str, str]
    stopped: dict[str, str]
    shallow: list[str]
    is_partial: bool
    host_objects: int  # How many the checkout's packs hold.

    def entries(self) -> Iterator[IndexEntry]:
        return map(IndexEntry, self.paths, self.packed_entries)


def pack_history(request: PackRequest, spool: BinaryIO) -> PackedHistory:
    """Writes the files for `.git` into `spool`. It is slow, and raises `UnreadableGit` or `HiddenHistory`."""
    with ObjectReader(request.common_dir, request.id_bytes) as reader:
        try:
            packed = _Selection(request, reader).pack(spool)
            spool.flush()
        except OSError as error:
            raise UnreadableGit(f"its objects could not be copied ({error.strerror})") from error
        except (UnreadableGit, HiddenHistory):
            if not request.cache.exists():  # So that later runs do not try it ahead of need.
                _CACHE.save(request.cache, b"")
            raise
    return packed


@dataclass
class _Reached:
    """The objects that were last chosen. Finding them is slow, so they are cached."""

    history: History = field(default_factory=History)
    extras: set[bytes] = field(default_factory=set)  # Tags, and blobs that only the index holds.

    @cached_property
    def _lists(self) -> list[bytes]:
        history = self.history
        return [*map(_sorted_ids, (history.tips, history.shallow, history.objects, self.extras))]

    @property
    def name(self) -> str:
        return hashlib.sha256(b"".join(self._lists)).hexdigest()

    def save(self, file: Path, key: bytes) -> None:
        header = _CACHE_HEADER.pack(key, self.history.is_partial, *map(len, self._lists))
        _CACHE.save(file, header + b"".join(self._lists))

    @classmethod
    def load(cls, file: Path, key: bytes, width: int) -> "_Reached":
        if not (data := _CACHE.load(file) or b"").startswith(key):
            return cls()
        stream = io.BytesIO(data)
        _, is_partial, *sizes = _CACHE_HEADER.unpack(stream.read(_CACHE_HEADER.size))
        lists = [stream.read(size) for size in sizes]
        tips, shallow, objects, extras = (
            {ids[at : at + width] for at in range(0, len(ids), width)} for ids in lists
        )
        reached = cls(History(tuple(tips), objects, shallow, is_partial), extras)
        reached._lists = lists
        return reached


class _Selection:
    def __init__(self, request: PackRequest, reader: ObjectReader) -> None:
        self._request, self._reader = request, reader
        hide = Patterns(request.hide, ignore_case=True)
        self._hides = (lambda path: bool(hide.verdict(request.prefix + path))) if hide else None
        self._count = sum(pack.count for pack in reader.packs)
        if self._count > MAX_PACKED_OBJECTS:
            raise UnreadableGit(f"it has more than {MAX_PACKED_OBJECTS:,} objects")
        if not request.already_sent:  # Sorting takes much memory for a moment, so it comes before all else.
            with damage_as("one of its packs is damaged"):
                _ = [pack.boundaries for pack in reader.packs]
        self._entries = self._index()
        self._blobs = {entry.id: entry.path for entry in self._entries if entry.mode != GITLINK}

    def pack(self, spool: BinaryIO) -> PackedHistory:
        request, limit = self._request, self._request.max_history_bytes
        setting = request.shallow, limit, request.hide, request.prefix, request.id_bytes
        key = hashlib.sha256(ascii(setting).encode()).digest()
        # What was last sent whole is kept apart, since new workareas go on from a pristine copy that has it.
        whole = request.cache.with_suffix(".whole.cache")
        before = _Reached.load(request.cache, key, request.id_bytes)
        if request.already_sent not in ("", before.name):
            first = _Reached.load(whole, key, request.id_bytes)
            before = first if first.name == request.already_sent else before
        sent = before.history.objects | before.extras if before.name == request.already_sent else set()
        packer, failure = ObjectPacker(self._reader, spool, request.root, self._blobs), HistoryTooLarge()
        for history, counts in self._histories(before.history):
            refs, tags = self._refs(history.objects)
            reached = _Reached(history, (self._blobs.keys() - history.objects) | tags)
            names = filterfalse(sent.__contains__, chain(history.objects, reached.extras))
            budget = ObjectBudget(counts, limit, limit + request.max_project_bytes)
            try:
                files = packer.pack(names, budget)
                break
            except HistoryTooLarge as error:
                failure = error.with_traceback(None)
        else:
            raise failure
        if packer.lacks_some:
            self._check_index_blobs()
        if reached.name != before.name:
            reached.save(request.cache, key)
        if not request.already_sent:
            reached.save(whole, key)
        stopped = request.stopped.items()
        return PackedHistory(
            name=reached.name,
            files=files,
            paths=[entry.path for entry in self._entries],
            packed_entries=[entry.packed for entry in self._entries],
            other_refs=refs,
            stopped={name: commit for name, commit in stopped if bytes.fromhex(commit) in history.objects},
            shallow=[commit.hex() for commit in history.shallow],
            is_partial=history.is_partial or packer.lacks_some,
            host_objects=self._count,
        )

    def _index(self) -> list[IndexEntry]:
        """Returns the index's entries, with the folders of a sparse index spelled out."""
        entries: list[IndexEntry] = []
        for entry in read_index(self._request.git_dir, self._reader.id_bytes):
            if entry.mode == FOLDER:
                files = tree_files(self._reader, entry.id, entry.path)
                inner = (IndexEntry.of(path, mode, name, SKIP_WORKTREE) for path, mode, name in files)
                entries += sorted(inner, key=lambda each: os.fsencode(each.path))
            else:
                entries.append(entry)
            if len(entries) > MAX_ENTRIES:
                raise UnreadableGit(f"its index has more than {MAX_ENTRIES:,} entries")
        if any("\0" in entry.path or _leaves_checkout(entry.path) for entry in entries):
            raise UnreadableGit("its index has a path that git does not allow")
        if hides := self._hides:
            paths = {entry.path for entry in entries}
            for path in paths.union(f"{folder}/" for folder in folders_of(paths)):
                self._reader.deadline.check()
                if hides(path):
                    raise HiddenHistory
        return entries

    def _histories(self, cached: History) -> Iterator[tuple[History, Callable[[bytes], bool]]]:
        """Yields ever smaller histories, for the caller to take the first that is within the limit.

        Each comes with a test for the objects that count towards the limit.
        """
        reader, request, hides = self._reader, self._request, self._hides
        tips = [raw_id(reader, name) for name in request.tips]
        shallow = {bytes.fromhex(commit) for commit in request.shallow}
        if set(tips) == set(cached.tips):
            yield cached, self._is_old
        elif cached.tips and not hides and (walk := HistoryWalk(reader, shallow, None)).commits(tips, cached):
            yield walk.with_files(_RECENT_COMMITS if cached.is_partial else MAX_COMMITS), self._is_old
        (walk := HistoryWalk(reader, shallow, hides)).commits(tips)
        # Reading all the trees of a repository that is far over the limit would take long, and be in vain.
        stored = sum(pack.size for pack in reader.packs)
        may_fit = self._count <= _FEW_OBJECTS or stored <= 2 * request.max_history_bytes
        if may_fit:
            reader.cache_bytes = _WHOLE_WALK_CACHE_BYTES
        for recent in (*[MAX_COMMITS] * may_fit, _RECENT_COMMITS, _RECENT_COMMITS // 10):
            yield walk.with_files(recent), self._is_old
        yield walk.with_files(0), (commits := walk.without_files().objects).__contains__
        for depth in [depth for depth in _SHALLOW_DEPTHS if depth < len(commits)]:
            (walk := HistoryWalk(reader, shallow, hides, depth)).commits(tips)
            yield walk.with_files(0), commits.__contains__

    def _is_old(self, name: bytes) -> bool:
        return name not in self._blobs

    def _refs(self, objects: set[bytes]) -> tuple[dict[str, str], set[bytes]]:
        """Returns the other refs that lead to one of the objects, and the annotated tags on the way."""
        refs, tags = {}, set()
        for name, value in self._request.other_refs.items():
            self._reader.deadline.check()
            with suppress(UnreadableGit):  # A damaged tag is only left out.
                if (on_the_way := self._tags_to(raw_id(self._reader, value), objects)) is not None:
                    refs[name] = value
                    tags.update(on_the_way)
        return refs, tags

    def _tags_to(self, name: bytes, objects: set[bytes]) -> list[bytes] | None:
        tags: list[bytes] = []
        while name not in objects:
            kind, data = self._reader.read(name, 1 << 20)
            if kind != TAG or len(tags) > 10 or not (tagged := tagged_id(self._reader, data)):
                return None
            tags.append(name)
            name = tagged
        return tags

    def _check_index_blobs(self) -> None:
        """A partial clone may lack old files, and those outside a sparse checkout, but no others."""
        for entry in self._entries:
            is_needed = entry.mode != GITLINK and not entry.flags & (SKIP_WORKTREE | INTENT_TO_ADD)
            if is_needed and entry.id not in self._reader:
                raise MissingObject(entry.id)


def _sorted_ids(ids: Iterable[bytes]) -> bytes:
    joined = io.BytesIO()  # `bytes.join` would take 80 bytes more for each id.
    joined.writelines(sorted(ids))
    return joined.getvalue()


def _leaves_checkout(path: str) -> bool:
    return (not path or path.startswith((".", "/")) or "/." in path) and bool(flaw(path))
