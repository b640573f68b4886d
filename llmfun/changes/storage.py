"""Helpers for the change stores' files: a versioned first line, checksummed records, and clear errors."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from llmfun.errors import StoreError
from llmfun.safefs import set_aside, write_atomically

# The length has its own checksum, which tells a damaged record from one that was cut short.
_RECORD = struct.Struct(">III")


class Damaged(ValueError):
    """Stored bytes are not what was written."""


@dataclass(frozen=True)
class FileFormat:
    name: str
    version: int

    @property
    def header(self) -> bytes:
        return f"llmfun {self.name} {self.version}\n".encode()

    def check(self, path: Path, start: bytes) -> None:
        """Checks a file's first line. A newer version raises `StoreError`, so the file is left untouched."""
        if start.startswith(self.header):
            return
        version = start[:64].partition(b"\n")[0].removeprefix(f"llmfun {self.name} ".encode())
        if version.isdigit() and int(version) > self.version:
            raise StoreError(f"{path} was written by a newer llmfun. Upgrade llmfun to use it.")
        raise Damaged("its first line is unknown")

    def save(self, path: Path, payload: bytes, *, durable: bool = False) -> None:
        write_atomically(path, self.header + framed(payload), durable=durable)

    def load(self, path: Path) -> bytes | None:
        """Returns what `save` stored, or None if the file is missing. A damaged one is set aside."""
        try:
            data = path.read_bytes()
            self.check(path, data)
            for payload, _ in records(data, len(self.header)):
                return payload
            raise Damaged("it is cut short")
        except FileNotFoundError:
            return None
        except Damaged as damage:
            set_aside(path, damage)
            return None


def framed(payload: bytes) -> bytes:
    return _RECORD.pack(len(payload), _length_check(len(payload)), zlib.crc32(payload)) + payload


def records(data: bytes, start: int) -> Iterator[tuple[bytes, int]]:
    """Yields each payload and its end offset. Stops at a truncated record, and raises at a damaged one."""
    while len(data) - start >= _RECORD.size:
        length, length_check, check = _RECORD.unpack_from(data, start)
        if length_check != _length_check(length):
            raise Damaged("a record's length is wrong")
        start += _RECORD.size + length
        if start > len(data):
            return
        payload = data[start - length : start]
        if zlib.crc32(payload) != check:
            raise Damaged("a record's checksum is wrong")
        yield payload, start


def _length_check(length: int) -> int:
    return zlib.crc32(length.to_bytes(4))


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def store_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot use {error.filename or path}: {error.strerror}. What was stored before is intact. "
            "Free some space (`llmfun prune` may help) or fix its permissions, and try again."
        ) from error
