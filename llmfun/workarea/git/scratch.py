"""Gives a workarea a scratch `.git` that answers as the checkout's does, and keeps it up to date."""

import asyncio
import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from llmfun.aio import in_stoppable_thread
from llmfun.changes.blobs import file_chunks
from llmfun.changes.capture import captured_entry
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.commits import CommitRecord
from llmfun.changes.snapshot import FILE, Snapshot, TreeEntry, encode
from llmfun.changes.state import ChangeState
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import ToolError, WorkerLost
from llmfun.events import Emit, Notice
from llmfun.project.git.checkout import Checkout, checkout_at, enclosing_checkout
from llmfun.project.git.files import UnreadableGit
from llmfun.project.hidden import hidden_patterns
from llmfun.project.ignore import BUILT_IN_IGNORES
from llmfun.project.listing import Listing, list_files
from llmfun.project.paths import folders_of, is_under, shown
from llmfun.project.patterns import Patterns
from llmfun.sandbox.base import Sandbox
from llmfun.workarea.git.view import CheckoutView
from llmfun.workarea.wire import file_records, upload
from llmfun_worker.protocol import GitStatusRequest, GitUpdateRequest

if TYPE_CHECKING:  # An unchanged repository needs none of that code.
    from llmfun.workarea.git.packer import HistoryPacker
    from llmfun.workarea.git.selection import PackRequest
    from llmfun.workarea.git.transfer import HistoryTransfer

_SMALL_INDEXES_BYTES = 500_000
# A baseline holds the files as they are, so git must convert none of them.
_NO_CONVERSIONS = b"* -text -filter -ident !eol !working-tree-encoding\n"


class HeadStart:
    """Packs the history of a large checkout while its files are read and copied, for `update_git` to take."""

    def __init__(self) -> None:
        self._packer: HistoryPacker | None = None
        self._has_begun = False

    def begin(self, changes: ChangeSet, is_needed: bool = False) -> None:
        """Begins, if the history `is_needed` whole or was never read. Call it on a thread."""
        project, limits = changes.project, changes.config.workarea_config
        if (
            self._has_begun
            or not limits.max_history_mb
            or (changes.listing and changes.listing.hides_tracked)
        ):
            return
        if not is_needed and _history_cache(changes, project.root).exists():
            return
        self._has_begun = True
        with suppress(UnreadableGit, OSError):  # The update meets the same fault, and reports it.
            if (checkout := checkout_at(project.root)) and _is_large(checkout):
                from llmfun.workarea.git.packer import HistoryPacker

                request = _pack_request(changes, checkout, CheckoutView.of(checkout), "", "")
                self._packer = HistoryPacker(request, in_child=True)

    def take(self, request: "PackRequest") -> "HistoryPacker | None":
        """Returns the packer, which the caller must close, if it was begun for that very request."""
        if not (packer := self._packer) or packer.request.root != request.root:
            return None
        self._packer = None
        if packer.request != request:
            packer.close()
            return None
        return packer

    def close(self) -> None:
        if packer := self._packer:
            self._packer = None
            packer.close()


async def update_git(
    changes: ChangeSet, sandbox: Sandbox, emit: Emit, head_start: HeadStart | None = None
) -> None:
    """Makes or updates the `.git` of the project and of each checkout in it. The copy must be at head.

    It does nothing if the project has none or the image lacks git. A failure is only a warning.
    """
    with closing(head_start or HeadStart()) as head_start:
        if enclosing_checkout(changes.project.root):
            await _update_each(changes, sandbox, emit, head_start)


async def _update_each(changes: ChangeSet, sandbox: Sandbox, emit: Emit, head_start: HeadStart) -> None:
    listing = changes.listing or await in_stoppable_thread(
        lambda: list_files(changes.project.root, changes.config)
    )
    folders = [*sorted(listing.nested_checkouts, reverse=True), ""]  # Inner ones first.
    status = await sandbox.call(GitStatusRequest(folders=folders))
    for folder in folders if status.has_git else ():
        root = changes.project.root / folder
        if not (checkout := checkout_at(root) if folder else enclosing_checkout(root)):
            continue
        repository = _ScratchRepository(changes, listing, checkout, folder, sandbox, emit, head_start)
        try:
            await repository.update(status.stamps.get(folder, ""), status.objects.get(folder, ""))
        except WorkerLost:
            raise
        except ToolError as error:
            emit(Notice(f"Git in the workarea may be missing or out of date, because {error}", "warning"))


