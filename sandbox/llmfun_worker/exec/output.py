"""Handles a process's output in bounded memory: masks secrets, and keeps only its head and tail."""

import re
from collections.abc import Mapping

CUT_MARK = "bytes were cut here"


class Masker:
    """Replaces secrets in a stream, also those that straddle two reads. Use it before cutting the stream."""

    def __init__(self, labels: Mapping[bytes, bytes]) -> None:
        self._labels = labels
        longest_first = sorted(labels, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, longest_first))) if labels else None
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Returns masked bytes. An empty `data` ends the stream, and releases what was held back."""
        if self._pattern is None:
            return data
        text = self._held + data
        end = self._undecided_from(text) if data else len(text)
        for match in self._pattern.finditer(text):
            if match.start() < end < match.end():
                end = match.end()
        self._held = text[end:]
        return self._pattern.sub(lambda match: self._labels[match[0]], text[:end])

    def _undecided_from(self, text: bytes) -> int:
        """Returns the start of the longest suffix of `text` that could be the beginning of a secret."""
        for start in range(max(0, len(text) - max(map(len, self._labels)) + 1), len(text)):
            ending = text[start:]
            if any(secret.startswith(ending) and secret != ending for secret in self._labels):
                return start
        return len(text)


class Clip:
    """Keeps the first and the last bytes of a stream, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self._head_limit = limit // 2
        self._tail_limit = max(1, limit - self._head_limit)
        self._head = self._tail = b""
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        if room := self._head_limit - len(self._head):
            self._head += data[:room]
            data = data[room:]
        self._tail = (self._tail + data[-self._tail_limit :])[-self._tail_limit :]

    def text(self) -> str:
        cut = self._total - len(self._head) - len(self._tail)
        if not cut:
            return (self._head + self._tail).decode(errors="replace")
        notice = f"[{cut:,} {CUT_MARK}. To see them, send the output to a file and read or grep that.]"
        return "\n".join((self._head.decode(errors="replace"), notice, self._tail.decode(errors="replace")))
