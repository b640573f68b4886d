"""What the user has typed in this project, for the arrow keys of both front ends."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from llmfun import logs
from llmfun.safefs import locked, write_atomically

_KEPT = 500


class InputHistory:
    """The typed `lines`, oldest first. `mask` hides the values of passed variables in the file."""

    def __init__(self, store_dir: Path, mask: Callable[[str], str]) -> None:
        self._path = store_dir / "input_history.jsonl"
        self._mask = mask
        self._writer = ThreadPoolExecutor(1)  # Waits for the file's lock, and keeps the lines in order.
        self.lines = self._read()

    def add(self, text: str) -> None:
        """Adds a line, unless it starts with a space or repeats the last one."""
        if not text.strip() or text.startswith(" ") or self.lines[-1:] == [text]:
            return
        self.lines.append(text)
        self._writer.submit(self._save, self._mask(text))

    async def close(self) -> None:
        await asyncio.to_thread(self._writer.shutdown)

    def _save(self, text: str) -> None:
        try:
            with locked(self._path.with_suffix(".lock")):
                kept = [*self._read(), text][-_KEPT:]
                data = "".join(f"{json.dumps(line)}\n" for line in kept)
                write_atomically(self._path, data.encode(), durable=False)
        except OSError as error:
            logs.warning(f"The input history was not saved: {error}.")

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
