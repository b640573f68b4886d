"""What the user has typed in this project, for the arrow keys of both front ends."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from llmfun.safefs import locked, write_atomically

_KEPT = 500


class InputHistory:
    """`lines` is oldest first. `mask` hides the values of passed variables."""

    def __init__(self, store_dir: Path, mask: Callable[[str], str]) -> None:
        self._path = store_dir / "input_history.jsonl"
        self._mask = mask
        self.lines = self._read()

    def add(self, text: str) -> None:
        """A leading space keeps a line out."""
        if not text.strip() or text.startswith(" ") or self.lines[-1:] == [text]:
            return
        self.lines.append(text)
        try:
            with locked(self._path.with_suffix(".lock")):
                kept = [*self._read(), self._mask(text)][-_KEPT:]
                data = "".join(f"{json.dumps(line)}\n" for line in kept)
                write_atomically(self._path, data.encode(), durable=False)
        except OSError as error:
            structlog.get_logger().warning(f"The input history was not saved: {error}.")

    def _read(self) -> list[str]:
        with suppress(FileNotFoundError):
            return [text for line in self._path.read_bytes().splitlines() if (text := _decode(line))]
        return []


def _decode(line: bytes) -> str | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, str) else None
