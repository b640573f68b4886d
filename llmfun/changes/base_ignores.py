"""The ignore rules that judge an agent's new files. They are base's, so it cannot hide its edits."""

from collections.abc import Set
from functools import cache
from pathlib import Path

from llmfun.changes.blobs import BlobStore
from llmfun.changes.snapshot import LINK, Delta
from llmfun.changes.state import ChangeState
from llmfun.config.sections.workarea import WorkareaConfig
from llmfun.project.ignore import IgnoreRules
from llmfun.project.paths import folders_of


class BaseIgnores:
    def __init__(self, root: Path, settings: WorkareaConfig, blobs: BlobStore, private: Set[str]) -> None:
        self._root, self._settings, self._blobs, self._private = root, settings, blobs, private
        self._latest: tuple[ChangeState, object, IgnoreRules] | None = None

    def ignores(self, state: ChangeState, path: str) -> bool:
        """Returns True if a file at this path would stay out of the changes."""
        if path in state.head or path in state.base:
            return False
        if not self._latest or self._latest[0] is not state or self._latest[1] != state.rules_version:
            self._latest = state, state.rules_version, self.rules(state, {})
        return self._latest[2].ignores(path)

    def rules(self, state: ChangeState, edited: Delta) -> IgnoreRules:
        """Returns the rules of base's ignore files, with `edited` ones in their place."""

        def read(path: str) -> bytes:
            entry = edited.get(path, state.base.get(path))
            return self._blobs.read(entry.digest) if entry and entry.kind != LINK else b""

        @cache
        def tracked_folders() -> set[str]:
            return folders_of(path for path in state.base if not rules.includes(path))

        private = state.private | self._private
        rules = IgnoreRules(
            self._root,
            self._settings,
            read,
            private,
            lambda name: name in tracked_folders(),
            for_workarea=True,
        )
        return rules
