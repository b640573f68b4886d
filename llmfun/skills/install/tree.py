"""Finds the skills in a source's tree of files, and reads them into memory. No link leads out of the tree."""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from llmfun.errors import ConfigError, UnsafeFile, UsageError
from llmfun.project.paths import flaw, listed, parents, shown
from llmfun.safefs import MAX_FILE_BYTES, fold, names_git, read_regular
from llmfun.skills.discovery import MAX_DEPTH, NOISE
from llmfun.skills.files import MAX_BYTES, MAX_FILES, SkillFile
from llmfun.skills.install.hashes import Files, computed_hash
from llmfun.skills.skill import is_skill_file, parse_skill, slug
from llmfun.text import decode_document

MAX_ENTRIES = 100_000
MAX_SKILLS = 500
MAX_TOTAL_BYTES = 256 << 20
_MAX_LINKS_IN_A_ROW = 40
MAX_NESTING = 64
_MAX_NOTES = 20
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"

Kind = Literal["file", "executable", "link", "folder", "submodule", "special file"]


@dataclass(frozen=True)
class Node:
    """An entry of a tree, which is read on demand. `read` may raise `UnsafeFile` to have it left out."""

    kind: Kind
    read: Callable[[], bytes] = bytes  # A file's content, or a link's target.
    children: Callable[[], Mapping[str, "Node"]] = dict


@dataclass
class Contents:
    files: dict[str, SkillFile] = field(default_factory=dict)
    linked: set[str] = field(default_factory=set)  # The files that are copies of what a link leads to.
    left_out: dict[str, str] = field(default_factory=dict)  # With the reason.


@dataclass(frozen=True)
class FoundSkill:
    name: str
    description: str
    path: str  # Of its SKILL.md, in the source.
    files: Files
    computed_hash: str
    has_links: bool  # If so, `computed_hash` does not cover every file.
    notes: tuple[str, ...]


def folder_node(path: Path, check: Callable[[Path], None]) -> Node:
    """Returns the tree of a folder on disk. `check` raises `UnsafeFile` for a file that may not be read."""

    def read(file: Path) -> bytes:
        check(file)
        if file.stat().st_size > MAX_BYTES:
            raise too_large(str(file))
        return read_regular(file, MAX_BYTES)

    def node(entry: os.DirEntry[str]) -> Node:
        if entry.is_symlink():
            return Node("link", lambda: os.fsencode(os.readlink(entry)))
        if entry.is_dir():
            return folder_node(Path(entry), check)
        if not entry.is_file():
            return Node("special file")
        return Node("executable" if entry.stat().st_mode & 0o100 else "file", lambda: read(Path(entry)))

    def children() -> dict[str, Node]:
        with os.scandir(path) as entries:
            return {entry.name: node(entry) for entry in entries}

    return Node("folder", children=cache(children))


def too_large(what: str) -> UsageError:
    return UsageError(
        f"{shown(what)} passes a skill's limit of {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB. "
        "Choose other skills with --skill, or remove what it does not need."
    )


def first_notes(notes: list[str]) -> list[str]:
    """Cuts a list of notes, so that a source cannot flood the terminal."""
    more = len(notes) - _MAX_NOTES
    return notes[:_MAX_NOTES] + [f"And {more:,} more."] * (more > 0)


