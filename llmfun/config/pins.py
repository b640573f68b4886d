"""Digests of files and folders that change whenever what llmfun would read there changes."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from llmfun.errors import ConfigError

MAX_PINNED_ENTRIES = 10_000
_MAX_HASHED_BYTES = 16 << 20


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def digest_place(path: Path) -> str:
    """For what llmfun itself writes to: only where the path leads is pinned."""
    return digest_text(os.path.realpath(path))


def digest_content(path: Path) -> str:
    """Covers names, contents and where links lead. A missing path has a digest too, so creating it shows."""
    facts: list[str] = []
    for fact in _facts(path):
        facts.append(fact)
        if len(facts) > MAX_PINNED_ENTRIES:
            raise ConfigError(
                f"{path} holds more than {MAX_PINNED_ENTRIES:,} files, too many to pin. "
                "Name a smaller folder, or pass --trusted-config."
            )
    return digest_text("\0".join(facts))


def _facts(top: Path) -> Iterator[str]:
    pending, seen = [top], set[str]()
    while pending:
        path = pending.pop()
        real = os.path.realpath(path)
        try:
            state = "seen" if real in seen else _state(real)
            if state == "folder":
                pending += [path / name for name in sorted(os.listdir(real)) if name != ".git"]
        except OSError as error:
            state = f"error {error.errno}"
        seen.add(real)
        yield f"{path}\0{real}\0{state}"


def _state(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return "folder" if stat.S_ISDIR(status.st_mode) else "special"
    if status.st_size > _MAX_HASHED_BYTES:
        # Hashing model weights would delay each start. No write or checkout can keep a file's change time.
        return f"large {status.st_size} {status.st_ino} {status.st_ctime_ns}"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