class _ScratchRepository:
    """One update of one `.git`. Its *stamp* names what it was last made from, so most turns send nothing."""

    def __init__(
        self,
        changes: ChangeSet,
        listing: Listing,
        checkout: Checkout,
        folder: str,
        sandbox: Sandbox,
        emit: Emit,
        head_start: HeadStart,
    ) -> None:
        self._changes, self._listing, self._checkout = changes, listing, checkout
        self._folder, self._prefix = folder, folder and f"{folder}/"
        self._sandbox, self._emit, self._head_start = sandbox, emit, head_start
        self._limits = changes.config.workarea_config
        self._name = shown(folder) or "the project"
        inner = (name for name in listing.nested_checkouts if name != folder and is_under(name, folder))
        self._nested = [name.removeprefix(self._prefix) for name in inner]
        # History would expose the files outside a project that is a subfolder.
        self._allows_history = (
            checkout.root == changes.project.root / folder and self._limits.max_history_mb > 0
        )
        self._scope = "\n".join(self._limits.hide) + ("" if self._allows_history else "\nno history")

    async def update(self, stamp: str, objects: str) -> None:
        """`stamp` and `objects` are what the workarea reports of its last update."""
        setting = self._scope, await self._changes.look(_withdrawals)
        view, wanted, reason = None, _digest(setting, self._checkout.branch()), ""
        try:
            view = await in_stoppable_thread(lambda: CheckoutView.of(self._checkout))
            if self._allows_history and not self._listing.hides_tracked:
                wanted = _digest(
                    setting, self._limits.max_history_mb, view.digest(), sorted(self._listing.withheld)
                )
                # A stamp that only begins so is that of a baseline, made when this very history failed.
                if stamp == wanted or (
                    not stamp.startswith(wanted) and await self._history(view, wanted, objects)
                ):
                    return
        except UnreadableGit as error:
            reason = error.reason
        except WorkerLost:
            raise
        except ToolError as error:
            reason = str(error).rstrip(".")
        if reason and not stamp.startswith(wanted):
            self._emit(
                Notice(f"The git history of {self._name} is one baseline commit in the workarea: {reason}.")
            )
        if stamp != (wanted := wanted + await in_stoppable_thread(lambda: _digest(encode(self._base)))):
            request = self._request(wanted, is_baseline=True)
            await upload(self._sandbox, request, self._baseline_records(view))

    async def _history(self, view: CheckoutView, stamp: str, objects: str) -> bool:
        """Sends the history. Returns False if it holds a hidden file."""
        from llmfun.workarea.git.history import HiddenHistory
        from llmfun.workarea.git.packer import HistoryPacker
        from llmfun.workarea.git.transfer import HistoryTransfer

        request = _pack_request(self._changes, self._checkout, view, self._prefix, objects)
        with self._head_start.take(request) or await asyncio.to_thread(
            lambda: HistoryPacker(request, in_child=_is_large(self._checkout))
        ) as packer:
            try:
                transfer = HistoryTransfer(view, packer, packed := await packer.result())
                await upload(
                    self._sandbox, self._request(stamp, view, transfer), self._history_records(view, transfer)
                )
            except HiddenHistory:
                return False
            except ToolError as error:
                if isinstance(error, WorkerLost) or not objects:
                    raise
                return await self._history(view, stamp, "")  # The agent may have pruned what was sent before.
        if (is_cut := not set(view.shallow).issuperset(packed.shallow)) and not objects:
            self._emit(Notice(f"The workarea has only the latest commits of {self._name}."))
        if packed.is_partial and not (is_cut or objects):
            self._emit(
                Notice(
                    f"The workarea has the commits of {self._name}, but the files of only the recent ones."
                )
            )
        return True

    def _request(
        self,
        stamp: str,
        view: CheckoutView | None = None,
        transfer: "HistoryTransfer | None" = None,
        is_baseline: bool = False,
    ) -> GitUpdateRequest:
        return GitUpdateRequest(
            folder=self._folder,
            nested=self._nested,
            stamp=stamp,
            scope=self._scope and _digest(self._scope),
            hash_name="sha1" if self._checkout.id_bytes() == 20 else "sha256",
            is_baseline=is_baseline,
            baseline_tag=self._listing.baseline_tag if is_baseline else "",
            branch=view.branch if view else self._checkout.branch() or "main",
            head=view.head if view else None,
            objects=transfer.packed.name if transfer else "",
            refs=transfer.refs() if transfer else {},
            settings=transfer.settings() if transfer else {},
            filters=view.filters if view else (),
        )

    def _history_records(self, view: CheckoutView, transfer: "HistoryTransfer") -> Iterator[bytes]:
        listing, prefix = self._listing, self._prefix
        entries, edited = transfer.index_records(listing, prefix)
        for name, chunks in transfer.store_files(edited):
            yield from file_records(FILE, f"store/{name}", chunks)
        paths = transfer.packed.paths
        with self._changes.state() as changes:
            # A fork's base is its parent's head, so the project's own files come from the listing.
            differing = {
                path: each
                for path in paths
                if (each := captured_entry(listing, prefix + path))
                and each != changes.head.get(prefix + path)
            }
        files = {**view.files, **transfer.files(), "info/exclude": _excludes(view, paths)}
        yield from self._common_records(entries, files, differing)
        yield from _file("attributes", view.attributes)

    def _baseline_records(self, view: CheckoutView | None) -> Iterator[bytes]:
        excludes = _excludes(
            view if self._checkout.root == self._changes.project.root / self._folder else None, self._base
        )
        files = {"info/exclude": excludes, "info/attributes": _NO_CONVERSIONS}
        differing = {path: self._base[path] for path in self._unapplied if path in self._base}
        yield from self._common_records(_joined(sorted(self._base)), files, differing)

    def _common_records(
        self, entries: bytes, files: Mapping[str, bytes], originals: Snapshot
    ) -> Iterator[bytes]:
        yield from _file("entries", entries)
        yield from _file("unapplied", _joined(self._unapplied))
        yield from _file("committed", _joined(self._committed()))
        for name, data in files.items():
            yield from _file(f"files/{name}", data) if data else ()
        blobs = self._changes.blobs
        for path, entry in originals.items():
            if entry.digest in blobs:
                yield from file_records(entry.kind, f"originals/{path}", blobs.chunks(entry.digest))

    def _committed(self) -> set[str]:
        """Returns the paths in the agent's commits that the user has not applied, discarded or undone."""
        with self._changes.state() as state:
            commits = CommitRecord.load(self._changes.state_dir).commits
            paths = {path for commit in commits if commit.made not in state.undone for path in commit.edits}
        return {path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)}

    @cached_property
    def _base(self) -> dict[str, TreeEntry]:
        """Base's files in this repository, without those of the checkouts in it."""
        apart = tuple(f"{self._prefix}{name}/" for name in self._nested)
        with self._changes.state() as state:
            return {
                path.removeprefix(self._prefix): entry
                for path, entry in state.base.items()
                if path.startswith(self._prefix) and not path.startswith(apart)
            }

    @cached_property
    def _unapplied(self) -> list[str]:
        with self._changes.state() as state:
            return [
                path.removeprefix(self._prefix) for path in state.changed if path.startswith(self._prefix)
            ]


