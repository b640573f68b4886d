"""Writes a first settings file, from the shipped example."""

import os
from pathlib import Path

from llmfun.config.resources import RESOURCES
from llmfun.errors import UsageError

EXAMPLE = RESOURCES / "config" / "example.yaml"


def write_starter(path: Path) -> None:
    """Copies the example to a new file. The file is private, as it may come to hold a key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise UsageError(f"{path} exists, and was left as it is. Edit it, or move it away first.") from None
    with open(descriptor, "wb") as file:
        file.write(EXAMPLE.read_bytes())
