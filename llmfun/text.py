"""Cuts a result down to a number of bytes, saying so in place."""

_MIDDLE_MARK = "\n[... middle cut ...]\n"


def size_of(text: str) -> int:
    return len(_encode(text))


def cut_end(text: str, limit: int, advice: str) -> str:
    """`advice` tells the model how to get the rest."""
    data = _encode(text)
    if len(data) <= limit:
        return text
    note = f"\n[Cut here; the whole is {len(data):,} bytes. {advice}]"
    return data[: max(limit - size_of(note), 0)].decode(errors="ignore") + note


def cut_middle(text: str, limit: int) -> str:
    """Keeps both ends, since a command's first error and its summary lie there."""
    data = _encode(text)
    if len(data) <= limit:
        return text
    half = max((limit - len(_MIDDLE_MARK)) // 2, 1)
    return data[:half].decode(errors="ignore") + _MIDDLE_MARK + data[-half:].decode(errors="ignore")


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")
