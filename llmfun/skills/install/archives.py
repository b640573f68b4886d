"""Reads a zip or tar archive as a tree. Nothing is extracted, so no entry's name or link reaches the disk."""

import os
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from llmfun.errors import UsageError
from llmfun.project.paths import shown
from llmfun.skills.files import MAX_BYTES
from llmfun.skills.install.tree import MAX_ENTRIES, MAX_NESTING, MAX_TOTAL_BYTES, Node, too_large


def archive_node(file: IO[bytes]) -> Node:
    """Returns the archive's tree, which needs `file` to stay open. Its kind is told by its content."""
    is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")  # A tar file starts with a name, such as PKG-INFO.
    file.seek(0)
    folders: dict[tuple[str, ...], dict[str, Node]] = {(): {}}
    for count, (name, node) in enumerate(_zip_entries(file) if is_zip else _tar_entries(file), 1):
        if count + len(folders) > MAX_ENTRIES:
            raise UsageError(f"It has more than {MAX_ENTRIES:,} entries. Unpack it, and add one folder.")
        # Some Windows tools write backslashes.
        names = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
        if ".." in names or name.startswith(("/", "\\")) or len(name) > 4096:
            raise UsageError(
                f"Its entry {shown(name[:200])} is not a path inside it. Do not use this archive."
            )
        if len(names) > MAX_NESTING:
            raise UsageError(f"Its folders go more than {MAX_NESTING} levels deep. Do not use this archive.")
        for depth in range(len(names)):
            siblings, step = folders[names[:depth]], names[: depth + 1]
            is_folder = step != names or node.kind == "folder"
            if step[-1] in siblings and not (is_folder and step in folders):
                raise UsageError(f"It holds {shown('/'.join(step))} twice. Pack it again.")
            if is_folder and step not in folders:
                siblings[step[-1]] = Node("folder", children=_giving(folders.setdefault(step, {})))
            elif not is_folder:
                siblings[step[-1]] = node
    return Node("folder", children=_giving(folders[()]))


def _giving(children: dict[str, Node]) -> Callable[[], dict[str, Node]]:
    return lambda: children


def _zip_entries(file: IO[bytes]) -> Iterator[tuple[str, Node]]:
    archive = zipfile.ZipFile(file)

    def read(entry: zipfile.ZipInfo) -> bytes:
        if entry.flag_bits & 1:
            raise UsageError("It is protected by a password. Unpack it, and add the folder.")
        if entry.file_size > MAX_BYTES:
            raise too_large(entry.filename)
        with archive.open(entry) as member:
            return member.read(MAX_BYTES)

    for entry in archive.infolist():
        mode, name = entry.external_attr >> 16, entry.filename
        if not entry.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 without saying so.
            name = utf8 if "\ufffd" not in (utf8 := name.encode("cp437").decode(errors="replace")) else name
        if name.endswith(("/", "\\")):
            yield name, Node("folder")
        else:
            plain = Node("executable" if mode & 0o100 else "file", partial(read, entry))
            yield name, Node("link", plain.read) if stat.S_ISLNK(mode) else plain


def _tar_entries(file: IO[bytes]) -> Iterator[tuple[str, Node]]:
    """Reads each file as it comes, since a compressed tar cannot be read out of order at any speed."""
    try:
        archive = tarfile.open(fileobj=file)  # noqa: SIM115 - the caller closes the file
    except tarfile.ReadError:
        raise UsageError(
            "It is neither a zip nor a tar archive. Check that it was downloaded whole."
        ) from None
    size = 0
    files: dict[str, Node] = {}
    for entry in archive:
        if (size := size + entry.size) > MAX_TOTAL_BYTES:
            raise UsageError(f"It unpacks to more than {MAX_TOTAL_BYTES >> 20} MiB. Add a smaller source.")
        if entry.isreg() and (member := archive.extractfile(entry)):
            node = Node("executable" if entry.mode & 0o100 else "file", partial(bytes, member.read()))
            files[entry.name] = node
        elif entry.issym():
            node = Node("link", partial(os.fsencode, entry.linkname))
        elif entry.islnk() and entry.linkname in files:
            node = files[entry.linkname]
        else:
            node = Node("folder" if entry.isdir() else "special file")
        yield entry.name, node
