"""The project: which host folder it is, and where llmfun keeps its data about it."""

import hashlib
import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from llmfun.errors import StoreError, UsageError
from llmfun.project.git.checkout import enclosing_checkout

_PROJECTS = "projects"


class Project:
    def __init__(self, root: Path, data_dir: Path) -> None:
        self.root = Path(os.path.realpath(root))
        self.data_dir = Path(os.path.realpath(data_dir))
        self.key = _key(self.root)

    @cached_property
    def store_dir(self) -> Path:
        folder = self.data_dir / _PROJECTS / self.key
        try:
            for level in (self.data_dir, folder.parent, folder):
                level.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot make {folder}: {error.strerror}. Set LLMFUN_DATA_DIR to a folder that you can write."
            ) from error
        return folder

    def branch(self) -> str | None:
        """Returns the current branch, or None outside a git checkout and on a detached HEAD."""
        checkout = enclosing_checkout(self.root)
        return checkout.branch() if checkout else None

    def elsewhere(self) -> str | None:
        """Returns a sentence that names the root, or None if that is the current folder."""
        with suppress(FileNotFoundError):
            if self.root == Path.cwd():
                return None
        return f"The project is {self.root}, not the current folder. `-w .` chooses this one."


def find_project(given: Path | None, data_dir: Path) -> Path:
    """Returns the given folder, else the nearest enclosing project, else the current folder.

    The search ends at a git root, so a stranger's checkout never brings in the files around it.
    """
    if given is not None:
        if not given.is_dir():
            raise UsageError(f"The project {given} is not a folder. Give -w a folder that exists.")
        return given.resolve()
    here = _current_folder()
    too_wide = (Path(here.anchor), Path.home().resolve())
    if here in too_wide:
        raise UsageError(f"{here} is too wide to be a project. Change to a project's folder, or pass -w DIR.")
    for folder in (here, *here.parents):
        # Any command may make the project's store, but only a run leaves a chat session in it.
        if folder not in too_wide and any((data_dir / _PROJECTS / _key(folder)).glob("chat/*")):
            return folder
        if os.path.lexists(folder / ".git"):
            break
    return here


def store_dirs(data_dir: Path) -> list[Path]:
    return sorted(folder for folder in (data_dir / _PROJECTS).glob("*") if folder.is_dir())


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError as error:
        raise UsageError("The current folder no longer exists. Change folder, or pass -w DIR.") from error


def _key(root: Path) -> str:
    """Makes a name for the project that is readable, unique, and valid in the name of a Docker volume."""
    name = re.sub("[^a-z0-9]+", "-", root.name.lower())[:24].strip("-") or "project"
    return f"{name}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"
