"""Stops the host from reading files that are withheld from workareas, as a symlink can point to any file."""

import os
from functools import cached_property
from pathlib import Path

from llmfun.config.schema import Config
from llmfun.config.trust import PROJECT_SKILL_FOLDERS
from llmfun.errors import UnsafeFile
from llmfun.project.excludes import read_ignore_file
from llmfun.project.ignore import IgnoreRules, looks_secret
from llmfun.project.listing import inside, list_files
from llmfun.project.paths import is_under
from llmfun.project.patterns import levels


class Withheld:
    def __init__(self, root: Path, config: Config) -> None:
        self._root = Path(os.path.realpath(root))
        self._config = config

    def check(self, path: Path) -> None:
        """Raises `UnsafeFile` for a hidden or secret file, and for a link to an ignored one."""
        for name in inside(self._root, [path] if os.path.exists(path) else []):
            if self._is_doubtful(name, linked=self._root / name != path) and name not in self._admitted:
                raise UnsafeFile(
                    f"{name} is kept from workareas, so it was not read. "
                    "See workareaConfig.include and workareaConfig.hide."
                )

    def _is_doubtful(self, name: str, *, linked: bool) -> bool:
        """Returns True if deciding whether `name` may be read takes a walk of the project, which is rare.

        A link into a skill folder is allowed without one, as people often keep their skills out of git.
        """
        if any(self._rules.hides(step) or looks_secret(step) for step in levels(name)):
            return True
        return linked and not any(is_under(name, folder) for folder in PROJECT_SKILL_FOLDERS)

    @cached_property
    def _rules(self) -> IgnoreRules:
        private = inside(self._root, [self._config.data_dir])
        return IgnoreRules(
            self._root,
            self._config.workarea_config,
            lambda name: read_ignore_file(self._root / name),
            private,
        )

    @cached_property
    def _admitted(self) -> frozenset[str]:
        return frozenset(list_files(self._root, self._config).files)
