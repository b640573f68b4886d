"""One agent's changes to the project, and the only writer of their log.

It needs no Docker, and is safe across threads and processes. Its methods wait for locks, so the event loop
calls them on a thread. Paths are relative to the project.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from llmfun import logs
from llmfun.changes.applying.apply import ApplyJournal
from llmfun.changes.base_ignores import BaseIgnores
from llmfun.changes.blobs import BlobStore
from llmfun.changes.collect import Collector, beyond_undo
from llmfun.changes.commits import AgentCommit, CommitRecord
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.left_out import check_complete
from llmfun.changes.log import LOG_NAME, ChangeLog
from llmfun.changes.merging.merge import Merger
from llmfun.changes.merging.moves import checkpoint_record, flow_in_record, fork_record, undo_records
from llmfun.changes.merging.taken import TakenWork
from llmfun.changes.project_reader import ProjectReader
from llmfun.changes.reviewing.approval import Approved, check_conflicts, check_position, check_unattended
from llmfun.changes.reviewing.review import Diff, ReviewedDiff, file_diffs, patch_of, selector
from llmfun.changes.series import Series, build_series
from llmfun.changes.snapshot import (
    Delta,
    Edits,
    Snapshot,
    clashes,
    delta_between,
    selected,
)
from llmfun.changes.state import ChangeState, LogRecord, Match
from llmfun.changes.storage import store_errors
from llmfun.changes.sync_state import SyncState
from llmfun.changes.work import FileVersion, GitPosition
from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.project.git.checkout import enclosing_checkout
from llmfun.project.listing import Listing, inside
from llmfun.project.paths import listed
from llmfun.project.root import Project

_REVERT = "with git, or with `llmfun diff | git apply -R`."


class ChangeSet:
    """Tracks two snapshots: base, the project as the agent last saw it, and head, the agent's version."""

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
        self.listing: Listing | None = None  # From the latest snapshot that work began on.
        self.offered: Listing | None = None  # Made since the turn began, so base can be taken from it.
        self.hands_back_commits = False  # True for a fork whose commits are recorded, and merged with it.
        self._log = ChangeLog(self.state_dir)
        self.state, self.look, self.peek = self._log.reading, self._log.look, self._log.peek
        self.collector = Collector(project.store_dir, self.blobs, config)
        self._reviewed = ReviewedDiff(project.store_dir, self.state_dir)
        self._private = set(inside(project.root, [*outputs, project.data_dir]))
        self._inherited: set[str] | None = None  # The changes that were there before this run's first turn.
        self._earlier_turn: int | None = None  # The last turn of the run before this one.
        self._began_at = GitPosition()  # The checkout's, when this run's first turn began.
        rules = BaseIgnores(project.root, config.workarea_config, self.blobs, self._private)
        self.ignores, self.ignore_rules = rules.ignores, rules.rules

    def close(self) -> None:
        """Closes the blob store, so `prune` can compact it. Forks share the store, so do not close a fork."""
        self.blobs.close()

    # Reading.

    @property
    def private(self) -> frozenset[str]:
        """The project's paths that this run writes."""
        return frozenset(self._private)

    def changed_paths(self) -> tuple[str, ...]:
        with self.state() as state:
            return tuple(sorted(state.changed))

    def undelivered_paths(self) -> tuple[str, ...]:
        """Returns the changed paths, and those whose work the project hides for now, as by a stash."""
        with self.state() as state:
            work = self._taken().uncommitted(state.work, state.position)
            tops = {path: layers[-1] for path, layers in work.items()}
            hidden = (path for path, top in tops.items() if top.result != FileVersion(top.base))
            return tuple(sorted(state.changed.union(hidden)))

    def edited_since(self, turn: int) -> bool:
        """Returns True if the agent has changed a file in that turn or a later one."""
        with self.state() as state:
            if state.in_place and state.changed:
                return True
            return any(move.turn is not None and move.turn >= turn for move in state.moves)

    def base(self) -> Snapshot:
        with self.state() as state:
            return dict(state.base)

    def head(self) -> Snapshot:
        with self.state() as state:
            return dict(state.head)

    def read(self, path: str) -> bytes | None:
        """Returns a file's bytes or a link's target, as head has it, or None if head has no such path."""
        with self.state() as state:
            entry = state.head.get(path)
        return self.blobs.read(entry.digest) if entry else None

    def patch(self) -> bytes:
        """Returns the changes against base, without the files that conflict."""
        with self.state() as state:
            edits, conflicts = state.edits(), dict(state.conflicts)
        return b"".join(patch_of((FileDiff(*item, self.blobs.read) for item in edits.items()), conflicts))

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
        self.offered = None
        if self.turn == turn:
            self.turn = None

    def capture_as_head(self) -> None:
        """Makes head equal to the project, which is the checkpoint of work done in place."""
        with self.journal.project_lock():
            seen, self.listing = self._capture()
            with self._log.writing() as state:
                if delta := delta_between(state.head, seen):
                    self._log.append(LogRecord(head=delta))

    def keep_private(self, *paths: str) -> None:
        """Keeps paths of llmfun's own out of every snapshot."""
        with self._log.writing() as state:
            if new := tuple(path for path in paths if path not in state.private):
                self._log.append(LogRecord(private=new))

    # What happens in a copied workarea. `key` is its `Environment.workarea_key`.

    def record_checkpoint(
        self, key: str, held: SyncState, found: Delta, left_out: Mapping[str, str | None], *, leftover: bool
    ) -> tuple[LogRecord, SyncState]:
        """Merges a scan's edits into head, which may have moved. Returns the record and the new sync state.

        `leftover` edits are those of an earlier run that was killed before its checkpoint.
        """
        with self._log.writing() as state:
            edits = held.edits(state, found)
            with self._merger() as merger:
                record = checkpoint_record(state, edits, merger)
            held = held.plus(found).after_move(state, record.head)
            record.turn, record.matches = self._earlier_turn if leftover else self.turn, {key: held.match}
            record.left_out = {**dict.fromkeys(state.left_out.keys() & found.keys()), **left_out}
            if leftover and self._inherited is not None:
                self._inherited.update(edits)
            self._log.append(record)
            return record, held

    def record_commits(
        self, repository: str, keys: Sequence[str], arrived: Mapping[str, AgentCommit], *, leftover: bool
    ) -> None:
        """Records the commits that a scratch `.git` now has, as `CommitRecord.follow` takes them."""
        with self._log.writing() as state, self._commits() as commits:
            turn = self._earlier_turn if leftover else self.turn
            commits.follow(repository, keys, arrived, turn, state.undone)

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

    def forget_left_out(self, but: Iterable[str] = ()) -> None:
        with self._log.writing() as state:
            if forgotten := state.left_out.keys() - but:
                self._log.append(LogRecord(left_out=dict.fromkeys(forgotten)))

    # Forks.

    def fork(self, state_dir: Path, *, with_commits: bool = False) -> "ChangeSet":
        """Returns a subagent's changes. Its base and head start as this head, and get no user edits."""
        child = ChangeSet(self.project, state_dir, self.config, blobs=self.blobs)
        with self.state() as state:
            head, private, withheld = dict(state.head), tuple(state.private), state.withheld
            child.hands_back_commits = with_commits and any(state.position)
        with child._log.writing() as state:
            base, moved = delta_between(state.base, head), delta_between(state.head, head)
            moved = base if moved == base else moved  # The log stores a shared delta once.
            child._log.append(LogRecord(base, moved, private=private, withheld=withheld, forked=True))
        child.listing = self.listing
        return child

    def clean_copy(self, state_dir: Path, base: Snapshot, head: Snapshot) -> "ChangeSet":
        """Returns changes with exactly these snapshots, which get no user edits. Do not close them."""
        child = ChangeSet(self.project, state_dir, self.config, blobs=self.blobs)
        with self.state() as state:
            withheld = state.withheld
        with child._log.writing():
            child._log.append(
                LogRecord(base, base, private=tuple(self._private), withheld=withheld, forked=True)
            )
            if moved := delta_between(base, head):
                child._log.append(LogRecord(head=moved))
        child.listing = self.listing
        return child

    def merge_from(self, child: "ChangeSet", turn: int | None) -> tuple[str, ...]:
        """Merges a fork's new edits into head, as part of `turn`. Returns the paths that conflict."""
        with child._log.writing() as theirs:
            edits = theirs.edits()
            with self._log.writing() as state:
                with self._merger() as merger:
                    record = fork_record(state, edits, merger)
                record.conflicts = {**record.conflicts, **theirs.conflicts}
                record.turn, record.left_out = turn, dict(theirs.left_out)
                self._log.append(record)
                if (made := CommitRecord.load(child.state_dir)).commits:
                    with self._commits() as commits:
                        commits.adopt(made, state.base, turn, state.undone)
            child._log.append(LogRecord.of_delivered(edits, theirs.conflicts))
        return record.new_conflicts

    def merge_edits(self, edits: Edits) -> tuple[str, ...]:
        """Merges edits from elsewhere, whose contents are stored, into head. Returns the new conflicts."""
        self.blobs.refresh()
        with self._log.writing() as state:
            with self._merger() as merger:
                record = fork_record(state, edits, merger)
            self._log.append(record)
        return record.new_conflicts

    # The user's commands.

    def diff(self, paths: Sequence[str] = ()) -> Diff:
        """Returns the changes on the project as it is now. It records only what it showed, for `apply`."""
        with self._previewing() as (state, _), self._commits() as commits:
            select, changed = selector(state, paths, commits.paths), state.edits()
            edits = {path: changed[path] for path in select(changed)}
            self._reviewed.note(edits, state.conflicts, select)
            series = self._series(commits, state).only(select)
            commits.note_shown(select(commits.shown), series.fingerprints())
            return replace(Diff.of(state, edits, select, self.blobs.read), series=series)

    def unapplied(self) -> tuple[Edits, tuple[str, ...]]:
        """Returns the edits that `apply` would write now, and the paths that conflict. It records nothing."""
        with self._previewing() as (state, _):
            return {} if state.in_place else state.edits(), tuple(sorted(state.conflicts))

    @contextmanager
    def approved(
        self, paths: Sequence[str] = (), *, markers: bool = False, unattended: bool = False
    ) -> Iterator[Approved]:
        """Yields what `diff` showed, or raises `ApplyRefused`. The project and the log stay locked meanwhile.

        `markers` accepts conflicts as they stand. `unattended` means that nobody has reviewed anything.
        Changes that were made in place are yielded unchecked, since the project holds them already.
        """
        # `apply` records this look as base, which must never mix old and new versions of the user's files.
        with self._previewing(whole=True) as (state, flow_in):
            select, changed = selector(state, paths, CommitRecord.load(self.state_dir).paths), state.edits()
            edits = {path: changed[path] for path in select(changed)}
            conflicts, files = select(state.conflicts), file_diffs(edits, self.blobs.read)
            if not state.in_place:
                if unattended and state.work and self._inherited is not None:
                    check_position(self._began_at, state.position)
                check_conflicts(() if markers else conflicts)
                if unattended:
                    check_complete(state.left_out)
                    # Earlier work that the project hid when the run began is no more reviewed than the rest.
                    revived = state.changed.difference(self.changed_paths())
                    check_unattended(files, revived.union(self._inherited or ()))
                elif edits or conflicts:
                    self._reviewed.check(files, select)
            yield Approved(state, edits, files, conflicts, flow_in, select)

    def approved_commits(self, approved: Approved) -> Series:
        """Returns the agent's commits of those changes, or raises `ApplyRefused` if `diff` showed others."""
        commits = CommitRecord.load(self.state_dir)
        series = self._series(commits, approved.state).only(approved.select)
        has_interim = any(commit.interim for commit in series.commits)
        if self._reviewed.is_on_record or (has_interim and self._reviewed.was_ever_shown):
            series.check_shown({path: commits.shown[path] for path in approved.select(commits.shown)})
        return series

    def apply(
        self, paths: Sequence[str] = (), *, markers: bool = False, unattended: bool = False
    ) -> tuple[FileDiff, ...]:
        """Writes the `approved` changes to the project, or raises `ApplyRefused`. Returns what it wrote."""
        with self.approved(paths, markers=markers, unattended=unattended) as approved:
            edits, conflicts = approved.edits, approved.conflicts
            if approved.state.in_place or not (edits or conflicts):
                return ()
            if approved.flow_in:
                self._log.append(approved.flow_in)
            self.journal.write(self.project.root, edits, self.state_dir)
            self._log.append(LogRecord.of_delivered(edits, conflicts), durable=True)
            self.journal.done()
            self._reviewed.forget(edits, none_left=not self.changed_paths())
            with self._commits() as commits:
                commits.forget(approved.select(commits.paths) if self.changed_paths() else None)
            return approved.files

    def discard(self, paths: Sequence[str] = ()) -> tuple[str, ...]:
        """Drops the work on all paths or the named ones. Returns the paths that it reset."""
        with self.journal.project_lock():
            if paths:  # They are those that `diff` showed, and may exist only on the project as it is now.
                self._flow_in()
            with self._log.writing() as state:
                if state.in_place and state.changed:
                    raise UsageError(
                        "These changes were made with --in-place, so the project already holds them. "
                        f"Revert them {_REVERT}"
                    )
                commits = CommitRecord.load(self.state_dir)
                select = selector(state, paths, commits.paths)
                committed = select(self._series(commits, state).paths) if paths else ()
                conflicts = select(state.conflicts)
                delta = {path: state.base.get(path) for path in select(state.changed)}
                # A restored file cannot share its path with a folder that the agent made, or vice versa.
                blocking = selected(state.changed, clashes(state.head, delta))
                delta |= {path: None for path in blocking if path not in state.base}
                # Naming a path under `conflicts` also ends the work that the project hides just now.
                record = LogRecord(head=delta, conflicts=dict.fromkeys([*conflicts, *select(state.work)]))
                record.discarded = dict.fromkeys(delta, True)
                record.matches = {} if paths else state.disowned_workareas()
                self._log.append(record)
                self._reviewed.forget(delta, none_left=not state.changed)
                gone = {*select(commits.paths), *delta} if state.changed or state.work else None
                commits.forget(gone, discarded=True)
                commits.save()
        self.give_back_space(eagerly=True)
        return tuple(sorted({*delta, *conflicts, *committed}))

    def give_back_space(self, *, eagerly: bool = False) -> None:
        """Shrinks the blob store if it is past its allowance or, with `eagerly`, if that frees much."""
        with self.journal.project_lock():
            self.collector.tidy(self._log, eagerly=eagerly)

    def undo(self, turn: int) -> tuple[str, ...]:
        """Reverses the turn's edits in head, never in the project. Returns the paths that now conflict."""
        with self._log.writing() as state:
            if turn in state.in_place_turns:
                raise UsageError(
                    f"That turn ran with --in-place, and undo never touches the project. Revert it {_REVERT}"
                )
            if turn in state.undone:
                return ()
            before = set(state.conflicts)
            if dropped := beyond_undo(state, turn, self.blobs):
                logs.warning(
                    f"Undo leaves {listed(sorted(dropped))} alone: the content store dropped the old version."
                )
            with self._merger() as merger:
                records = undo_records(state, turn, merger, self._taken(), dropped)
            self._log.append(*records)
            return tuple(sorted(state.conflicts.keys() - before))

    @contextmanager
    def _previewing(self, *, whole: bool = False) -> Iterator[tuple[ChangeState, LogRecord | None]]:
        """Yields the state that taking in the user's edits would give, and the record that would do it.

        Without `whole`, they are right only about the work, and the record must not be appended.
        """
        look = self._look_at_all if whole else self._look_at_work
        with self.journal.project_lock(), self._user_edits(look) as (state, record):
            yield (state.after(record) if record else state), record

    @contextmanager
    def _commits(self) -> Iterator[CommitRecord]:
        """Yields the agent's commits, and then saves them. The log must be locked."""
        yield (commits := CommitRecord.load(self.state_dir))
        commits.save()

    def _series(self, commits: CommitRecord, state: ChangeState) -> Series:
        return build_series(commits.standing(state.undone), state.base, state.edits(), self.blobs)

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
                self._began_at = state.position
            self._log.append(LogRecord(began=turn))
        self.turn = turn

    def _flow_in(self) -> tuple[str, ...]:
        with self._user_edits() as (state, record):
            before = set(state.conflicts)
            if record:
                self._log.append(record)
            return tuple(sorted(state.conflicts.keys() - before))

    @contextmanager
    def _user_edits(
        self, look: Callable[[ChangeState], ProjectReader] | None = None
    ) -> Iterator[tuple[ChangeState, LogRecord | None]]:
        """Locks the log, and yields the record that takes in the user's edits, or None if there are none.

        `look` chooses the reader for a preview, on which no work begins.
        """
        with self.state() as state:
            follows_project = not (state.forked or state.in_place)
        if not follows_project:
            with self._log.writing() as state:
                yield state, None
            return
        if not look:
            seen, listing = self._capture()
            self.listing = listing
        with self._log.writing() as state:
            if look:  # With the log locked, so that no checkpoint adds work on a file that was skipped.
                seen, listing = look(state).read(self.project, self.config, self.blobs)
            withheld = listing.withheld
            checkout = enclosing_checkout(self.project.root)
            position = (
                GitPosition(checkout.branch() or "", checkout.head() or "") if checkout else GitPosition()
            )
            with self._merger() as merger:
                record = flow_in_record(
                    state, seen, position, merger, self._taken(), self._reviewed.conflicts
                )
            record.private, record.withheld = tuple(self._private - state.private), withheld
            is_news = (
                record.base or record.private or (withheld, position) != (state.withheld, state.position)
            )
            yield state, record if is_news or not state.base_version else None

    def _capture(self) -> tuple[Snapshot, Listing]:
        with self.state() as state:
            reader = ProjectReader.of_all(state, self._private)
        offered, self.offered = self.offered, None
        if offered and self.journal.may_have_written_since(offered.began_ns):
            offered = None
        return reader.read(self.project, self.config, self.blobs, offered)

    def _look_at_all(self, state: ChangeState) -> ProjectReader:
        return ProjectReader.of_all(state, self._private)

    def _look_at_work(self, state: ChangeState) -> ProjectReader:
        return ProjectReader.of_work(state, self._private, CommitRecord.load(self.state_dir).paths)

    @contextmanager
    def _merger(self) -> Iterator[Merger]:
        """Yields a merger, and then stores the contents that it made."""
        merger = Merger(self.blobs.read)
        yield merger
        for text in merger.texts.values():
            self.blobs.add(text)

    def _taken(self) -> TakenWork:
        return TakenWork(self.project.root, self.blobs.read)


def _record_finished_apply(state_dir: Path, edits: Edits) -> None:
    """Records an interrupted apply that has now been finished. It may be another chat session's."""
    if (state_dir / LOG_NAME).exists():
        log = ChangeLog(state_dir)
        with log.writing():
            log.append(LogRecord.of_delivered(edits, edits), durable=True)
