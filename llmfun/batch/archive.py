"""A project as it travels to a node: the files that may go into a workarea, and nothing else."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from llmfun.changes.capture import disk_chunks, kind_of
from llmfun.changes.snapshot import EXECUTABLE, LINK
from llmfun.config.schema import Config
from llmfun.errors import UnsafeFile
from llmfun.project.listing import inside, list_files
from llmfun.project.paths import flaw, folders_of, shown


class ArchivedFile(NamedTuple):
    kind: str
    content: bytes  # A link's is its target.


@dataclass(frozen=True)
class ProjectArchive:
    files: dict[str, ArchivedFile]
    withheld: tuple[str, ...] = ()


def pack(root: Path, config: Config, outputs: Sequence[Path] = ()) -> ProjectArchive:
    listing = list_files(root, config, private=inside(root, outputs))
    files, withheld = {}, list(listing.withheld)
    for path, status in listing.files.items():
        try:
            files[path] = ArchivedFile(kind_of(status.mode), b"".join(disk_chunks(root / path, status.mode)))
        except OSError:
            withheld.append(path)
    return ProjectArchive(files, tuple(sorted(withheld)))


def unpack(parcel: ProjectArchive, root: Path) -> None:
    """Fills a new folder. Links come last, so that nothing is written through one."""
    for path in parcel.files:
        if problem := flaw(path):
            raise UnsafeFile(f"{shown(path)} cannot be unpacked, because {problem}.")
    for folder in ("", *sorted(folders_of(parcel.files))):
        (root / folder).mkdir()
    for path, file in sorted(parcel.files.items(), key=lambda item: item[1].kind == LINK):
        if file.kind == LINK:
            os.symlink(os.fsdecode(file.content), root / path)
        else:
            with (root / path).open("xb") as written:
                written.write(file.content)
            (root / path).chmod(0o755 if file.kind == EXECUTABLE else 0o644)
    _track(root, list(parcel.files))


def _track(root: Path, paths: Sequence[str]) -> None:
    """A bare index keeps tracked files in, even if they look ignored or secret. Only its paths are read."""
    from dulwich.index import Index, index_entry_from_stat

    (root / ".git").mkdir()
    (root / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    index = Index(root / ".git" / "index", read=False)
    for path in paths:
        index[os.fsencode(path)] = index_entry_from_stat((root / path).lstat(), b"0" * 40)
    index.write()
