"""Works out what the agent's edits amount to on a given version of the project.

The result depends only on the edits and on that version, never on the versions that the project had in
between. That is why a stash or a branch switch leaves no trace once it is taken back.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from llmfun.changes.blobs import naming
from llmfun.changes.diffing.lines import split
from llmfun.changes.merging.merge import FLOW_IN, REPLAY, Merger, MergeResult, place
from llmfun.changes.merging.replay import replay_text
from llmfun.changes.snapshot import Edit, Snapshot, TreeEntry
from llmfun.changes.work import FileVersion, Layer


def rebase(work: Mapping[str, Sequence[Layer]], project: Snapshot, merger: Merger) -> MergeResult:
    """Returns what to lay over `project` to get head."""
    versions = {}
    for path in sorted(work):
        with naming(path):
            versions[path] = _rebase_file(_joined(work[path]), project.get(path), merger)
    return place(project, versions)


def _joined(layers: Sequence[Layer]) -> list[Layer]:
    joined = [layers[0]]
    for layer in layers[1:]:
        if joined[-1].is_continued_by(layer):
            joined[-1] = joined[-1].joined(layer)
        else:
            joined.append(layer)
    return joined


def _rebase_file(layers: list[Layer], project: TreeEntry | None, merger: Merger) -> FileVersion:
    """Starts from the layer that suits the project's version best, and replays the later ones on it."""

    def starting_at(start: int) -> FileVersion:
        version = _moved(layers[start], project, merger, is_first=not start)
        for layer in layers[start + 1 :]:
            version = _replayed(layer, version, project, merger)
        return version

    if known := [number for number, layer in enumerate(layers) if layer.base == project]:
        return starting_at(known[-1])
    # A layer that was made while the project lacked the file has no ancestor to merge with.
    start = max((number for number, layer in enumerate(layers) if layer.supersedes and layer.base), default=0)
    # What that layer answered may have been taken back, and then the earlier work counts again.
    if start and (not (whole := starting_at(0)).conflict or _is_taken_back(layers, start, project, merger)):
        return whole
    while start + 1 < len(layers) and _saw_all_of(layers[start + 1], layers[start], merger):
        start += 1
    return starting_at(start)


def _moved(layer: Layer, project: TreeEntry | None, merger: Merger, *, is_first: bool) -> FileVersion:
    """Merges the user's edits since the layer was made into its result."""
    if layer.base == project:
        return layer.result
    if is_first and layer.result.conflict and layer.edit.new != layer.result.entry:
        # The edit arrived late, and conflicted with a version of the project that is gone now.
        return merger.file(layer.edit.new, Edit(layer.edit.old, project), FLOW_IN)
    merged = merger.file(layer.result.entry, Edit(layer.base, project), FLOW_IN)
    return merged._replace(
        conflict=merged.conflict or layer.result.conflict, other=layer.result.other or merged.other
    )


def _replayed(layer: Layer, version: FileVersion, project: TreeEntry | None, merger: Merger) -> FileVersion:
    if version.entry == layer.edit.old and layer.edit.new == layer.result.entry and layer.supersedes:
        return layer.result
    merged = merger.file(version.entry, layer.edit, REPLAY, replay_text)
    own = merger.markers(project)
    is_unmarked = version.conflict and merger.markers(version.entry) <= own
    conflict = merged.conflict or is_unmarked or merger.markers(merged.entry) > own
    return FileVersion(merged.entry, conflict, merged.other or version.other)


def _is_taken_back(layers: list[Layer], number: int, project: TreeEntry | None, merger: Merger) -> bool:
    """Returns True if the project is more like it was before the user brought in the work below a layer."""

    def distance(layer: Layer) -> int:
        return sum(map(abs, _net(layer.base, project, merger).values()))

    return layers[number].follows_take and distance(layers[0]) < distance(layers[number])


def _saw_all_of(later: Layer, earlier: Layer, merger: Merger) -> bool:
    """Returns False if the project hid some of the earlier work, by holding the same edit or a conflict."""
    return _net(later.base, later.edit.old, merger) == _net(earlier.base, earlier.result.entry, merger)


def _net(old: TreeEntry | None, new: TreeEntry | None, merger: Merger) -> Counter[bytes | str]:
    """Counts how often each line, and the file's kind, is in `new` beyond `old`."""

    def parts(entry: TreeEntry | None) -> Counter[bytes | str]:
        return Counter([entry.kind, *split(merger.read(entry))] if entry else [])

    counts = parts(new)
    counts.subtract(parts(old))
    return counts
