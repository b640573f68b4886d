"""Reads the project as it is now, either whole or only as far as it bears on the unapplied work."""

from collections.abc import Set
from typing import NamedTuple, Self

from llmfun.changes.blobs import BlobStore
from llmfun.changes.capture import capture
from llmfun.changes.reviewing.changed_tests import consulted
from llmfun.changes.snapshot import Delta, Snapshot
from llmfun.changes.state import ChangeState
from llmfun.config.schema import Config
from llmfun.project.listing import Listing, list_files
from llmfun.project.paths import folders_of
from llmfun.project.root import Project


class ProjectReader(NamedTuple):
    """Holds copies of what it needs from the change log, so that the log stays unlocked while it reads."""

    known: Snapshot
    private: Set[str]
    written: Delta
    assumed: Set[str] = frozenset()  # If such a file is still there, it is taken to be as base has it.

    @classmethod
    def of_all(cls, state: ChangeState, private: Set[str]) -> Self:
        # A file that the agent edited stays part of the project if it was away for a while.
        edited = {path: layers[0].base for path, layers in state.work.items() if layers[0].base}
        written = {path: state.head.get(path) for path in state.changed}
        return cls(edited | state.base, state.private | private, written)

    @classmethod
    def of_work(cls, state: ChangeState, private: Set[str], committed: Set[str]) -> Self:
        """Returns a reader that sees every name, but skips the files that are not in the work or its commits.

        Head is merged path by path, and the other files count only by their names, in clashes with folders
        and in naming a conflict's other version. So no edit to their contents can alter the changes.
        """
        touched = {*state.work, *state.changed, *state.conflicts, *state.conflicts.values(), *committed}
        touched |= folders_of(touched)  # A file in a folder's way is moved aside, with its contents.
        assumed = state.base.keys() - touched - consulted(state.base, touched)
        return cls.of_all(state, private)._replace(assumed=assumed)

    def read(
        self, project: Project, config: Config, blobs: BlobStore, offered: Listing | None = None
    ) -> tuple[Snapshot, Listing]:
        """Returns the snapshot and its listing, which is the `offered` one if that admits the same files."""
        if offered and offered.covers(self.known, self.private):
            listing = offered
        else:
            listing = list_files(project.root, config, self.known, self.private, self.assumed)
        return capture(project, listing, blobs, self.known, self.written), listing
