"""One project's store of setup results. A blob comes from a container, so the host never looks inside it."""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from llmfun.errors import StoreError, ToolError
from llmfun.safefs import try_lock
from llmfun.sandbox.base import Sandbox
from llmfun_worker.protocol import CachePackRequest, CacheUnpackRequest

KEPT_BLOBS = 3
MAX_BYTES = 4 << 30
CACHE_ERRORS = (StoreError, ToolError, OSError)  # What saving or restoring can raise.
_CHUNK = 1 << 20
_TRANSFER_SECONDS = 1800
_POLL_SECONDS = 0.2


def digest_of(*values: object) -> str:
    """Returns a cache key for values whose `repr` says all about them."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


class CacheLost(StoreError):
    """A result was damaged or evicted, and is gone now."""


class SetupCache:
    """The cached result for one key, in `<key>.<digest>.blob`. The digest is checked before each use."""

    def __init__(self, folder: Path, key: str, max_bytes: int | None = None, kept: int = KEPT_BLOBS) -> None:
        self.folder = folder
        self.key = key
        self._max_bytes = max_bytes or MAX_BYTES
        self._kept = kept

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        """Holds the key's lock, so that of several runs at once only the first runs setup."""
        with ExitStack() as stack:
            while not try_lock(stack, self.folder / f"{self.key}.lock"):
                await asyncio.sleep(_POLL_SECONDS)
            yield

    async def save(
        self, sandbox: Sandbox, request: CachePackRequest, if_added: "SetupCache | None" = None
    ) -> "SetupCache":
        """Stores what the worker packs, in `if_added` if that goes beyond `request.whole`. Returns where."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial, digest = self.folder / f"{self.key}.partial", hashlib.sha256()
        try:
            with partial.open("wb") as file:
                async with asyncio.timeout(_TRANSFER_SECONDS), sandbox.open(request) as channel:
                    async for data in channel:
                        if file.tell() > self._max_bytes:
                            raise StoreError(f"Its result is larger than {self._max_bytes >> 20:,} MB.")
                        file.write(data)
                        digest.update(data)
                    target = if_added if (await channel.reply()).added and if_added else self
            target._drop_least_used()
            partial.replace(target.folder / target._name(digest.hexdigest()))
            return target
        finally:
            partial.unlink(missing_ok=True)

    async def restore(self, sandbox: Sandbox, request: CacheUnpackRequest) -> None:
        async with asyncio.timeout(_TRANSFER_SECONDS), sandbox.open(request) as channel:
            if not (path := next(iter(self._blobs()), None)):
                raise CacheLost("Another run has just removed it.")
            with path.open("rb") as file:
                digest = await asyncio.to_thread(hashlib.file_digest, file, "sha256")
                if path.name != self._name(digest.hexdigest()):
                    path.unlink()
                    raise CacheLost(f"{path} was damaged.")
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
        return f"{self.key}.{digest}.blob"

    def _blobs(self) -> list[Path]:
        return sorted(self.folder.glob(self._name("*")))

    def _drop_least_used(self) -> None:
        blobs = sorted(self.folder.glob("*.blob"), key=os.path.getmtime, reverse=True)
        for path in (*blobs[self._kept - 1 :], *self._blobs()):
            path.unlink(missing_ok=True)
        for path in self.folder.glob("*.partial"):  # An old one is from a run that was killed.
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _TRANSFER_SECONDS:
                    path.unlink()
