"""Gives a workarea a scratch `.git`: the project's history if it can, and never its config or hooks."""

import asyncio
import os
from collections.abc import Iterator

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import FILE
from llmfun.changes.sync_state import SyncState
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import ToolError, WorkerLost
from llmfun.events import Emit, Notice
from llmfun.project.git import Checkout, checkout_at, enclosing_checkout
from llmfun.project.ignore import BUILT_IN_IGNORES
from llmfun.project.listing import Listing, list_files
from llmfun.project.paths import is_under, shown
from llmfun.workarea.sync import WorkareaSync
from llmfun.workarea.wire import file_records, upload
from llmfun_worker.protocol import GitBaselineRequest, GitHistoryRequest, GitStatusRequest


class GitScratch:
    def __init__(self, changes: ChangeSet, sync: WorkareaSync, emit: Emit) -> None:
        self._changes, self._sync, self._emit = changes, sync, emit

    async def build(self) -> None:
        """Makes the `.git`, unless the project has none, the image lacks git, or it is there already.

        It may leave the workarea at base. Git is a convenience, so its failure is only a warning.
        """
        checkout = enclosing_checkout(self._changes.project.root)
        if not checkout or not (await self._sync.sandbox.call(GitStatusRequest())).wanted:
            return
        await self._sync.push(SyncState.of_base)
        try:
            await self._build(checkout, await asyncio.to_thread(self._listing))
        except WorkerLost:
            raise
        except ToolError as error:
            self._emit(Notice(f"The workarea has no usable git repository, because {error}", "warning"))

    async def _build(self, checkout: Checkout, listing: Listing) -> None:
        root = self._changes.project.root
        # Send no history if it would expose a hidden file, or files outside a project that is a subfolder.
        if checkout.root != root or listing.hides_tracked:
            await self._baseline(checkout, "", [])
            return
        for folder in listing.nested_checkouts:
            if nested := checkout_at(root / folder):
                await self._repository(nested, folder, listing.nested_checkouts)
        await self._repository(checkout, "", listing.nested_checkouts)

    async def _repository(self, checkout: Checkout, folder: str, nested: list[str]) -> None:
        head = checkout.head()
        if not (head and await self._history(checkout, folder, head)):
            await self._baseline(checkout, folder, [n for n in nested if n != folder and is_under(n, folder)])

    async def _history(self, checkout: Checkout, folder: str, head: str) -> bool:
        from llmfun.workarea.git_objects import NoHistory, object_files

        limit = self._changes.config.workarea_config.max_history_mb * MEGABYTE
        branch, shallow = checkout.branch(), sorted(checkout.shallow())
        request = GitHistoryRequest(
            folder=folder, branch=branch, excludes=BUILT_IN_IGNORES, head=head, shallow=shallow
        )
        files = object_files(checkout, head, limit, self._changes.project.store_dir)
        objects = os.path.join(folder, ".git/objects")
        records = (
            piece for name, chunks in files for piece in file_records(FILE, f"{objects}/{name}", chunks)
        )
        try:
            await upload(self._sync.sandbox, request, records)
        except WorkerLost:
            raise
        except (NoHistory, ToolError) as reason:
            name = shown(folder) or "the project"
            self._emit(Notice(f"The git history of {name} is one baseline commit in the workarea: {reason}."))
            return False
        return True

    async def _baseline(self, checkout: Checkout, folder: str, nested: list[str]) -> None:
        request = GitBaselineRequest(folder=folder, branch=checkout.branch(), excludes=BUILT_IN_IGNORES)
        await upload(self._sync.sandbox, request, self._names(folder, nested))

    def _names(self, folder: str, nested: list[str]) -> Iterator[bytes]:
        prefix, apart = folder and f"{folder}/", tuple(f"{name}/" for name in nested)
        with self._changes.state() as state:
            paths = sorted(
                path for path in state.base if path.startswith(prefix) and not path.startswith(apart)
            )
        yield from (os.fsencode(path[len(prefix) :]) + b"\0" for path in paths)

    def _listing(self) -> Listing:
        return self._changes.listing or list_files(self._changes.project.root, self._changes.config)
