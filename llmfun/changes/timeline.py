"""The moves of head: the user's edits flowing in, the agent's arriving, undo, and merges from subagents."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from llmfun.changes.blobs import BlobStore
from llmfun.changes.capture import capture
from llmfun.changes.lines import has_markers
from llmfun.changes.log import ChangeLog, ChangeState, LogRecord
from llmfun.changes.merge import Sides, merge
from llmfun.changes.snapshot import LINK, Edit, Edits, Snapshot, TreeEntry, delta_between, edits_to, update
from llmfun.config.schema import Config
from llmfun.errors import UnsafeFile, UsageError
from llmfun.project.ignore import IgnoreRules
from llmfun.project.listing import SECRET, Listing, list_files
from llmfun.project.paths import listed
from llmfun.project.root import Project
from llmfun.safefs import read_regular

_FLOW_IN = Sides("agent", "project", theirs_stays=True)
_CHECKPOINT = Sides("project", "agent")
_UNDO = Sides("current", "before the turn")
_SUBAGENT = Sides("agent", "subagent")


class Timeline:
    """Methods that read the project expect the caller to hold its lock."""

    def __init__(
        self, project: Project, state_dir: Path, config: Config, contents: BlobStore, private: Sequence[str]
    ) -> None:
        self.ledger = ChangeLog(state_dir)
        self.turn: int | None = None  # The turn whose undo will reverse the edits that arrive now.
        self.inherited: set[str] | None = None  # The changes that were there before this run's first turn.
        self.listing: Listing | None = None  # From the last look at the project.
        self._project, self._config, self._contents = project, config, contents
        self._private = set(private)
        self._earlier_turn: int | None = None  # The last turn of the run before this one.
        self._rules: tuple[object, IgnoreRules] | None = None

    def begin_turn(self, turn: int) -> tuple[str, ...]:
        conflicts = self.begin_work()
        with self.ledger.writing() as state:
            if self.inherited is None:
                self.inherited, self._earlier_turn = set(state.changed), state.last_turn
            self.ledger.record(LogRecord(began=turn))
        self.turn = turn
        return conflicts

    def begin_work(self) -> tuple[str, ...]:
        self._leave_in_place()
        conflicts = self.flow_in()
        if self._config.sandbox_config.in_place:
            self._enter_in_place()
        return conflicts

    def _leave_in_place(self) -> None:
        """Edits made in place are in the project already, so they stop being changes when new work starts."""
        with self.ledger.writing() as state:
            if state.in_place:
                made = {path: state.head.get(path) for path in state.changed}
                self.ledger.record(LogRecord(base=made, in_place=False))

    def _enter_in_place(self) -> None:
        with self.ledger.writing() as state:
            if state.changed and not state.forked:
                raise UsageError(
                    f"--in-place cannot continue a chat session with unapplied changes "
                    f"({listed(sorted(state.changed))}). Apply or discard them first, or pass --new."
                )
            self.ledger.record(LogRecord(in_place=True))

    def flow_in(self) -> tuple[str, ...]:
        with self.ledger.reading() as state:
            if state.forked or state.in_place:
                return ()
        seen, withheld = self._capture()
        with self.ledger.writing() as state:
            delta = delta_between(state.base, seen)
            untouched = not state.changed
            step = (
                LogRecord(head=delta)
                if untouched
                else self._merge(state, edits_to(state.base, delta), _FLOW_IN)
            )
            step.base, step.private = delta, tuple(self._private - state.private)
            if delta or step.private or withheld != state.withheld or not state.base_version:
                step.withheld = withheld
                self.ledger.record(step)
            return step.new_conflicts

    def capture_in_place(self) -> None:
        """The checkpoint of `--in-place`, where the project is the workarea."""
        seen, _ = self._capture()
        with self.ledger.writing() as state:
            if delta := delta_between(state.head, seen):
                self.ledger.record(LogRecord(head=delta))

    def checkpoint_step(self, state: ChangeState, edits: Edits, *, leftover: bool) -> LogRecord:
        """Merges what the agent did in a workarea into head, which may have moved since.

        `leftover` edits are those of an earlier run that was killed before its checkpoint.
        """
        step = self._merge(state, edits, _CHECKPOINT)
        step.turn = self._earlier_turn if leftover else self.turn
        if leftover and self.inherited is not None:
            self.inherited.update(edits)
        return step

    def undo(self, turn: int) -> tuple[str, ...]:
        with self.ledger.writing() as state:
            if turn in state.in_place_turns:
                raise UsageError(
                    "That turn ran with --in-place, and undo never touches the project. Revert it with "
                    "git, or with `llmfun diff | git apply -R`."
                )
            if turn in state.undone:
                return ()
            head = dict(state.head)
            conflicts: dict[str, str | None] = {}
            for edits in _reversals(state, turn):
                step = self._merge(ChangeState(head=head, conflicts=state.conflicts), edits, _UNDO)
                update(head, step.head)
                conflicts.update(step.conflicts)
            step = LogRecord(head=delta_between(state.head, head), conflicts=conflicts, undone=turn)
            step.matches = state.disowned_workareas()
            self.ledger.record(step)
            return step.new_conflicts

    def copy_to(self, child: "Timeline") -> None:
        with self.ledger.reading() as state:
            head, private, withheld = dict(state.head), tuple(state.private), state.withheld
        with child.ledger.writing() as state:
            base, moved = delta_between(state.base, head), delta_between(state.head, head)
            step = LogRecord(
                base, base if moved == base else moved, private=private, withheld=withheld, forked=True
            )
            child.ledger.record(step)
        child.listing = self.listing

    def merge_from(self, child: "Timeline") -> tuple[str, ...]:
        with child.ledger.writing() as theirs:
            edits = theirs.edits()
            with self.ledger.writing() as state:
                step = self._merge(state, edits, _SUBAGENT)
                step.conflicts = {**step.conflicts, **theirs.conflicts}
                step.turn, step.left_out = self.turn, dict(theirs.left_out)
                self.ledger.record(step)
            merged = {path: edit.new for path, edit in edits.items()}
            child.ledger.record(LogRecord(base=merged, conflicts=dict.fromkeys(theirs.conflicts)))
        return step.new_conflicts

    def keep_private(self, path: str) -> None:
        with self.ledger.writing() as state:
            if path not in state.private:
                self.ledger.record(LogRecord(private=(path,)))

    def rules(self, state: ChangeState) -> IgnoreRules:
        """New paths are judged by base's ignore files, so the agent cannot hide its edits from the diff."""
        key = (id(state), state.rules_version)
        if not self._rules or self._rules[0] != key:

            def read(path: str) -> bytes:
                entry = state.base.get(path)
                return self._contents.read(entry.digest) if entry and entry.kind != LINK else b""

            private = state.private | self._private
            self._rules = key, IgnoreRules(self._project.root, self._config.workarea_config, read, private)
        return self._rules[1]

    def _capture(self) -> tuple[Snapshot, Mapping[str, str]]:
        with self.ledger.reading() as state:
            base, private = dict(state.base), state.private | self._private
            written = {path: state.head.get(path) for path in state.changed}
        listing = list_files(self._project.root, self._config, base, private)
        seen = capture(self._project, listing, self._contents, base)
        for path, reason in list(listing.withheld.items()):
            known = filter(None, (base.get(path), written.get(path)) if reason == SECRET else ())
            if entry := next((entry for entry in known if self._is_unchanged(path, entry)), None):
                seen[path] = entry
                del listing.withheld[path]
        self.listing = listing
        return seen, listing.withheld

    def _is_unchanged(self, path: str, entry: TreeEntry) -> bool:
        """A file of the agent's with a secret's name tells it nothing new until the user edits it."""
        try:
            return hashlib.sha256(read_regular(self._project.root / path)).digest() == entry.digest
        except (OSError, UnsafeFile):
            return False

    def _merge(self, state: ChangeState, edits: Edits, sides: Sides) -> LogRecord:
        merged = merge(state.head, edits, self._contents.read, sides)
        for text in merged.texts:
            self._contents.add(text)
        resolved = [path for path in state.conflicts if self._is_resolved(state, path, merged.delta)]
        delta = {path: entry for path, entry in merged.delta.items() if state.head.get(path) != entry}
        return LogRecord(head=delta, conflicts={**dict.fromkeys(resolved), **merged.conflicts})

    def _is_resolved(self, state: ChangeState, path: str, delta: Mapping[str, TreeEntry | None]) -> bool:
        """An edit ends a conflict by taking the markers out, or by removing the version put beside it."""
        if beside := state.conflicts[path]:
            return beside in delta and not delta[beside]
        old, new = state.head.get(path), delta.get(path)
        if path not in delta or not old or not has_markers(self._contents.read(old.digest)):
            return False
        return new is not None and not has_markers(self._contents.read(new.digest))


def _reversals(state: ChangeState, turn: int) -> Iterator[Edits]:
    """The turn's own moves, reversed, newest first. Edits that flowed in between them are not the turn's."""
    run: dict[str, Edit] = {}
    for move in reversed(state.moves):
        if move.turn == turn:
            for path, new in move.new.items():
                run[path] = Edit(run[path].old if path in run else new, move.old.get(path))
        elif run and not run.keys().isdisjoint(move.new):
            yield {path: edit for path, edit in run.items() if edit.old != edit.new}
            run = {}
    yield {path: edit for path, edit in run.items() if edit.old != edit.new}
