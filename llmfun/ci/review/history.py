"""What git's objects say of a branch: which paths it changes, its commits' messages, and its version."""

import heapq
import re
from collections.abc import Iterator
from contextlib import suppress

from llmfun.project.git.checkout import Checkout
from llmfun.project.git.commit_files import CommitFiles
from llmfun.project.git.commits import FOLDER, GITLINK, raw_id, read_commit
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.revisions import peeled
from llmfun.project.git.store import ObjectReader
from llmfun.text import cut_middle, revealed

MAX_MESSAGES = 50
_MESSAGE_BYTES = 2000
_MAX_WALKED = 5000
_VERSION = re.compile(r"(?=.*\d)[\w.+/@-]{1,100}", re.ASCII)


def changed_paths(reader: ObjectReader, base: str, head: str) -> Iterator[tuple[str, bool]]:
    """Yields each path that differs, from the repository's root, and whether it is a submodule's."""
    commits = CommitFiles(reader, base), CommitFiles(reader, head)
    pending = [("", [files.find("") for files in commits])]
    while pending:
        prefix, trees = pending.pop()
        old, new = (
            files.entries(tree, prefix) if tree else {} for files, tree in zip(commits, trees, strict=True)
        )
        for name in old.keys() | new.keys():
            if (both := [old.get(name), new.get(name)])[0] == both[1]:
                continue
            modes = {entry.mode for entry in both if entry}
            if FOLDER in modes:
                folders = [entry if entry and entry.mode == FOLDER else None for entry in both]
                pending.append((f"{prefix}{name}/", folders))
            if modes - {FOLDER}:
                yield prefix + name, GITLINK in modes


def messages(reader: ObjectReader, base: str, head: str) -> list[str]:
    """Returns the messages of the newest commits that head has and base lacks. It goes by their dates."""
    queue: list[tuple[int, bool, bytes]] = []
    visited: set[tuple[bytes, bool]] = set()
    own: list[bytes] = []

    def visit(name: bytes, is_own: bool) -> None:
        if (name, is_own) not in visited and name in reader:  # A shallow clone lacks some parents.
            visited.add((name, is_own))
            heapq.heappush(queue, (-read_commit(reader, name).time, is_own, name))

    visit(bytes.fromhex(base), False)
    visit(bytes.fromhex(head), True)
    while any(is_own for _, is_own, _ in queue) and len(own) < MAX_MESSAGES and len(visited) < _MAX_WALKED:
        _, is_own, name = heapq.heappop(queue)
        if is_own and (name, False) in visited:
            continue
        own += [name] * is_own
        for parent in read_commit(reader, name).parents:
            visit(parent, is_own)
    return [_message(reader, name) for name in own]


def version_tag(reader: ObjectReader, checkout: Checkout, commit: str) -> str:
    """Returns a tag with a digit, of the commit or of its newest ancestor that has one. It may be empty."""
    tags: dict[bytes | None, str] = {}
    queue, visited = [(0, bytes.fromhex(commit))], set[bytes]()
    with suppress(UnreadableGit):  # Most projects need no tag, so a review goes on without one.
        for name, value in sorted(checkout.refs().under("refs/tags/").items()):
            if _VERSION.fullmatch(name := name.removeprefix("refs/tags/")):
                tags[peeled(reader, raw_id(reader, value))] = name
        while tags and queue and len(visited) < _MAX_WALKED:
            if (newest := heapq.heappop(queue)[1]) in tags:
                return tags[newest]
            for parent in read_commit(reader, newest).parents:
                if parent not in visited and parent in reader:
                    visited.add(parent)
                    heapq.heappush(queue, (-read_commit(reader, parent).time, parent))
    return ""


def _message(reader: ObjectReader, name: bytes) -> str:
    text = reader.read(name).data.partition(b"\n\n")[2].decode(errors="replace").strip()
    return f"commit {name.hex()[:12]}\n{revealed(cut_middle(text, _MESSAGE_BYTES))}"
