"""One agent's changes to the project: flow-in, diff, apply, discard, undo and forks.

All of it blocks, needs no Docker, and is safe across threads and processes. Paths count from the project.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from llmfun.changes.apply import ApplyJournal, applied_step
from llmfun.changes.blobs import BlobStore
from llmfun.changes.diff import FileDiff
from llmfun.changes.log import ChangeState, LogRecord
from llmfun.changes.review import Diff, ReviewedDiff, Select, file_diffs
from llmfun.changes.snapshot import Edits, clashes, selected
from llmfun.changes.storage import store_errors
from llmfun.changes.timeline import Timeline
from llmfun.config.schema import Config
from llmfun.errors import ApplyRefused, UsageError
from llmfun.project.listing import inside
from llmfun.project.paths import is_under, listed, shown
from llmfun.project.root import Project


class ChangeSet:
    def __init__(
        self,
        project: Project,
        state_dir: Path,
        config: Config,
        outputs: Iterable[Path] = (),
        contents: BlobStore | None = None,
    ) -> None:
        """`outputs` are files and folders that this run writes. They never go into a workarea."""
        self.project, self.state_dir, self.config = project, state_dir.resolve(), config
        with store_errors(project.store_dir):
            self.contents = contents or BlobStore(project.store_dir)
        private = inside(project.root, [*outputs, project.data_dir])
        self.timeline = Timeline(project, self.state_dir, config, self.contents, private)
        self.journal = ApplyJournal(project, self.contents)
        self._ledger = self.timeline.ledger
        self._shown = ReviewedDiff(project.store_dir, self.state_dir)

    def state(self) -> AbstractContextManager[ChangeState]:
        """For reading only, and only inside the block."""
        return self._ledger.reading()

    def flow_in(self) -> tuple[str, ...]:
        """Brings the user's edits into head. Returns the paths that newly conflict."""
        with self.journal.project_lock():
            return self.timeline.flow_in()

    def begin_turn(self, turn: int) -> tuple[str, ...]:
        """Starts with a flow-in, and returns the paths that newly conflict."""
        with self.journal.project_lock():
            return self.timeline.begin_turn(turn)

    def begin_work(self) -> tuple[str, ...]:
        """As `begin_turn`, for work that is no turn, such as a shell."""
        with self.journal.project_lock():
            return self.timeline.begin_work()

    def capture_in_place(self) -> None:
        with self.journal.project_lock():
            self.timeline.capture_in_place()

    def end_turn(self, turn: int) -> None:
        if self.timeline.turn == turn:
            self.timeline.turn = None

    def undo(self, turn: int) -> tuple[str, ...]:
        """Reverses the turn's edits in head, never in the project. Returns the paths that conflict."""
        return self.timeline.undo(turn)

    def changed_paths(self) -> tuple[str, ...]:
        with self.state() as state:
            return tuple(sorted(state.changed))

    def edited_since(self, turn: int) -> bool:
        """Whether the agent has changed a file in that turn or a later one."""
        with self.state() as state:
            if state.in_place and state.changed:
                return True
            return any(move.turn is not None and move.turn >= turn for move in state.moves)

    def read(self, path: str) -> bytes | None:
        """The file as head has it, or a link's target."""
        with self.state() as state:
            entry = state.head.get(path)
        return self.contents.read(entry.digest) if entry else None

    def patch(self) -> bytes:
        with self.state() as state:
            edits = state.edits()
        return b"".join(FileDiff(path, edit, self.contents.read).patch() for path, edit in edits.items())

    def diff(self, paths: Sequence[str] = ()) -> Diff:
        """For showing to the user: `apply` is held to what it returns."""
        with self._up_to_date(paths) as (state, select, edits):
            self._shown.note(edits, select)
            return Diff(
                files=file_diffs(edits, self.contents.read),
                conflicts={path: state.conflicts[path] for path in select(state.conflicts)},
                left_out={path: state.left_out[path] for path in select(state.left_out)},
                withheld={path: state.withheld[path] for path in select(state.withheld)},
                in_place=state.in_place,
            )

    def apply(
        self, paths: Sequence[str] = (), *, markers: bool = False, unattended: bool = False
    ) -> tuple[FileDiff, ...]:
        """Writes the changes to the project, or raises `ApplyRefused`. Returns what it wrote.

        `markers` accepts conflicts as they stand. `unattended` means that nobody has reviewed anything.
        """
        with self._up_to_date(paths) as (state, select, edits):
            conflicts, files = select(state.conflicts), file_diffs(edits, self.contents.read)
            if state.in_place or not (edits or conflicts):
                return ()
            if conflicts and not markers:
                raise _conflicts_refusal(conflicts)
            if unattended:
                self._check_unattended(files)
            else:
                self._shown.check(edits, select)
            self.journal.write(self.project.root, edits, self.state_dir)
            step = applied_step(edits)
            step.conflicts = dict.fromkeys(conflicts)
            self._ledger.record(step, durable=True)
            self.journal.done()
            self._shown.forget(edits, none_left=not state.changed)
            return files

    def discard(self, paths: Sequence[str] = ()) -> tuple[str, ...]:
        """Makes head equal to base, for all paths or the named ones. Returns the paths that it reset."""
        with self.journal.project_lock(), self._ledger.writing() as state:
            if state.in_place and state.changed:
                raise UsageError(
                    "These changes were made with --in-place, so the project already holds them. "
                    "Revert them with git, or with `llmfun diff | git apply -R`."
                )
            select = self._selector(state, paths)
            conflicts = select(state.conflicts)
            delta = {path: state.base.get(path) for path in select(state.changed)}
            # A file cannot come back where the agent has made a folder, nor the other way round.
            blocking = selected(state.changed, clashes(state.head, delta))
            delta |= {path: None for path in blocking if path not in state.base}
            matches = {} if paths else state.disowned_workareas()
            self._ledger.record(LogRecord(head=delta, conflicts=dict.fromkeys(conflicts), matches=matches))
            self._shown.forget(delta, none_left=not state.changed)
            return tuple(sorted({*delta, *conflicts}))

    def fork(self, state_dir: Path) -> "ChangeSet":
        """For a subagent: its base and head start as this head, and the project never flows into it."""
        child = ChangeSet(self.project, state_dir, self.config, contents=self.contents)
        self.timeline.copy_to(child.timeline)
        return child

    def merge_from(self, child: "ChangeSet") -> tuple[str, ...]:
        """Merges what a fork has done since it was made or last merged. Returns the paths that conflict."""
        return self.timeline.merge_from(child.timeline)

    def close(self) -> None:
        """Lets `prune` compact the content store. Forks share it, so close only the first of them."""
        self.contents.close()

    @contextmanager
    def _up_to_date(self, paths: Sequence[str]) -> Iterator[tuple[ChangeState, Select, Edits]]:
        with self.journal.project_lock():
            self.timeline.flow_in()
            with self._ledger.writing() as state:
                select, edits = self._selector(state, paths), state.edits()
                yield state, select, {path: edits[path] for path in select(edits)}

    def _selector(self, state: ChangeState, paths: Sequence[str]) -> Select:
        names = {"" if path == "." else path.rstrip("/") for path in paths}
        if not names or "" in names:
            return sorted
        known = (*state.changed, *state.conflicts, *state.left_out, *state.withheld, *state.head)
        if unknown := sorted(name for name in names if not any(is_under(path, name) for path in known)):
            raise UsageError(f"No file matches {listed(unknown)}. `llmfun diff --stat` lists the changes.")
        names |= {state.conflicts[path] for path in selected(state.conflicts, names)} - {""}
        names |= {path for path, beside in state.conflicts.items() if beside in names}
        return partial(selected, names=names)

    def _check_unattended(self, files: Sequence[FileDiff]) -> None:
        advice = "Review them with `llmfun diff`, then run `llmfun apply`."
        if called_out := [f"{shown(file.path)} ({file.call_out})" for file in files if file.call_out]:
            raise ApplyRefused(
                f"Nothing was applied: some changes need a look: {listed(called_out)}. {advice}"
            )
        if earlier := [file.path for file in files if file.path in (self.timeline.inherited or ())]:
            raise ApplyRefused(
                f"Nothing was applied: earlier runs left changes to {listed(earlier)}. {advice}"
            )


def _conflicts_refusal(paths: Sequence[str]) -> ApplyRefused:
    return ApplyRefused(
        f"Nothing was written: the agent's changes conflict with other edits to {listed(paths)}. "
        "`llmfun discard PATH` keeps the project's version; `llmfun apply --markers` writes both."
    )
