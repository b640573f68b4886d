"""Finds a project's guides for coding agents: each folder's AGENTS.md, or else its CLAUDE.md."""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from llmfun import logs
from llmfun.config.loader import LoadedConfig
from llmfun.errors import LlmfunError
from llmfun.project.git.checkout import enclosing_checkout
from llmfun.project.instruction_files import GUIDES
from llmfun.project.paths import shown
from llmfun.project.secrets import Withheld
from llmfun.safefs import read_inside
from llmfun.text import decode_text


@dataclass(frozen=True)
class Guide:
    path: str  # Relative to the project, so one above it starts with `..`.
    text: str

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)


def folders_above(project: Path) -> list[Path]:
    """Returns the folders from the git root down to the project's parent.

    There are none in a checkout of the home folder, whose files are about no project, or in one that
    another user made around the project, as anyone can in /tmp.
    """
    checkout = enclosing_checkout(project)
    # Unlike `holds_home`, this resolves links, as here a match means that less is read.
    if not checkout or Path(os.path.realpath(Path.home())).is_relative_to(checkout.root):
        return []
    if os.lstat(checkout.root / ".git").st_uid not in (os.getuid(), os.stat(project).st_uid):
        return []
    return [folder for folder in reversed(project.parents) if folder.is_relative_to(checkout.root)]


class Guides:
    """Reads each guide once, from the run's source of instructions and never from a workarea. Calls block."""

    def __init__(self, project: Path, loaded: LoadedConfig) -> None:
        self._project, self._config, self._source = project, loaded.config, loaded.source
        self._is_on = loaded.use_project_files
        self.are_in_workarea = not loaded.source.label  # Otherwise it may hold others, which are only data.
        self._nested: dict[str, Guide | None] = {}  # By folder.
        self._texts: dict[tuple[Path, str], str] = {}  # By root and real path, as links may share a file.
        self._withheld = cache(lambda root: Withheld(root, self._config))  # Each may walk the project.
        self._is_pinned = False
        self._lock = threading.Lock()

    @cached_property
    def top(self) -> list[Guide]:
        """The guides from the git root down to the project. Of equal ones, only the nearest counts."""
        above = folders_above(self._project)
        if above and self._source.label and self._source.place(above[0]) == above[0]:
            above = []  # The source holds only the project, and the disk must not stand in for it.
        with self._lock:
            found = [self._read(folder, above[0]) for folder in above]
            found.append(self._read(self._project, self._project))
        return list({guide.text: guide for guide in reversed(found) if guide}.values())[::-1]

    def nested(self, folders: Iterable[str]) -> list[Guide]:
        """Returns the guides of those folders of the project that have one, in the same order."""
        repeated = {guide.text for guide in self.top}
        with self._lock:
            self._withheld.cache_clear()  # The user may have changed what is ignored since the last call.
            found = [self._in(folder) for folder in folders]
        return [guide for guide in found if guide and guide.text not in repeated]

    def pin(self, folders: Iterable[str]) -> None:
        """Reads these folders' guides now, and no others later. An agent in place could write one."""
        with self._lock:
            if not self._is_pinned and self.are_in_workarea:
                for folder in folders:
                    self._in(folder)
                self._is_pinned = True

    def _in(self, folder: str) -> Guide | None:
        if folder not in self._nested and not self._is_pinned:
            self._nested[folder] = self._read(self._project / folder, self._project)
        return self._nested.get(folder)

    def _read(self, folder: Path, root: Path) -> Guide | None:
        """Reads a folder's guide, which no link may lead out of `root`."""
        for name in GUIDES if self._is_on else ():
            path = os.path.relpath(folder / name, self._project)
            try:
                if os.path.lexists(file := self._source.locate(folder / name)):
                    return Guide(path, text) if (text := self._text(file, root)) else None
            except FileNotFoundError:  # A link to nothing.
                continue
            except (LlmfunError, OSError) as error:
                logs.warning(f"{shown(path)} was left out of the prompt: {error}")
                break
        return None

    def _text(self, file: Path, root: Path) -> str:
        placed, real = self._source.place(root), os.path.realpath(file)
        if real in (str(file.with_name(name)) for name in GUIDES):
            file = Path(real)  # It counts as it would without the link, which spares a walk of the project.
        # `hide` is written for the project, into which a link from above may lead.
        for each in dict.fromkeys((placed, self._source.place(self._project))):
            self._withheld(each).check(file)
        if (placed, real) not in self._texts:
            self._texts[placed, real] = decode_text(read_inside(placed, file.relative_to(placed))).strip()
        return self._texts[placed, real]
