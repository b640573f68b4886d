"""An incremental parser for server-sent events."""

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class EventParser:
    """Gives the data of each event, however the bytes were split. Every provider repeats the name in it."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[str]:
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in rest.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                events += self._end_line()
        return events

    def close(self) -> list[str]:
        """Some servers end the stream without the blank line that ends its last event."""
        return self._end_line() + self._end_line()

    def _end_line(self) -> list[str]:
        line = bytes(self._line).rstrip(b"\r\n").removeprefix(_BYTE_ORDER_MARK)
        self._line.clear()
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data.append(value.removeprefix(b" "))
        if line or not self._data:
            return []
        data, self._data = b"\n".join(self._data), []
        return [data.decode(errors="replace")]
