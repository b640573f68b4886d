"""Finds the test command for the system prompt. A launch waits for it, so it is bounded and cached."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from llmfun.errors import UnsafeFile
from llmfun.safefs import read_inside, write_atomically

_MAX_FILE_BYTES = 128 << 10  # A larger file is a lock file, of which only the name matters here.
_MAX_YAML_BYTES, _MAX_OTHER_BYTES = 64 << 10, 512 << 10  # In all. YAML is much slower to parse.


def detected_test_command(root: Path, paths: Collection[str], cache: Path) -> str:
    """Returns the command that runs the tests without setup, or an empty string if there is none.

    `paths` are the project's regular files. The cache holds until one is added or removed, or one that the
    detection read is changed.
    """
    with suppress(OSError, ValueError, TypeError, RecursionError):  # A lost or damaged cache is made again.
        key, used, command = json.loads(cache.read_bytes())
        if key == _key(paths, used, (_read(root, path) for path in used if path in paths)):
            return str(command)
    command, read = _detect(root, paths)
    with suppress(OSError):  # It only saves time.
        entry = [_key(paths, list(read), read.values()), list(read), command]
        write_atomically(cache, json.dumps(entry).encode(), durable=False)
    return command


def _detect(root: Path, paths: Collection[str]) -> tuple[str, dict[str, bytes]]:
    """Returns the command and the files that were read. A file past the limits counts as empty."""
    from llmfun.check.command import command_without_setup, usual_command
    from llmfun.setup.files import ProjectFiles

    read: dict[str, bytes] = {}
    rooms = {True: _MAX_YAML_BYTES, False: _MAX_OTHER_BYTES}

    def within_limits(path: str) -> bytes:
        is_yaml = path.endswith((".yml", ".yaml"))
        if path not in read and (size := _size(root, path)) <= min(rooms[is_yaml], _MAX_FILE_BYTES):
            rooms[is_yaml] -= size
            read[path] = _read(root, path)
        return read.get(path, b"")

    files = ProjectFiles(paths, within_limits)
    command = command_without_setup(files) or usual_command(paths, lambda path: files.text(path).encode())
    return command or "", read


def _size(root: Path, path: str) -> int:
    with suppress(OSError):
        return os.lstat(root / path).st_size
    return 0


def _read(root: Path, path: str) -> bytes:
    with suppress(OSError, UnsafeFile):
        return read_inside(root, path, _MAX_FILE_BYTES)
    return b""


def _key(paths: Iterable[str], used: list[str], contents: Iterable[bytes]) -> str:
    installed = os.stat(__file__).st_mtime_ns  # Another version of llmfun may detect another command.
    digests = [hashlib.sha256(data).hexdigest() for data in contents]
    return hashlib.sha256(json.dumps([installed, sorted(paths), used, digests]).encode()).hexdigest()
