"""The first step of every command: find the project, then load the settings that apply to it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from llmfun import logs
from llmfun.config.loader import LoadedConfig, instructions_ref, load_config, user_config, user_config_file
from llmfun.config.schema import Config
from llmfun.config.upstream import WORKAREA_FOLDERS
from llmfun.errors import UsageError
from llmfun.project.git.checkout import enclosing_checkout
from llmfun.project.root import Project, find_project
from llmfun.safefs import holds_home, typed_path
from llmfun.sessions.store import SessionStore


@dataclass(frozen=True)
class Invocation:
    project: Project
    loaded: LoadedConfig

    def __post_init__(self) -> None:
        if self.config.instructions_from and not self.loaded.source.label:
            raise UsageError(
                f"instructionsFrom ({self.loaded.origin('instructionsFrom')}) cannot be followed here, as "
                "the project's git history is not at hand. Remove that setting."
            )

    @classmethod
    def load(
        cls,
        folder: Path | None = None,
        *,
        config_file: Path | None = None,
        trusted_config: bool = False,
        no_cwd_config: bool = False,
        flags: Mapping[str, object] | None = None,
    ) -> "Invocation":
        """Finds the project and loads its settings. `flags` has dotted keys, and overrides other layers."""
        if instructions_ref(
            flags or {}, _own(config_file)
        ):  # A checkout's files must not choose the project.
            user = user_config(_own(config_file), user_file=bool(_own(user_config_file())))
        else:
            user = user_config(config_file)
        if not folder and user.work_area:
            _make_upstreams_workarea(user.work_area)
        root = find_project(folder or user.work_area, user.data_dir)
        invocation = cls.for_project(
            root,
            config_file=config_file,
            trusted_config=trusted_config,
            no_cwd_config=no_cwd_config,
            flags=flags,
        )
        named = invocation.config.work_area
        if invocation.loaded.source.label and not folder and named and named.resolve() != root:
            raise UsageError(
                f"With --instructions-from, a file in a checkout cannot choose the project. Pass -w {named}."
            )
        for warning in invocation.loaded.warnings:
            logs.warning(warning)
        return invocation

    @classmethod
    def for_project(
        cls,
        root: Path,
        *,
        config_file: Path | None = None,
        trusted_config: bool = False,
        no_cwd_config: bool = False,
        flags: Mapping[str, object] | None = None,
    ) -> "Invocation":
        """Loads the settings for a project that is already known. The caller shows the warnings."""
        load = partial(
            load_config,
            config_file=config_file,
            project=root,
            trusted_config=trusted_config,
            no_cwd_config=no_cwd_config,
        )
        if not (ref := instructions_ref(flags or {}, _own(config_file))):
            loaded = load(flags=flags)
            if not (ref := loaded.config.instructions_from):
                return cls(Project(root, loaded.config.data_dir), loaded)
        from llmfun.project.commit_instructions import CommitInstructions

        source = CommitInstructions(Path(os.path.realpath(root)), ref)
        loaded = load(flags=flags, source=source)
        # The commit's own settings may name another commit, or none.
        config = loaded.config.model_copy(update={"instructions_from": ref})
        return cls(Project(root, config.data_dir), source.complete(replace(loaded, config=config)))

    @property
    def config(self) -> Config:
        return self.loaded.config

    def with_config(self, config: Config) -> "Invocation":
        return replace(self, loaded=replace(self.loaded, config=config))

    @property
    def instructions_root(self) -> Path:
        """The folder that the project's AGENTS.md, skills and roles are read from."""
        return self.loaded.source.place(self.project.root)

    def instruction_file(self, path: Path) -> Path:
        """Returns where to read instructions that the user named, such as a pipeline or a task.

        With `--instructions-from`, a path in the checkout stands for the commit's file.
        """
        located = self.loaded.source.require(path)
        for warning in self.loaded.source.news():
            logs.warning(warning)
        return located

    @property
    def sessions(self) -> SessionStore:
        return SessionStore(self.project.store_dir, self.project.branch)


def _make_upstreams_workarea(folder: Path) -> None:
    """Makes only the folder that upstream's example names. Any other missing one is likelier a typo."""
    if folder.parts[-2:] == WORKAREA_FOLDERS and not os.path.lexists(folder):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make {folder}: {error.strerror}. Correct workArea.") from error
        logs.warning(f"workArea names {folder}, which was made as an empty project.")


def _own(file: Path | None) -> Path | None:
    """Returns a settings file, or None if it lies in a checkout, unless that is one of the home folder."""
    if file is None:
        return None
    typed = typed_path(file)
    checkouts = filter(None, map(enclosing_checkout, (typed.parent, Path(os.path.realpath(typed)).parent)))
    return file if all(holds_home(each.root) for each in checkouts) else None