class Tree:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._bytes = self._entries = 0
        self.skipped: list[str] = []  # Why some of the skills that were seen cannot be used.

    def skills(self, folder: str = "", names: Collection[str] = ()) -> list[FoundSkill]:
        """Reads the skills in or below a folder: all of them, or those with the given names."""
        wanted = {slug(name) for name in names}
        seen: dict[str, str] = {}
        found: list[FoundSkill] = []
        for path in self._skill_files(folder):
            try:
                skill = parse_skill(self._text(path), Path("/", path).relative_to("/"), "project")
            except (ConfigError, UnsafeFile) as error:
                self.skipped.append(str(error))
                continue
            if wanted and skill.name not in wanted:
                seen[skill.name] = path
            elif (first := seen.setdefault(skill.name, path)) != path:
                self.skipped.append(f"{shown(path)} has the same name as {shown(first)}.")
            elif len(found) == MAX_SKILLS:
                raise UsageError(f"It has more than {MAX_SKILLS} skills. Choose some with --skill or --path.")
            else:
                found.append(self._read_skill(skill.name, skill.description, path))
        if (missing := sorted(wanted - seen.keys())) or not found:
            has = (
                f"Its skills are {listed(sorted(seen), 40)}."
                if seen
                else "A skill is a folder with a SKILL.md."
            )
            what = f" named {listed(missing)}" * bool(missing) + f" in {shown(folder)}" * bool(folder)
            raise UsageError(" ".join([f"It has no skill{what}.", *self.skipped[:3], has]))
        return found

    def contents(self, folder: str, leaves_out: Callable[[str], str | None] = lambda _: None) -> Contents:
        """Reads a folder's files, with a copy in place of each link.

        `leaves_out` gives the reason, if any, to skip a path. A folder's path ends in a slash.
        """
        contents, size = Contents(), 0
        for path, node, linked in self._walk(folder, contents.left_out, leaves_out):
            try:
                contents.files[path] = file = SkillFile(node.read(), node.kind == "executable")
            except UnsafeFile as error:
                contents.left_out[path] = str(error)
                continue
            contents.linked.update([path] * linked)
            if (size := size + len(file.data)) > MAX_BYTES:
                raise too_large(folder or "The folder")
        spellings: dict[str, str] = {}
        for path in (step for name in contents.files for step in (name, *parents(name))):
            if (other := spellings.setdefault(fold(path), path)) != path:
                raise UsageError(f"{shown(other)} and {shown(path)} are one name on macOS. Rename one.")
        return contents

    def _read_skill(self, name: str, description: str, path: str) -> FoundSkill:
        contents = self.contents(posixpath.dirname(path))
        files = contents.files
        self._bytes += sum(len(file.data) for file in files.values())
        if self._bytes > MAX_TOTAL_BYTES:
            raise UsageError(f"Its skills pass {MAX_TOTAL_BYTES >> 20} MiB. Choose some with --skill.")
        notes = first_notes(
            [f"{shown(each[:200])} was left out: {reason}" for each, reason in contents.left_out.items()]
        )
        if pointers := [each for each, file in files.items() if file.data.startswith(_LFS_POINTER)]:
            notes.append(
                f"These are only Git LFS pointers: {listed(pointers)}. Add a clone to get the files."
            )
        plain = {each: file for each, file in files.items() if each not in contents.linked}
        return FoundSkill(
            name, description, path, files, computed_hash(plain), bool(contents.linked), tuple(notes)
        )

    def _text(self, path: str) -> str:
        _, node = self._resolve(path) or ("", None)
        if node is None or node.kind not in ("file", "executable"):
            raise UnsafeFile(f"{shown(path)} is not a file in the source.")
        if len(data := node.read()) > MAX_FILE_BYTES:
            raise UnsafeFile(f"{shown(path)} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
        return decode_document(data)

    def _skill_files(self, top: str) -> Iterator[str]:
        """Yields the path of each SKILL.md, shallowest first. A skill's own folders are not searched."""
        start = self._resolve(top)
        pending = deque([(top, start[1], 0)] if start else [])
        budget = MAX_ENTRIES
        while pending:
            folder, node, depth = pending.popleft()
            children = node.children()
            if (budget := budget - len(children)) < 0:
                raise UsageError(f"It has more than {MAX_ENTRIES:,} entries. Name a folder with --path.")
            if own := sorted(filter(is_skill_file, children)):
                yield posixpath.join(folder, own[0])
            elif depth <= MAX_DEPTH:  # One more than in a project, for the folder that wraps an archive.
                # Hidden folders come last: they hold the copies that the repository's authors installed.
                for name in sorted(children, key=lambda name: (name.startswith("."), name)):
                    if children[name].kind == "folder" and name not in NOISE and not _name_flaw(name):
                        pending.append((posixpath.join(folder, name), children[name], depth + 1))

    def _walk(
        self, top: str, left_out: dict[str, str], leaves_out: Callable[[str], str | None]
    ) -> Iterator[tuple[str, Node, bool]]:
        """Yields each file's path below `top`, its node, and whether a link led to it."""
        start = self._resolve(top)
        # Each folder, with the real paths that lead down to it.
        pending: list[tuple[str, Node, tuple[str, ...], bool]] = []
        pending += [("", start[1], (start[0],), False)] if start else []
        count = 0
        while pending:
            folder, parent, above, in_link = pending.pop()
            for name, node in sorted(parent.children().items()):
                if name in NOISE:
                    continue
                if (count := count + 1) > MAX_FILES or len(above) > MAX_NESTING:
                    raise too_large(top or "The folder")
                self._entries += 1  # In git, every skill may hold the same large folder at no cost.
                if self._entries > MAX_ENTRIES:
                    raise UsageError(f"Its skills pass {MAX_ENTRIES:,} entries. Choose some with --skill.")
                path, linked = f"{folder}{name}", in_link or node.kind == "link"
                if problem := _name_flaw(name) or flaw(path):
                    left_out[path] = f"{problem}."
                    continue
                real, target = self._resolve(posixpath.join(above[-1], name)) or ("", None)
                if target is None or real in above:
                    left_out[path] = "it is a link that leads out of the source, nowhere, or in a circle."
                elif reason := leaves_out(path + "/" * (target.kind == "folder")):
                    left_out[path] = reason
                elif target.kind == "folder":
                    pending.append((f"{path}/", target, (*above, real), linked))
                elif target.kind in ("file", "executable"):
                    yield path, target, linked
                else:
                    left_out[path] = f"it is a {target.kind}."

    def _resolve(self, path: str) -> tuple[str, Node] | None:
        """Follows links, and returns the real path and its node. Returns None if it is not in the tree."""
        pending, hops = path.split("/")[::-1], 0
        trail: list[tuple[str, Node]] = []
        while pending:
            name = pending.pop()
            if name == ".." and trail:
                trail.pop()
            elif name not in ("", "."):
                node = (trail[-1][1] if trail else self._root).children().get(name)
                if node is None or name == ".." or names_git(name):
                    return None
                if node.kind != "link":
                    trail.append((name, node))
                    continue
                target = os.fsdecode(node.read()[:4096])
                if (hops := hops + 1) > _MAX_LINKS_IN_A_ROW or target.startswith("/"):
                    return None
                pending += target.split("/")[::-1]
        return "/".join(name for name, _ in trail), trail[-1][1] if trail else self._root


def _name_flaw(name: str) -> str | None:
    if "/" in name or "\\" in name or any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in name):
        return "its name has a slash or a control code in it, or is not UTF-8"
    return flaw(name)
