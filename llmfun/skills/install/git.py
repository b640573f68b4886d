"""Fetches one commit of a git repository, and reads it as a tree.

There is no checkout and no git program, so no hook, filter, submodule or setting of a repository applies.
"""

import io
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from dulwich.client import AbstractHttpGitClient, GitClient, get_transport_and_path
from dulwich.errors import GitProtocolError
from dulwich.object_store import DiskObjectStore, ObjectStoreGraphWalker, peel_sha
from dulwich.objects import S_ISGITLINK, Commit, ObjectID, Tree

from llmfun.project.paths import listed, shown
from llmfun.skills.install.source import Source, plain_path
from llmfun.skills.install.tree import Node
from llmfun.skills.install.web import FetchError, Web, check_download

_COMMIT = re.compile("[0-9a-fA-F]{7,40}")
_NAMESPACES = ("", "refs/tags/", "refs/heads/")  # In git's own order.


class _HttpClient(AbstractHttpGitClient):
    """Git's smart HTTP protocol, over requests that follow our rules."""

    def __init__(self, url: str, web: Web) -> None:
        super().__init__(url, thin_packs=False, quiet=True)
        self._web = web

    def _get_url(self, path: str | bytes) -> str:
        return self._base_url

    def _http_request(
        self, url: str, headers: dict[str, str] | None = None, data: Any = None, raise_for_status: bool = True
    ) -> tuple[Any, Callable[[int], bytes]]:
        body = io.BytesIO()
        reply = self._web.request(url, body, headers or {}, data)
        if not reply.content_type.startswith("application/x-git-"):
            raise FetchError("It is not a git repository. Give the address that `git clone` takes.")
        body.seek(0)
        moved = reply.url if data is None and reply.url != url else ""
        response = SimpleNamespace(content_type=reply.content_type, redirect_location=moved, close=body.close)
        return response, body.read


class Repository:
    def __init__(self, source: Source, web: Web | None, scratch: Path) -> None:
        """Without `web`, the source is fetched with the user's own `ssh`."""
        self._source = source
        self._store = DiskObjectStore.init(tempfile.mkdtemp(dir=scratch))
        self._client: GitClient
        if web:
            self._client, self._path = _HttpClient(source.location, web), ""
        else:
            self._client, self._path = get_transport_and_path(
                source.location, thin_packs=False, quiet=True, ssh_command=os.environ.get("GIT_SSH_COMMAND")
            )

    def close(self) -> None:
        self._store.close()

    def fetch(self, pinned: str | None) -> tuple[Source, str, Node]:
        """Fetches `pinned`, or else the source's ref. Returns the exact source, the commit and its tree."""
        source, refs = self._source, self._refs()
        if source.ref_has_path:
            source = _split_ref(source, refs)
        name = source.ref or "HEAD"
        if not pinned and (tip := _lookup(name, refs)):
            self._download([tip], depth=1)
            commit = peel_sha(self._store, tip)[1]
        elif _COMMIT.fullmatch(pinned or name):
            commit = self._store[self._find((pinned or name).lower().encode(), refs)]
            source = source if pinned else replace(source, ref=commit.id.decode())
        else:
            names = sorted(ref.split("/", 2)[2] for ref in refs if ref.startswith(_NAMESPACES[1:]))
            has = f"Choose one with --ref: {listed(names)}." if names else "It is empty."
            raise FetchError(f"It has no branch or tag {shown(name)}. {has}")
        if not isinstance(commit, Commit):
            raise FetchError(f"{shown(pinned or name)} is not a commit. Name a branch, a tag or a commit.")
        return source, commit.id.decode(), self._node(stat.S_IFDIR, commit.tree)

    def _prefixes(self) -> list[bytes]:
        """Returns the refs to ask for. A forge also has one for each pull request, which is a long list."""
        other = (self._source.ref or "").startswith("refs/") and not self._source.ref_has_path
        return [b"HEAD", b"refs/heads/", b"refs/tags/", *[os.fsencode(self._source.ref or "")] * other]

    def _refs(self) -> dict[str, ObjectID]:
        refs = self._client.get_refs(os.fsencode(self._path), ref_prefix=self._prefixes()).refs
        return {os.fsdecode(name): sha for name, sha in refs.items() if sha and not name.endswith(b"^{}")}

    def _find(self, prefix: bytes, refs: Mapping[str, ObjectID]) -> ObjectID:
        """Fetches a commit by its id. A short id, or an old server, takes the whole history."""
        if len(prefix) == 40:
            with suppress(GitProtocolError, FetchError):  # The next request reports a lasting failure.
                self._download([ObjectID(prefix)], depth=1)
        if not any(self._store.iter_prefix(prefix)) and refs:
            self._download(set(refs.values()), depth=None)
        if len(found := set(self._store.iter_prefix(prefix))) != 1:
            raise FetchError(
                f"It has {'more than one' if found else 'no'} commit {prefix.decode()}. "
                "If its history was rewritten, `llmfun skills update` shows what it has now."
            )
        return found.pop()

    def _download(self, wants: Iterable[ObjectID], depth: int | None) -> None:
        file, commit, abort = self._store.add_pack()

        def write(data: bytes) -> int:
            check_download(file.tell() + len(data))
            return file.write(data)

        try:
            self._client.fetch_pack(
                self._path,
                lambda refs, depth=None: list(wants),
                ObjectStoreGraphWalker([], lambda _: [], shallow=set(), update_shallow=lambda *_: None),
                write,
                depth=depth,
                ref_prefix=self._prefixes(),
            )
        except BaseException:
            abort()
            raise
        commit()

    def _node(self, mode: int, sha: ObjectID) -> Node:
        def children() -> dict[str, Node]:
            if not isinstance(tree := self._store[sha], Tree):
                raise FetchError("It is damaged: one of its folders is not a tree.")
            return {os.fsdecode(entry.path): self._node(entry.mode, entry.sha) for entry in tree.items()}

        if stat.S_ISDIR(mode):
            return Node("folder", children=cache(children))
        if S_ISGITLINK(mode):
            return Node("submodule")
        plain = Node("executable" if mode & 0o100 else "file", lambda: self._store.get_raw(sha)[1])
        return Node("link", plain.read) if stat.S_ISLNK(mode) else plain


def _lookup(name: str, refs: Mapping[str, ObjectID]) -> ObjectID | None:
    return next((refs[prefix + name] for prefix in _NAMESPACES if prefix + name in refs), None)


def _split_ref(source: Source, refs: Mapping[str, ObjectID]) -> Source:
    """Splits the REF/PATH of a page's address after the longest ref that the repository has."""
    names = (source.ref or "").split("/")
    cut = next((cut for cut in range(len(names), 0, -1) if _lookup("/".join(names[:cut]), refs)), 1)
    ref = re.sub("^refs/(?:heads|tags)/", "", "/".join(names[:cut]))
    path = plain_path("/".join([plain_path("/".join(names[cut:])), source.path]))
    return replace(source, ref=None if ref == "HEAD" else ref, path=path, ref_has_path=False)
