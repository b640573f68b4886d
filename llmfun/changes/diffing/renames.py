"""Pairs deleted files with added ones, so that a diff shows a moved file by what changed in it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.diffing.lines import split
from llmfun.changes.snapshot import LINK, Edit, TreeEntry
from llmfun.project.paths import is_under

_MIN_BYTES = 200  # A smaller file is as easily read twice.
_MAX_BYTES = 1 << 20
_MAX_FILES = 100  # On each side. Past this, only files with the same contents or name are compared.

_Pairs = Iterator[tuple[FileDiff, FileDiff]]


def with_renames(files: Sequence[FileDiff]) -> list[FileDiff]:
    """Returns the same changes, with one entry for each file that was moved and is at least half the same."""
    deleted = {file.path: file for file in files if not file.edit.new and _entry(file).kind != LINK}
    added = {file.path: file for file in files if not file.edit.old and _entry(file).kind != LINK}
    moved: dict[str, FileDiff] = {}
    for find in (_identical, _namesakes, _similar) if deleted and added else ():
        for old, new in find(list(deleted.values()), list(added.values())):
            nested = is_under(old.path, new.path) or is_under(new.path, old.path)
            starts_to_run = new.call_out not in (None, old.call_out)  # Then all of it needs a look.
            if old.path in deleted and new.path in added and not (nested or starts_to_run):
                del deleted[old.path], added[new.path]
                edit = Edit(old.edit.old, new.edit.new)
                tests = "it moves tests or their settings" if old.test_change else new.test_change
                moved[new.path] = replace(
                    new, edit=edit, call_out=old.call_out, source=old.path, test_change=tests
                )
    sources = {file.source for file in moved.values()}
    return [moved.get(file.path, file) for file in files if file.path not in sources]


def _identical(deleted: list[FileDiff], added: list[FileDiff]) -> _Pairs:
    by_digest: dict[bytes, list[FileDiff]] = {}
    for old in reversed(deleted):
        by_digest.setdefault(_entry(old).digest, []).append(old)
    for new in added:
        if (same := by_digest.get(_entry(new).digest)) and len(new.data(_entry(new))) >= _MIN_BYTES:
            yield same.pop(), new


def _namesakes(deleted: list[FileDiff], added: list[FileDiff]) -> _Pairs:
    by_name = {old.path.rpartition("/")[2]: old for old in deleted}
    for new in added:
        if (old := by_name.get(new.path.rpartition("/")[2])) and _likeness(_lines(old), _lines(new)) >= 0.5:
            yield old, new


def _similar(deleted: list[FileDiff], added: list[FileDiff]) -> _Pairs:
    if not (deleted and added):
        return
    olds, news = ([(file, _lines(file)) for file in islice(side, _MAX_FILES)] for side in (deleted, added))
    scored = [(_likeness(a, b), old, new) for (old, a), (new, b) in product(olds, news)]
    yield from ((old, new) for score, old, new in sorted(scored, key=lambda row: -row[0]) if score >= 0.5)


def _lines(file: FileDiff) -> frozenset[int]:
    """Returns a hash for each line, telling repeats apart. Only the first thousands count."""
    data = file.data(_entry(file))
    counts = Counter(split(data)[:5000] if _MIN_BYTES <= len(data) <= _MAX_BYTES else ())
    return frozenset(hash((line, number)) for line, count in counts.items() for number in range(count))


def _likeness(old: frozenset[int], new: frozenset[int]) -> float:
    return len(old & new) / max(len(old), len(new), 1)


def _entry(file: FileDiff) -> TreeEntry:
    entry = file.edit.old or file.edit.new
    assert entry
    return entry
