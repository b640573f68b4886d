"""One agent's changes to the project, and the only writer of their log.

It needs no Docker, and is safe across threads and processes. Its methods wait for locks, so the event loop
calls them on a thread. Paths are relative to the project.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from llmfun.changes.apply import ApplyJournal
from llmfun.changes.blobs import BlobStore
from llmfun.changes.capture import capture
from llmfun.changes.diff import FileDiff
from llmfun.changes.log import LOG_NAME, ChangeLog, ChangeState, LogRecord, Match
from llmfun.changes.merge import Sides, merge, resolved
from llmfun.changes.review import Diff, ReviewedDiff, Select, check_unattended, file_diffs, selector
from llmfun.changes.snapshot import (
    LINK,
    Delta,
    Edits,
    Snapshot,
    clashes,
    delta_between,
    edits_to,
    selected,
    update,
)
from llmfun.changes.storage import store_errors
from llmfun.changes.sync_state import SyncState
from llmfun.config.schema import Config
from llmfun.errors import ApplyRefused, UsageError
from llmfun.project.ignore import IgnoreRules
from llmfun.project.listing import Listing, inside, list_files
from llmfun.project.paths import listed
from llmfun.project.root import Project

_FLOW_IN = Sides("agent", "project", theirs_stays=True)
_CHECKPOINT = Sides("project", "agent")
_UNDO = Sides("current", "before the turn")
_SUBAGENT = Sides("agent", "subagent")
_REVERT = "with git, or with `llmfun diff | git apply -R`."


class ChangeSet:
    """Tracks two snapshots: base, the project as it was last seen, and head, the agent's version of it."""

    def __init__(
        self,
        project: Project,
        state_dir: Path,
        config: Config,
        outputs: Iterable[Path] = (),
        blobs: BlobStore | None = None,
    ) -> None:
        """`outputs` are files and folders that this run writes. They never go into a workarea."""
        self.project, self.state_dir, self.config = project, state_dir.resolve(), config
        with store_errors(project.store_dir):
            self.blobs = blobs or BlobStore(project.store_dir)
        self.journal = ApplyJournal(project, self.blobs, _record_finished_apply)
        self.turn: int | None = None  # The turn whose undo will reverse the edits that arrive now.
        self.listing: Listing | None = None  # From the latest snapshot of the project.
        self._log = ChangeLog(self.state_dir)
        self.state, self.look, self.peek = self._log.reading, self._log.look, self._log.peek
        self._reviewed = ReviewedDiff(project.store_dir, self.state_dir)
        self._private = set(inside(project.root, [*outputs, project.data_dir]))
        self._inherited: set[str] | None = None  # The changes that were there before this run's first turn.
        self._earlier_turn: int | None = None  # The last turn of the run before this one.
        self._rules: tuple[object, IgnoreRules] | None = None

    def close(self) -> None:
        """Closes the blob store, so `prune` can compact it. Forks share the store, so do not close a fork."""
        self.blobs.close()

    # Reading.

    def changed_paths(self) -> tuple[str, ...]:
        with self.state() as state:
            return tuple(sorted(state.changed))

    def edited_since(self, turn: int) -> bool:
        """Returns True if the agent has changed a file in that turn or a later one."""
        with self.state() as state:
            if state.in_place and state.changed:
                return True
            return any(move.turn is not None and move.turn >= turn for move in state.moves)

    def read(self, path: str) -> bytes | None:
        """Returns a file's bytes or a link's target, as head has it, or None if head has no such path."""
        with self.state() as state:
            entry = state.head.get(path)
        return self.blobs.read(entry.digest) if entry else None

    def patch(self) -> bytes:
        with self.state() as state:
            edits = state.edits()
        return b"".join(FileDiff(path, edit, self.blobs.read).patch() for path, edit in edits.items())

    def ignores(self, state: ChangeState, path: str) -> bool:
        """Returns True if a file at this path would stay out of the changes.

        Base's ignore files decide, so the agent cannot hide its edits from the diff.
        """
        return path not in state.head and path not in state.base and self._ignore_rules(state).ignores(path)

    # The user's edits, and turns.

    def flow_in(self) -> tuple[str, ...]:
        """Brings the user's edits into base and head. Returns the paths that newly conflict."""
        with self.journal.project_lock():
            return self._flow_in()

    def begin_work(self, turn: int | None = None, *, in_place: bool = False) -> tuple[str, ...]:
        """Takes in the user's edits before a turn or a shell. Earlier in-place edits become part of base.

        Later edits belong to `turn`. With `in_place`, head follows the project.
        """
        with self.journal.project_lock():
            with self._log.writing() as state:
                if state.in_place:
                    made = {path: state.head.get(path) for path in state.changed}
                    self._log.append(LogRecord(base=made, in_place=False))
            conflicts = self._flow_in()
            if in_place:
                self._enter_in_place()
            if turn is not None:
                self._begin_turn(turn)
            return conflicts

    def end_turn(self, turn: int) -> None:
        if self.turn == turn:
            self.turn = None

    def capture_as_head(self) -> None:
        """Makes head equal to the project, which is the checkpoint of work done in place."""
        with self.journal.project_lock():
            seen, _ = self._capture()
            with self._log.writing() as state:
                if delta := delta_between(state.head, seen):
                    self._log.append(LogRecord(head=delta))

    def keep_private(self, path: str) -> None:
        """Keeps a path of llmfun's own out of every snapshot."""
        with self._log.writing() as state:
            if path not in state.private:
                self._log.append(LogRecord(private=(path,)))

    # What happens in a copied workarea. `key` is its `Environment.workarea_key`.

    def record_checkpoint(
        self, key: str, held: SyncState, found: Delta, left_out: Mapping[str, str | None], *, leftover: bool
    ) -> tuple[LogRecord, SyncState]:
        """Merges a scan's edits into head, which may have moved. Returns the record and the new sync state.

        `leftover` edits are those of an earlier run that was killed before its checkpoint.
        """
        with self._log.writing() as state:
            edits = held.edits(state, found)
            record = self._merge(state, edits, _CHECKPOINT)
            held = held.plus(found).after_move(state, record.head)
            record.turn, record.matches = self._earlier_turn if leftover else self.turn, {key: held.match}
            record.left_out = {**dict.fromkeys(state.left_out.keys() & found.keys()), **left_out}
            if leftover and self._inherited is not None:
                self._inherited.update(edits)
            self._log.append(record)
            return record, held

    def record_first_push(self, key: str) -> None:
        """Marks the workarea as having all its checkpoints in the log, so a later loss can be detected."""
        with self._log.writing() as state:
            if key not in state.on_record:
                self._log.append(LogRecord(on_record={key: True}))

    def record_match(self, key: str, match: Match | None) -> None:
        with self._log.writing() as state:
            if state.matches.get(key) != match:
                self._log.append(LogRecord(matches={key: match}))

    def record_conflicts(self, paths: Iterable[str]) -> None:
        with self._log.writing():
            self._log.append(LogRecord(conflicts=dict.fromkeys(paths, "")))

    def forget_left_out(self) -> None:
        with self._log.writing() as state:
            if state.left_out:
                self._log.append(LogRecord(left_out=dict.fromkeys(state.left_out)))

    # Forks.

    def fork(self, state_dir: Path) -> "ChangeSet":
        """Returns a subagent's changes. Its base and head start as this head, and get no user edits."""
        child = ChangeSet(self.project, state_dir, self.config, blobs=self.blobs)
        with self.state() as state:
            head, private, withheld = dict(state.head), tuple(state.private), state.withheld
        with child._log.writing() as state:
            base, moved = delta_between(state.base, head), delta_between(state.head, head)
            moved = base if moved == base else moved  # The log stores a shared delta once.
            child._log.append(LogRecord(base, moved, private=private, withheld=withheld, forked=True))
        child.listing = self.listing
        return child

    def merge_from(self, child: "ChangeSet", turn: int | None) -> tuple[str, ...]:
        """Merges a fork's new edits into head, as part of `turn`. Returns the paths that conflict."""
        with child._log.writing() as theirs:
            edits = theirs.edits()
            with self._log.writing() as state:
                record = self._merge(state, edits, _SUBAGENT)
                record.conflicts = {**record.conflicts, **theirs.conflicts}
                record.turn, record.left_out = turn, dict(theirs.left_out)
                self._log.append(record)
            child._log.append(LogRecord.of_delivered(edits, theirs.conflicts))
        return record.new_conflicts

    # The user's commands.

    def diff(self, paths: Sequence[str] = ()) -> Diff:
        """Returns the changes to show to the user, and records them for the next `apply` to check against."""
        with self._up_to_date(paths) as (state, select, edits):
            self._reviewed.note(edits, select)
            return Diff.of(state, edits, select, self.blobs.read)

    def apply(
        self, paths: Sequence[str] = (), *, markers: bool = False, unattended: bool = False
    ) -> tuple[FileDiff, ...]:
        """Writes the changes to the project, or raises `ApplyRefused`. Returns what it wrote.

        `markers` accepts conflicts as they stand. `unattended` means that nobody has reviewed anything.
        """
        with self._up_to_date(paths) as (state, select, edits):
            conflicts, files = select(state.conflicts), file_diffs(edits, self.blobs.read)
            if state.in_place or not (edits or conflicts):
                return ()
            if conflicts and not markers:
                raise ApplyRefused(
                    f"Nothing was written: the agent's changes conflict with other edits to "
                    f"{listed(conflicts)}. `llmfun discard PATH` keeps the project's version; "
                    "`llmfun apply --markers` writes both."
                )
            if unattended:
                check_unattended(files, self._inherited or ())
            else:
                self._reviewed.check(edits, select)
            self.journal.write(self.project.root, edits, self.state_dir)
            self._log.append(LogRecord.of_delivered(edits, conflicts), durable=True)
            self.journal.done()
            self._reviewed.forget(edits, none_left=not state.changed)
            return files

    def discard(self, paths: Sequence[str] = ()) -> tuple[str, ...]:
        """Makes head equal to base, for all paths or the named ones. Returns the paths that it reset."""
        with self.journal.project_lock(), self._log.writing() as state:
            if state.in_place and state.changed:
                raise UsageError(
                    "These changes were made with --in-place, so the project already holds them. "
                    f"Revert them {_REVERT}"
                )
            select = selector(state, paths)
            conflicts = select(state.conflicts)
            delta = {path: state.base.get(path) for path in select(state.changed)}
            # A restored file cannot share its path with a folder that the agent made, or vice versa.
            blocking = selected(state.changed, clashes(state.head, delta))
            delta |= {path: None for path in blocking if path not in state.base}
            matches = {} if paths else state.disowned_workareas()
            self._log.append(LogRecord(head=delta, conflicts=dict.fromkeys(conflicts), matches=matches))
            self._reviewed.forget(delta, none_left=not state.changed)
            return tuple(sorted({*delta, *conflicts}))

    def undo(self, turn: int) -> tuple[str, ...]:
        """Reverses the turn's edits in head, never in the project. Returns the paths that conflict."""
        with self._log.writing() as state:
            if turn in state.in_place_turns:
                raise UsageError(
                    f"That turn ran with --in-place, and undo never touches the project. Revert it {_REVERT}"
                )
            if turn in state.undone:
                return ()
            head = dict(state.head)
            conflicts: dict[str, str | None] = {}
            for edits in state.reversals(turn):
                record = self._merge(ChangeState(head=head, conflicts=state.conflicts), edits, _UNDO)
                update(head, record.head)
                conflicts.update(record.conflicts)
            record = LogRecord(head=delta_between(state.head, head), conflicts=conflicts, undone=turn)
            record.matches = state.disowned_workareas()
            self._log.append(record)
            return record.new_conflicts

    @contextmanager
    def _up_to_date(self, paths: Sequence[str]) -> Iterator[tuple[ChangeState, Select, Edits]]:
        with self.journal.project_lock():
            self._flow_in()
            with self._log.writing() as state:
                select, edits = selector(state, paths), state.edits()
                yield state, select, {path: edits[path] for path in select(edits)}

    def _enter_in_place(self) -> None:
        with self._log.writing() as state:
            if state.changed and not state.forked:
                raise UsageError(
                    f"--in-place cannot continue a chat session with unapplied changes "
                    f"({listed(sorted(state.changed))}). Apply or discard them first, or pass --new."
                )
            self._log.append(LogRecord(in_place=True))

    def _begin_turn(self, turn: int) -> None:
        with self._log.writing() as state:
            if self._inherited is None:
                self._inherited, self._earlier_turn = set(state.changed), state.last_turn
            self._log.append(LogRecord(began=turn))
        self.turn = turn

    def _flow_in(self) -> tuple[str, ...]:
        with self.state() as state:
            if state.forked or state.in_place:
                return ()
        seen, withheld = self._capture()
        with self._log.writing() as state:
            delta = delta_between(state.base, seen)
            record = LogRecord(head=delta)
            if state.changed:
                record = self._merge(state, edits_to(state.base, delta), _FLOW_IN)
            record.base, record.private = delta, tuple(self._private - state.private)
            if delta or record.private or withheld != state.withheld or not state.base_version:
                record.withheld = withheld
                self._log.append(record)
            return record.new_conflicts

    def _capture(self) -> tuple[Snapshot, Mapping[str, str]]:
        with self.state() as state:
            base, private = dict(state.base), state.private | self._private
            written = {path: state.head.get(path) for path in state.changed}
        listing = list_files(self.project.root, self.config, base, private)
        seen = capture(self.project, listing, self.blobs, base, written)
        self.listing = listing
        return seen, listing.withheld

    def _merge(self, state: ChangeState, edits: Edits, sides: Sides) -> LogRecord:
        merged = merge(state.head, edits, self.blobs.read, sides)
        for text in merged.texts:
            self.blobs.add(text)
        ended = dict.fromkeys(resolved(state.conflicts, state.head, merged.delta, self.blobs.read))
        delta = {path: entry for path, entry in merged.delta.items() if state.head.get(path) != entry}
        return LogRecord(head=delta, conflicts={**ended, **merged.conflicts})

    def _ignore_rules(self, state: ChangeState) -> IgnoreRules:
        def read(path: str) -> bytes:
            entry = state.base.get(path)
            return self.blobs.read(entry.digest) if entry and entry.kind != LINK else b""

        key = (id(state), state.rules_version)
        if not self._rules or self._rules[0] != key:
            private = state.private | self._private
            self._rules = key, IgnoreRules(self.project.root, self.config.workarea_config, read, private)
        return self._rules[1]


def _record_finished_apply(state_dir: Path, edits: Edits) -> None:
    """Records an interrupted apply that has now been finished. It may be another chat session's."""
    if (state_dir / LOG_NAME).exists():
        log = ChangeLog(state_dir)
        with log.writing():
            log.append(LogRecord.of_delivered(edits, edits), durable=True)
