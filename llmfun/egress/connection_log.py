"""The record of every connection that a container asked for: one JSON object a line."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

from llmfun.errors import StoreError

MAX_BYTES = 8 << 20  # Then it becomes `<name>.1`, so that a flood of connections cannot fill the disk.


class ConnectionLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, **fields: object) -> None:
        """Raises `StoreError`, so that a connection that cannot be logged is not used."""
        line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **fields})
        try:
            self._append(f"{line}\n".encode())
        except OSError as error:
            raise StoreError(f"The network log cannot be written: {error}. Check dataDir.") from error

    def _append(self, line: bytes) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.write(line)
            if file.tell() > MAX_BYTES:
                self.path.replace(self.path.with_name(f"{self.path.name}.1"))
