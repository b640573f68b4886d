"""Text from files, models and commands: decoding it, making it safe to print, and cutting it to size."""

import codecs
import re

_MIDDLE_MARK = "\n[... middle cut ...]\n"
# Control codes but for tab and newline, bidirectional overrides, and the bytes of undecodable file names.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKED_ENCODINGS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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


def printable(text: str) -> str:
    """Spells out every character that a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def decode_text(data: bytes) -> str:
    """Text as people save it: UTF-8 or UTF-16 by its mark, else UTF-8, else Latin-1. Lines end in LF."""
    encoding = next((name for mark, name in _MARKED_ENCODINGS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    return text.replace("\r\n", "\n")
