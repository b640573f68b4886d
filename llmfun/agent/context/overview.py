"""What the system prompt says of the user's files. It is read on the host, so it waits for no container."""

import json
import re
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from llmfun import logs
from llmfun.agent.context.detected_tests import detected_test_command
from llmfun.config.prompts import Prompts
from llmfun.config.schema import Config
from llmfun.environments.languages import TOOLCHAINS
from llmfun.errors import LlmfunError, UsageError
from llmfun.project.git.checkout import enclosing_checkout
from llmfun.project.ignore import IgnoreRules
from llmfun.project.listing import Listing, list_files
from llmfun.project.paths import shown
from llmfun.project.patterns import levels
from llmfun.project.root import Project
from llmfun.text import size_of

_TOP_LEVEL_BYTES = 340
_UNCOMMITTED_BYTES = 160
_SMALL_FILE_LIST_BYTES = 450
_NAME_CHARACTERS = 80
_BUILD_FILES = {"Makefile", *(name for each in TOOLCHAINS for name in each.markers.split())}
_SRC_PACKAGE = re.compile(r"src/.*__init__\.py")
_PLAIN = re.compile(r"[\w.+@/-]+")


@dataclass
class Overview:
    """The project's files at one moment. Each fact is worked out once, on first use, which blocks."""

    project: Project
    config: Config
    private: Collection[str] = ()  # The files that the run writes.
    is_inherited: bool = False  # The agent starts from another's work, which the user's checkout lacks.

    @cached_property
    def _listing(self) -> Listing | None:
        with suppress(UsageError):  # Too large to copy in, which the turn is about to report.
            return list_files(self.project.root, self.config, private=self.private)
        return None

    @cached_property
    def _files(self) -> dict[str, bool] | None:
        """Whether each file is a regular one, by path. It takes a fraction of the listing's memory."""
        if not self._listing:
            return None
        return {path: stat.S_ISREG(each.mode) for path, each in self._listing.files.items()}

    @property
    def paths(self) -> Collection[str]:
        return self._files or ()

    def take_listing(self) -> Listing | None:
        """Gives the listing away, once. Call it after `describe`, which is the last to need it."""
        listing, self._listing = self._listing, None
        return listing

    def describe(self, prompts: Prompts) -> str:
        if self._files is None:
            return ""
        tops = {"".join(path.partition("/")[:2]) for path in self.paths}
        ranked = sorted(tops, key=lambda name: (name.startswith("."), _rank(name), name))
        return prompts.render("PROJECT.md", files=_names(ranked, _TOP_LEVEL_BYTES), git=self._git)

    def shallowest(self) -> str:
        """Lists as many of the project's paths as fit a small model's prompt."""
        if self._files is None:
            return "too many to list"
        ranked = sorted(self.paths, key=lambda path: (path.startswith("."), path.count("/"), path))
        return _names(ranked, _SMALL_FILE_LIST_BYTES)

    @cached_property
    def test_command(self) -> str:
        """Runs the tests without setup. It is empty if there is no such command."""
        cache = self.project.store_dir / "test_command.json"
        regular = {path for path, is_regular in (self._files or {}).items() if is_regular}
        return detected_test_command(self.project.root, regular, cache) if regular else ""

    @property
    def has_src_layout(self) -> bool:
        """Whether Python finds the project's packages only in `src`."""
        packages = (path.count("/") for path in filter(_SRC_PACKAGE.fullmatch, self.paths))
        return min(packages, default=0) == 2

    @cached_property
    def _git(self) -> str:
        if not (self._listing and (checkout := enclosing_checkout(self.project.root))):
            return "no repository"
        if self.is_inherited:
            return "ask git, as your copy also has the work of the agents before you"
        branch = f"branch {_quoted(name)}" if (name := checkout.branch()) else "detached HEAD"
        if not (commit := checkout.head()):
            return f"{branch}, no commit yet"
        from llmfun.project.uncommitted import uncommitted

        try:
            paths = uncommitted(self.project.root, checkout, commit, self._listing)
        except (LlmfunError, OSError) as error:
            logs.debug(f"The prompt does not say what is uncommitted: {error}")
            return branch
        if paths is None:
            return branch
        if paths := self._without_hidden(paths):
            return f"{branch}, with uncommitted changes to {_names(paths, _UNCOMMITTED_BYTES)}"
        return f"{branch}, nothing uncommitted"

    def _without_hidden(self, paths: Sequence[str]) -> list[str]:
        """Drops the hidden files that were deleted, which the listing could not judge."""
        rules = IgnoreRules(self.project.root, self.config.workarea_config, lambda _: b"", self.private)
        return [path for path in paths if not any(map(rules.hides, levels(path)))]


def _rank(name: str) -> int:
    """Puts build files first, so that many folders cannot crowd them out, and then folders."""
    return 0 if name in _BUILD_FILES else 1 if name.endswith("/") else 2


def _names(paths: Sequence[str], room: int) -> str:
    names: list[str] = []
    for name in map(_quoted, paths):
        if (room := room - size_of(name) - 2) < 0:
            return f"{', '.join(names) or '…'} and {len(paths) - len(names):,} more"
        names.append(name)
    return ", ".join(names) or "none yet"


def _quoted(name: str) -> str:
    """Keeps a name that the project chose from reading as a sentence or a line of the prompt."""
    name = name if len(name) <= _NAME_CHARACTERS else f"{name[:_NAME_CHARACTERS]}…"
    return name if _PLAIN.fullmatch(name) else json.dumps(shown(name), ensure_ascii=False)
