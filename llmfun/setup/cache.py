"""One project's store of setup results. A blob comes from a container, so the host never looks inside it."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from llmfun.errors import StoreError, ToolError
from llmfun.safefs import locked
from llmfun.sandbox.base import Sandbox
from llmfun_worker.protocol import CacheBeginRequest, CachePackRequest, CacheUnpackRequest

KEPT_BLOBS = 3
MAX_BYTES = 4 << 30
CACHE_ERRORS = (StoreError, ToolError, OSError)  # What saving or restoring can raise.
_CHUNK = 1 << 20
_TRANSFER_SECONDS = 1800
_POLL_SECONDS = 0.2


class SetupCache:
    """The cached result for one key, in `<key>.<digest>.blob`. The digest is checked before each use."""

    def __init__(self, sandbox: Sandbox, folder: Path, key: str) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self._key = key

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        """Holds the key's lock, so that of several runs at once only the first runs setup."""
        with ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(locked(self._folder / f"{self._key}.lock", wait=False))
                    break
                except BlockingIOError:
                    await asyncio.sleep(_POLL_SECONDS)
            yield

    async def begin(self) -> None:
        """Notes which files exist, so that `save` keeps only those added since."""
        await self._sandbox.call(CacheBeginRequest(), timeout=_TRANSFER_SECONDS)

    async def save(self, within: str = "") -> None:
        partial, digest = self._folder / f"{self._key}.partial", hashlib.sha256()
        request = CachePackRequest(within=within)
        try:
            with partial.open("wb") as file:
                async with asyncio.timeout(_TRANSFER_SECONDS), self._sandbox.open(request) as channel:
                    async for data in channel:
                        if file.tell() > MAX_BYTES:
                            raise StoreError(f"It is larger than {MAX_BYTES >> 30} GB.")
                        file.write(data)
                        digest.update(data)
            self._drop_least_used()
            partial.replace(self._folder / self._name(digest.hexdigest()))
        finally:
            partial.unlink(missing_ok=True)

    async def restore(self) -> None:
        async with asyncio.timeout(_TRANSFER_SECONDS), self._sandbox.open(CacheUnpackRequest()) as channel:
            if not (path := next(iter(self._blobs()), None)):
                raise StoreError("Another run has just removed it.")
            with path.open("rb") as file:
                digest = await asyncio.to_thread(hashlib.file_digest, file, "sha256")
                if path.name != self._name(digest.hexdigest()):
                    path.unlink()
                    raise StoreError(f"{path} was damaged.")
                os.utime(path)
                file.seek(0)
                while data := file.read(_CHUNK):
                    await channel.send(data)
            await channel.end_input()
            await channel.reply()

    @property
    def is_filled(self) -> bool:
        return bool(self._blobs())

    def _name(self, digest: str) -> str:
        return f"{self._key}.{digest}.blob"

    def _blobs(self) -> list[Path]:
        return sorted(self._folder.glob(self._name("*")))

    def _drop_least_used(self) -> None:
        blobs = sorted(self._folder.glob("*.blob"), key=os.path.getmtime, reverse=True)
        for path in (*blobs[KEPT_BLOBS - 1 :], *self._blobs()):
            path.unlink(missing_ok=True)
