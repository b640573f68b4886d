"""Chooses which files under a path are indexed."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.project.excludes import read_ignore_file
from llmfun.project.ignore import IgnoreRules, looks_secret
from llmfun.project.listing import SECRET, inside, list_files
from llmfun.project.patterns import levels
from llmfun.project.root import Project
from llmfun.rag.records import Skip
from llmfun.safefs import names_git
from llmfun.text import storable

# Text that is neither source code nor documentation. An `include` pattern brings it in.
_GENERATED = re.compile(
    r"(\.(lock|sum|map|min\.js|min\.css|svg|csv|tsv|jsonl|ndjson|log|snap)|-lock\.(json|yaml))$",
    re.IGNORECASE,
)
_NO_LIMIT = 1 << 40
_ADVICE = {
    "secret": "If it is none, name it in workareaConfig.include.",
    "link": "Name the file that it points to.",
    "hidden": "It lies in .git, or workareaConfig.hide names it.",
}


@dataclass(frozen=True)
class Root:
    """A file or folder that the user named. Patterns are regular expressions, searched for in each name."""

    path: Path
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    removed: bool = False

    def __post_init__(self) -> None:
        if storable(str(self.path)) != str(self.path):
            raise UsageError(f"The name of {self.path} is not UTF-8, so it cannot be indexed. Rename it.")
        for pattern in (*self.include, *self.exclude):
            try:
                re.compile(pattern)
            except re.error as error:
                raise UsageError(
                    f"{pattern!r} is not a regular expression ({error}). For an extension, write '\\.md$'."
                ) from error

    def holds(self, key: str) -> bool:
        return key == str(self.path) or key.startswith(os.path.join(self.path, ""))

    def admits(self, name: str) -> bool:
        wanted = not self.include or any(re.search(pattern, name) for pattern in self.include)
        return wanted and not any(re.search(pattern, name) for pattern in self.exclude)


class Selector:
    """Chooses the files to index.

    Ignore files apply only below a named path, but secret and hidden files stay out even when named.
    """

    def __init__(self, project: Project, config: Config) -> None:
        self._project = project
        unlimited = dict.fromkeys(("max_files", "max_project_mb", "max_file_mb"), _NO_LIMIT)
        self._config = config.with_section("workarea_config", **unlimited)
        private = inside(project.root, [project.data_dir])
        self._rules = IgnoreRules(
            project.root,
            self._config.workarea_config,
            lambda path: read_ignore_file(project.root / path),
            private,
        )
        self.skips: dict[str, Skip] = {}

    def files(self, root: Root) -> Iterator[str]:
        """Yields the absolute paths to index, sorted."""
        # A root's own patterns replace those of the settings.
        default = self._config.rag_filter
        root = Root(root.path, root.include or default.include, root.exclude or default.exclude)
        for path, reason in self._candidates(root.path):
            name = path.removeprefix(f"{self._project.root}/")
            if not root.admits(name):
                continue
            if not root.include and path != str(root.path) and _GENERATED.search(name):
                reason = "generated"
            if reason := self._objection(name) or reason:
                self.skips[path] = Skip(reason, _ADVICE.get(reason, ""))
            else:
                yield path

    def _candidates(self, path: Path) -> Iterable[tuple[str, str]]:
        """Returns each file under `path`, with the reason to skip it, or "" if there is none."""
        if Path(os.path.realpath(path)) != path:
            return [(str(path), "link")]
        if not path.is_dir():
            return [(str(path), "")] if path.exists() else []
        name = "".join(inside(self._project.root, [path]))
        if name == "." or (name and not self._rules.ignores(f"{name}/")):
            return [pair for pair in self._project_files if pair[0].startswith(f"{path}/")]
        return self._listed(path)

    @cached_property
    def _project_files(self) -> list[tuple[str, str]]:
        return self._listed(self._project.root)

    def _listed(self, folder: Path) -> list[tuple[str, str]]:
        listing = list_files(folder, self._config)
        reasons = {
            name: "link" if stat.S_ISLNK(status.mode) else "" for name, status in listing.files.items()
        }
        reasons |= {
            name: "secret" if why == SECRET else "unreadable" for name, why in listing.withheld.items()
        }
        return sorted((os.path.join(folder, name), reason) for name, reason in reasons.items())

    def _objection(self, name: str) -> str:
        steps = levels(name.lstrip("/"))
        if storable(name) != name:
            return "unreadable"
        if names_git(name) or (name[0] != "/" and any(map(self._rules.hides, steps))):
            return "hidden"
        return "secret" if any(map(looks_secret, steps)) and not self._rules.includes(name) else ""
