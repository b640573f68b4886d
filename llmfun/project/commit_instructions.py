"""`--instructions-from`: a commit's instructions stand in for the checkout's, from a temporary copy."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from llmfun.config.loader import LoadedConfig
from llmfun.config.resources import user_config_dir, user_data_dir
from llmfun.config.schema import Config
from llmfun.config.source import CopiedInstructions
from llmfun.config.trust import PROJECT_SKILL_FOLDERS, dockerfiles_in
from llmfun.errors import UnsafeFile, UsageError
from llmfun.project.git.commit_export import MAX_FILE_BYTES, MAX_PATHS, CommitExport
from llmfun.project.git.commit_files import CommitFiles
from llmfun.project.git.revisions import checkout_for, reading, resolve_commit
from llmfun.project.guides import folders_above
from llmfun.project.hidden import hidden_patterns
from llmfun.project.instruction_files import GUIDES, READ_BY_DEFAULT
from llmfun.project.paths import is_under, listed, shown
from llmfun.safefs import fold, holds_home, read_regular

_NOISE = (".git", "__pycache__", "node_modules", ".venv", ".DS_Store")


class CommitInstructions(CopiedInstructions):
    """Copies each path when it is first asked for. The copy is removed with this object."""

    def __init__(self, project: Path, ref: str) -> None:
        self._project, self._checkout = project, checkout_for(project, "--instructions-from")
        self.commit = resolve_commit(self._checkout, ref, as_base=True)
        temporary = tempfile.mkdtemp(prefix="llmfun-instructions-")
        weakref.finalize(self, shutil.rmtree, temporary, ignore_errors=True)
        self._top = Path(os.path.realpath(temporary), self.commit[:12])
        # In a checkout of the home folder, the files around the project are the user's own.
        root = project if holds_home(self._checkout.root) else self._checkout.root
        name = self.commit[:12] if self.commit.startswith(ref) else f"{shown(ref)} ({self.commit[:12]})"
        super().__init__(root, self._top / root.relative_to(self._checkout.root), name)
        self.place(project).mkdir(parents=True)
        self._export = CommitExport(self._checkout, self.commit, self._top)
        self._reported: set[str] = set()

    def locate(self, path: Path) -> Path:
        if (placed := self.place(path)).is_relative_to(self._top):
            self._export.add(self._name(placed))
        return placed

    def holds(self, path: Path) -> bool:
        if not (placed := self.place(path)).is_relative_to(self._top):
            return False
        name = self._name(placed)
        return self._export.covers(name) or any(is_under(each, name) for each in self._export.wanted)

    def complete(self, loaded: LoadedConfig) -> LoadedConfig:
        """Copies what the loaded settings lead to, and keeps the checkout out of the user's own folders."""
        config, warnings = loaded.config, list(loaded.warnings)
        if loaded.use_project_files:
            self._export.add(*(self._name(self.place(self._project / name)) for name in READ_BY_DEFAULT))
            self._export.add(*self._other_guides())
        self._add_dockerfiles(config)
        homes = (Path.home() / folder for folder in PROJECT_SKILL_FOLDERS)
        for folder in (config.data_dir, user_config_dir(), user_data_dir(), *homes):
            if self._is_supplied(folder):
                raise UsageError(
                    f"The checkout tracks files in {folder}, which llmfun trusts as your own, so it could "
                    "get around --instructions-from. Keep that folder outside the checkout."
                )
        if not config.no_memory and (areas := [str(a) for a in config.memory_area if self._is_supplied(a)]):
            config = config.model_copy(update={"no_memory": True})
            warnings.append(f"Memory is off, because the checkout tracks files in {listed(areas)}.")
        return replace(loaded, config=self._with_hidden(config), warnings=(*warnings, *self.news()))

    def news(self) -> list[str]:
        """Returns warnings about the paths that were copied since the last call."""
        left_out = {path: why for path, why in self._export.left_out.items() if path not in self._reported}
        wanted = [path for path in self._export.wanted if path not in self._reported]
        self._reported.update(left_out, wanted)
        found = [
            f"{shown(path)} of {self.label} was left out, because {why}."
            for path, why in islice(left_out.items(), 8)
        ]
        checked = (name for path in wanted for name in self._differing(path))
        if names := sorted(set(islice(checked, MAX_PATHS)) - left_out.keys()):
            found.append(
                f"Instructions come from {self.label}. These differ in the checkout, where they are only "
                f"data: {listed(names)}."
            )
        return found

    def _name(self, placed: Path) -> str:
        return "/".join(placed.relative_to(self._top).parts)

    def _other_guides(self) -> list[str]:
        """Returns the guides above and below the project. Those that only the checkout has get a warning."""
        project = self._name(self.place(self._project))
        with reading(self._checkout, self.commit) as reader:
            files = CommitFiles(reader, self.commit).below(project)
            committed = [os.path.join(project, path) for path, _ in files]
        paths = (path for path in (*committed, *self._checkout.tracked()) if path.endswith(GUIDES))
        below = {path for path in paths if os.path.basename(path) in GUIDES and is_under(path, project)}
        above = (folder / name for folder in folders_above(self._project) for name in GUIDES)
        return [*(self._name(self.place(path)) for path in above), *sorted(below)]

    def _add_dockerfiles(self, config: Config) -> None:
        """Copies the build context of each environment that a copied file defines."""
        sandbox = config.sandbox_config
        own = sandbox.user_execution_environments_file or user_config_dir() / "execution_environments.yaml"
        for file in filter(None, (sandbox.system_execution_environments_file, own)):
            for path in dockerfiles_in(file) if file.is_file() else ():
                if path.is_relative_to(self._top):
                    self._export.add(self._name(path))
                    if not path.is_dir():
                        self._export.add(self._name(path.parent))
                elif self.place(path) != path:
                    raise UsageError(
                        f"{self.original(file)} names {path}, so an image would be built from the checkout "
                        f"and not from {self.label}. Define that environment in a file of the repository, "
                        "with a relative path."
                    )

    def _is_supplied(self, folder: Path) -> bool:
        """Returns True if the checkout tracks a file in the folder, or a link on the way to it."""
        if (placed := self.place(folder)) == folder:
            return False
        name = fold(self._name(placed))
        tracked = (fold(entry.path) for entry in self._checkout.index())
        return any(is_under(path, name) or is_under(name, path) for path in tracked)

    def _with_hidden(self, config: Config) -> Config:
        """Spells out the patterns of `hide` that name the project's folder, so that they cover the copy."""
        patterns, copy = [], self.place(self._project)
        for written in config.workarea_config.hide:
            known = hidden_patterns([written], copy)
            patterns += [written, *(p for p in hidden_patterns([written], self._project) if p not in known)]
        if tuple(patterns) == config.workarea_config.hide:
            return config
        return config.with_section("workarea_config", hide=tuple(patterns))

    def _differing(self, top: str) -> Iterator[str]:
        """Yields the paths at or below `top` that are not the same in the checkout. No link is followed."""
        pending, budget = [top], 2 * MAX_PATHS
        sides = (self._checkout.root, self._top)
        if any(os.path.realpath((side / top).parent) != str((side / top).parent) for side in sides):
            if len({os.path.relpath(os.path.realpath(side / top), side) for side in sides}) > 1:
                yield top
            return
        while pending and (budget := budget - 1):
            name = pending.pop()
            theirs, ours = (_state(side / name) for side in sides)
            if isinstance(theirs, set) or isinstance(ours, set):
                below = set[str]().union(*(each for each in (theirs, ours) if isinstance(each, set)))
                if all(each is None or isinstance(each, set) for each in (theirs, ours)):
                    pending += [os.path.join(name, each) for each in below if each not in _NOISE]
                    continue
            if theirs != ours:
                yield name


def _state(path: Path) -> set[str] | bytes | str | None:
    """Returns a folder's names, a file's bytes or a link's target. Line ends are evened out."""
    if not os.path.lexists(path):
        return None
    with suppress(OSError, UnsafeFile):
        if path.is_symlink():
            return f"link {path.readlink()}"
        if path.is_dir():
            return set(os.listdir(path))
        return read_regular(path, MAX_FILE_BYTES).replace(b"\r\n", b"\n")
    return "unreadable"
