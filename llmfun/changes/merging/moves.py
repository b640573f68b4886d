"""Builds the log records that move head: for the user's edits, a checkpoint, a subagent's edits and undo."""

from collections.abc import Callable, Collection, Iterable

from llmfun.changes.merging.merge import CHECKPOINT, SUBAGENT, UNDO, Merger, Sides
from llmfun.changes.merging.rebase import rebase
from llmfun.changes.merging.taken import TakenWork, Work
from llmfun.changes.snapshot import Edits, Snapshot, delta_between
from llmfun.changes.state import ChangeState, LogRecord
from llmfun.changes.work import GitPosition


def flow_in_record(
    state: ChangeState,
    project: Snapshot,
    position: GitPosition,
    merger: Merger,
    taken: TakenWork,
    shown_conflicts: Callable[[], Collection[str]],
) -> LogRecord:
    """Returns the record that makes `project` the base, with the unapplied work on top of it as head."""
    delta = delta_between(state.base, project)
    record = LogRecord(head=delta, cause="rebase")
    if (delta or position != state.position) and (state.work or state.changed):
        record = _rebased(state, taken.uncommitted(state.work, position), project, delta, merger)
    record.base, record.position = delta, position
    held = {
        path: layers[-1].position
        for path, layers in state.work.items()
        if layers[-1].result.entry != layers[-1].base
        and all(layer.base != project.get(path) for layer in layers)
        and record.head.get(path, state.head.get(path)) == project.get(path)
        and record.conflicts.get(path, state.conflicts.get(path)) is None
    }
    committed = {path for path, earlier in held.items() if position.has_committed_since(earlier)}
    if by_hand := {path for path in held.keys() & delta if position == held[path]} - state.conflicts.keys():
        # Where the user's edit was in conflict, its return must bring the conflict back.
        committed.update(taken.not_from_a_stash(by_hand.difference(shown_conflicts())))
    record.committed = tuple(sorted(committed))
    return record


def checkpoint_record(state: ChangeState, edits: Edits, merger: Merger) -> LogRecord:
    """Returns the record of a workarea's edits. One that builds on discarded lines is discarded with them."""
    late = {path for path in state.discarded.keys() & edits.keys() if edits[path].old != state.head.get(path)}
    dropped = {path for path in late if merger.file(state.head.get(path), edits[path], CHECKPOINT).conflict}
    kept = {path: edit for path, edit in edits.items() if path not in dropped} if dropped else edits
    record = _edited(state, kept, CHECKPOINT, merger)
    record.discarded = dict.fromkeys((state.discarded.keys() & edits.keys()) - late)
    return record


def fork_record(state: ChangeState, edits: Edits, merger: Merger) -> LogRecord:
    return _edited(state, edits, SUBAGENT, merger)


def undo_records(
    state: ChangeState, turn: int, merger: Merger, taken: TakenWork, but: set[str]
) -> list[LogRecord]:
    """Returns the records that undo a turn, except on the paths in `but`.

    Where the turn's work is still unapplied and on top, it is simply removed. Elsewhere its reverse is
    merged into head, as a new edit.
    """
    reverted = state.revertible(turn)
    resolved = {
        path: beside for move in state.moves if move.turn == turn for path, beside in move.resolved.items()
    }
    besides = {beside for path, beside in (*state.conflicts.items(), *resolved.items()) if path in reverted}
    records, handled = [], reverted | besides | but
    for reversal in list(state.reversals(turn)):
        if edits := {path: edit for path, edit in reversal.items() if path not in handled}:
            record = _edited(state, edits, UNDO, merger)
            reopened = {
                path: beside
                for path, beside in resolved.items()
                if path not in reverted and record.head.get(beside or path)
            }
            record.conflicts = {**record.conflicts, **reopened}
            records.append(record)
            state = state.after(record)
    state = state.after(LogRecord(cause="rebase", reverted=tuple(reverted), undone=turn))
    last = _rebased(state, taken.uncommitted(state.work, state.position), state.base, reverted, merger)
    last.reverted, last.undone, last.matches = tuple(sorted(reverted)), turn, state.disowned_workareas()
    return [*records, last]


def _rebased(
    state: ChangeState, work: Work, project: Snapshot, moved: Iterable[str], merger: Merger
) -> LogRecord:
    """Returns the record that rebuilds head on `project`. `moved` names what else may differ from head."""
    merged = rebase(work, project, merger)
    head = {
        path: entry
        for path in dict.fromkeys((*moved, *sorted(state.changed), *merged.delta))
        if (entry := merged.delta.get(path, project.get(path))) != state.head.get(path)
    }
    conflicts = {**dict.fromkeys(state.conflicts), **merged.conflicts}
    news = {path: beside for path, beside in conflicts.items() if beside != state.conflicts.get(path)}
    return LogRecord(head=head, conflicts=news, cause="rebase")


def _edited(state: ChangeState, edits: Edits, sides: Sides, merger: Merger) -> LogRecord:
    merged = merger.tree(state.head, edits, sides, state.head_folders)
    delta = {path: entry for path, entry in merged.delta.items() if state.head.get(path) != entry}
    ended = merger.resolved(state.conflicts, state.base, state.head, delta)
    delta |= {beside: None for path in ended if (beside := state.conflicts[path]) in state.head}
    conflicts: dict[str, str | None] = dict.fromkeys(ended)
    if state.had_conflicts:
        # Markers can come back, or turn up elsewhere, by a copy, a rename or the agent's own git.
        for path, entry in delta.items():
            is_new = path not in state.conflicts or path in ended
            if is_new and (count := merger.markers(entry)) and count > merger.markers(state.base.get(path)):
                conflicts[path] = ""
    late = {path: edit for path, edit in edits.items() if edit.old != state.head.get(path)}
    return LogRecord(head=delta, conflicts=conflicts | merged.conflicts, cause="edit", merged=late)
