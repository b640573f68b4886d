"""Evaluated prompt prefixes on disk, so that a new run does not evaluate its fixed prompt again."""

import hashlib
import os
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from llmfun import logs
from llmfun.safefs import locked, write_atomically

_HEADER = struct.Struct("<II")  # The number of tokens, and the checksum of all that follows.
_MAX_TOKENS = 1 << 20


@dataclass(frozen=True)
class Evaluated:
    """Tokens, with llama.cpp's saved state (the KV cache) after evaluating them."""

    tokens: Sequence[int]
    state: bytes


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class PrefixStore:
    """One model's prefixes, in a folder that all models share. The least recently used are removed first.

    `identity` must cover all that a state depends on besides its tokens. I/O errors are only logged.
    """

    def __init__(self, folder: Path, identity: str, limit_bytes: int) -> None:
        self._folder, self._limit = folder, limit_bytes
        self._model = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]

    def best(self, prompt: Sequence[int], at_least: int) -> Evaluated | None:
        """Returns the stored prefix that best matches `prompt`, or None if under `at_least` tokens match."""
        files = self._folder.glob(f"{self._model}-*.kv") if self._limit else ()
        try:
            length, file = max(
                ((shared_length(_tokens(file), prompt), file) for file in files), default=(0, None)
            )
            return _read(file) if file and length >= at_least else None
        except OSError as error:
            logs.warning(f"The stored prompt could not be read ({error}).")
            return None

    def keep(self, prefix: Evaluated) -> None:
        tokens = struct.pack(f"<{len(prefix.tokens)}I", *prefix.tokens)
        size = _HEADER.size + len(tokens) + len(prefix.state)
        if size > self._limit:
            return
        header = _HEADER.pack(len(prefix.tokens), zlib.crc32(prefix.state, zlib.crc32(tokens)))
        file = self._folder / f"{self._model}-{hashlib.sha256(tokens).hexdigest()[:16]}.kv"
        try:
            with locked(self._folder.with_suffix(".lock")):
                self._shrink_to(self._limit - size)
                write_atomically(file, header + tokens + prefix.state, durable=False)
        except OSError as error:
            logs.warning(f"The evaluated prompt could not be stored ({error}).")

    def _shrink_to(self, limit: int) -> None:
        """Removes the oldest files until the folder fits `limit`, including any that a killed writer left."""
        total = 0
        for file in sorted(self._folder.glob("*"), key=lambda file: -file.stat().st_mtime_ns):
            total += file.stat().st_size
            if total > limit:
                file.unlink(missing_ok=True)


def _tokens(file: Path) -> Sequence[int]:
    """Reads a file's tokens. Returns () if it was cut short, or another process has just removed it."""
    with suppress(FileNotFoundError, struct.error), file.open("rb") as stream:
        count, _ = _HEADER.unpack(stream.read(_HEADER.size))
        return struct.unpack(f"<{count}I", stream.read(4 * min(count, _MAX_TOKENS)))
    return ()


def _read(file: Path) -> Evaluated | None:
    data = memoryview(file.read_bytes())
    count, checksum = _HEADER.unpack_from(data)
    if zlib.crc32(data[_HEADER.size :]) != checksum:
        logs.warning(f"The stored prompt {file} is damaged. It is removed, and made again.")
        file.unlink(missing_ok=True)
        return None
    os.utime(file)
    return Evaluated(
        struct.unpack_from(f"<{count}I", data, _HEADER.size), bytes(data[_HEADER.size + 4 * count :])
    )
