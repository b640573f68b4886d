"""A project's installed skills: reads their folders, and changes them and the lock file all at once."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from llmfun.config.trust import PROJECT_SKILL_FOLDERS
from llmfun.errors import ApplyRefused
from llmfun.project.paths import shown
from llmfun.project.root import Project
from llmfun.skills.discovery import NOISE
from llmfun.skills.files import MAX_BYTES, MAX_FILES, SkillFile
from llmfun.skills.install.hashes import Files
from llmfun.skills.install.lock import EDITED, Entry, Lock
from llmfun.skills.install.tree import Node, folder_node, too_large

_STAGING = ".llmfun-installing"


@dataclass(frozen=True)
class Change:
    """What is to become of one skill. `new` is None for a removal, and `old` for a skill that is absent."""

    entry: Entry
    old: Files | None
    new: Files | None
    edited: str | None  # How `old` differs from its pin, if it does. It may then hold the user's work.

    @property
    def writes(self) -> bool:
        return self.old != self.new


class Installed:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.lock = Lock(project.root)
        self.folder = self._find_folder()

    def files(self, entry: Entry) -> Files | None:
        """Reads an installed skill, following no link. Returns None if it is absent.

        The path of anything but a file ends in a slash, so that it equals nothing in a source.
        """
        path = self.folder / entry.folder_name
        if not os.path.lexists(path):
            return None
        if path.is_symlink() or not path.is_dir():
            return {"/": SkillFile(b"This is a link or a file, and not a folder.\n")}
        files: dict[str, SkillFile] = {}
        pending: list[tuple[str, Node]] = [("", folder_node(path, lambda _: None))]
        size = count = 0
        while pending:
            name, node = pending.pop()
            if node.kind == "folder" and not f"/{name}".endswith("/.git"):
                inner = (each for each in node.children().items() if each[0] not in NOISE - {".git"})
                pending += [(f"{name}/{child}".lstrip("/"), each) for child, each in inner]
            else:
                kind = b"" if node.kind in ("file", "executable") else f"({node.kind}) ".encode()
                name += "/" * bool(kind)
                files[name] = SkillFile(kind + node.read(), node.kind == "executable")
                size += len(files[name].data)
            if (count := count + 1) > 2 * MAX_FILES or size > 2 * MAX_BYTES:
                raise too_large(str(path))
        return files or None

    def change(self, entry: Entry, new: Files | None) -> Change:
        old = self.files(entry)
        return Change(entry, old, new, None if old is None or old == new else self.edits(entry, old))

    def edits(self, entry: Entry, files: Files) -> str | None:
        """Says how an installed skill differs from its pin. Returns None if it does not."""
        # Only files are ever installed, so anything else is the user's, whatever a lock file pins.
        if not (locked := self.lock.get(entry.name)) or any(path.endswith("/") for path in files):
            return EDITED
        return None if locked.pins(files) else locked.difference(files)

    def is_source_of(self, entry: Entry) -> bool:
        """Returns True if a new entry's source lies in the folder that it would be installed as."""
        if entry.is_remote:
            return False
        source = os.path.realpath(self._project.root / entry.fields["source"] / entry.folder)
        return Path(source).is_relative_to(self.folder / entry.folder_name)

    def apply(self, changes: Sequence[Change]) -> dict[str, Path]:
        """Makes all of the changes or none. Returns where each edited skill's folder was saved, by name."""
        lock = self.lock.with_entries({c.entry.name: None if c.new is None else c.entry for c in changes})
        writing = [change for change in changes if change.writes]
        if self.lock.read() != self.lock.saved or any(self.files(c.entry) != c.old for c in writing):
            raise ApplyRefused("The skills or their lock file changed meanwhile. Run the command again.")
        # It lies beside the skills, where no client looks for one, and where a rename is possible.
        staging = self.folder.parent / _STAGING
        try:
            if lock is None and not writing:
                return {}  # What a killed install left is still deleted below.
            saved = {change.entry.name: self._save(change) for change in writing if change.edited}
            _delete(staging)
            (staging / "old").mkdir(parents=True)
            self.folder.mkdir(exist_ok=True)
            for change in writing:
                _write(staging / "new" / change.entry.folder_name, change.new or {})
            self._swap(staging, writing, lock)
        except OSError as error:
            where = shown(str(error.filename or self.folder))
            raise ApplyRefused(
                f"Nothing was changed, as {where} cannot be written: {error.strerror or error}."
            ) from None
        finally:
            with suppress(OSError):  # The next install deletes what is left, or says why it cannot.
                _delete(staging)
        return saved

    def _swap(self, staging: Path, changes: Sequence[Change], lock: bytes | None) -> None:
        with ExitStack() as undo:
            for change in changes:
                name = change.entry.folder_name
                place, old, new = self.folder / name, staging / "old" / name, staging / "new" / name
                moves = [(place, old)] * os.path.lexists(place) + [(new, place)] * (change.new is not None)
                for source, target in moves:
                    os.rename(source, target)
                    undo.callback(os.rename, target, source)
            if lock is not None:
                _write(staging, {"lock": SkillFile(lock)})
                os.replace(staging / "lock", self.lock.path)
            undo.pop_all()

    def _save(self, change: Change) -> Path:
        """Copies an edited skill to llmfun's data folder, before it is replaced."""
        name, store = change.entry.folder_name, self._project.store_dir / "replaced-skills"
        store.mkdir(exist_ok=True)
        source, copy = self.folder / name, Path(tempfile.mkdtemp(prefix="", dir=store)) / name
        if source.is_symlink() or not source.is_dir():
            return Path(shutil.copy(source, copy, follow_symlinks=False))
        return Path(shutil.copytree(source, copy, symlinks=True))

    def _find_folder(self) -> Path:
        """Returns .agents/skills. Through any other link, a lock file could write all over the project."""
        usual = [self._project.root / folder for folder in PROJECT_SKILL_FOLDERS]
        real = Path(os.path.realpath(usual[0]))
        if real not in usual:
            raise ApplyRefused(
                f"{usual[0]} leads to {shown(str(real))} through a link. "
                f"Make it a folder, or a link to {PROJECT_SKILL_FOLDERS[1]}."
            )
        return real


def _write(folder: Path, files: Files) -> None:
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        mode = 0o777 if file.executable else 0o666
        with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as target:
            target.write(file.data)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
