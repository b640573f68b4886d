"""Finds the test command for the system prompt. A launch waits for it, so it is bounded and cached."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from llmfun.errors import UnsafeFile
from llmfun.project.detection_cache import cached_detection
from llmfun.safefs import read_inside

_MAX_FILE_BYTES = 128 << 10  # A larger file is a lock file, of which only the name matters here.
_MAX_YAML_BYTES, _MAX_OTHER_BYTES = 64 << 10, 512 << 10  # In all. YAML is much slower to parse.


def detected_test_command(root: Path, paths: Collection[str], cache: Path) -> str:
    """Returns the command that runs the tests without setup, or "". `paths` are the regular files."""
    return cached_detection(
        cache, paths, lambda path: _digest(_read(root, path)), lambda: _detect(root, paths)
    )


def _detect(root: Path, paths: Collection[str]) -> tuple[str, dict[str, bytes]]:
    """Returns the command and each read file's digest. A file past the limits counts as empty."""
    from llmfun.check.command import command_without_setup
    from llmfun.setup.files import ProjectFiles

    read: dict[str, bytes] = {}
    rooms = {True: _MAX_YAML_BYTES, False: _MAX_OTHER_BYTES}

    def within_limits(path: str) -> bytes:
        is_yaml = path.endswith((".yml", ".yaml"))
        if path not in read and (size := _size(root, path)) <= min(rooms[is_yaml], _MAX_FILE_BYTES):
            rooms[is_yaml] -= size
            read[path] = _read(root, path)
        return read.get(path, b"")

    command = command_without_setup(ProjectFiles(paths, within_limits))
    return command or "", {path: _digest(data) for path, data in read.items()}


def _size(root: Path, path: str) -> int:
    with suppress(OSError):
        return os.lstat(root / path).st_size
    return 0


def _read(root: Path, path: str) -> bytes:
    with suppress(OSError, UnsafeFile):
        return read_inside(root, path, _MAX_FILE_BYTES)
    return b""


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