def _pack_request(
    changes: ChangeSet, checkout: Checkout, view: CheckoutView, prefix: str, already_sent: str
) -> "PackRequest":
    from llmfun.workarea.git.selection import PackRequest

    limits = changes.config.workarea_config
    return PackRequest(
        root=checkout.root,
        git_dir=checkout.git_dir,
        common_dir=checkout.common_dir,
        id_bytes=checkout.id_bytes(),
        index_status=view.index_status,
        tips=tuple(dict.fromkeys(filter(None, (view.head, *view.default_refs.values())))),
        other_refs=view.other_refs,
        stopped=view.stopped,
        shallow=view.shallow,
        max_history_bytes=limits.max_history_mb * MEGABYTE,
        max_project_bytes=limits.max_project_mb * MEGABYTE,
        hide=tuple(hidden_patterns(limits.hide, changes.project.root)),
        prefix=prefix,
        cache=_history_cache(changes, checkout.root),
        already_sent=already_sent,
    )


def _history_cache(changes: ChangeSet, root: Path) -> Path:
    return changes.project.store_dir / f"git-history-{hashlib.sha256(bytes(root)).hexdigest()[:12]}.cache"


def _is_large(checkout: Checkout) -> bool:
    """Returns True if reading the history is likely to take longer than starting a process for it."""
    size = 0
    with suppress(OSError):
        size += os.lstat(checkout.git_dir / "index").st_size
    with suppress(OSError), os.scandir(checkout.common_dir / "objects/pack") as files:
        size += sum(file.stat(follow_symlinks=False).st_size for file in files if file.name.endswith(".idx"))
    return size > _SMALL_INDEXES_BYTES


def _withdrawals(state: ChangeState) -> tuple[int, int]:
    """Returns a value that changes with each undo and discard, whose work git may still have staged."""
    discarded = state.discarded.keys()
    moves = (move for move in state.moves if move.turn is None)
    return len(state.undone), sum(not discarded.isdisjoint(move.new.keys()) for move in moves)


def _excludes(view: CheckoutView | None, tracked: Iterable[str]) -> bytes:
    """Joins the ignore rules from outside the project. The built-in list spares tracked folders."""
    built_in = Patterns(BUILT_IN_IGNORES)
    spared = sorted(folder for folder in folders_of(tracked) if built_in.verdict(f"{folder}/"))
    escaped = (folder.translate({ord(letter): f"\\{letter}" for letter in "\\*?["}) for folder in spared)
    lines = [*BUILT_IN_IGNORES, *(f"!/{folder}/" for folder in escaped if "\n" not in folder)]
    return os.fsencode("\n".join(lines)) + b"\n" + (view.files["info/exclude"] if view else b"")


def _file(name: str, data: bytes) -> Iterator[bytes]:
    return file_records(FILE, name, file_chunks(io.BytesIO(data)))


def _joined(records: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{record}\0" for record in records))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
