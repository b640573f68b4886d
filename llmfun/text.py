"""Text from files, models and commands: decoding it, making it safe to print, and cutting it to size."""

import json
import re

_ENCODINGS = ["utf_8", "utf_16", "latin_1"]
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MIDDLE_MARK = "\n[... middle cut ...]\n"
# Control codes except tab and newline, bidirectional overrides, the bytes of undecodable file names, and the
# tag characters and further variation selectors, which can spell out a whole hidden text.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e01ef]"
)
_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028\u2029\u2060-\u2065"
    "\u206a-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U0001d173-\U0001d17a]+"
)
# These act as code wherever they stand: in JavaScript two end a comment, and the fillers make a name.
_NEVER_NEEDED = frozenset("\u2028\u2029\u115f\u1160\u3164\uffa0")


def size_of(text: str) -> int:
    return len(_encode(text))


def cut_end(text: str, limit: int, advice: str) -> str:
    """Cuts the text to `limit` bytes, and ends it with `advice` on how the model can get the rest."""
    data = _encode(text)
    if len(data) <= limit:
        return text
    note = f"\n[Cut here; the whole is {len(data):,} bytes. {advice}]"
    return data[: max(limit - size_of(note), 0)].decode(errors="ignore") + note


def cut_middle(text: str, limit: int) -> str:
    """Cuts out the middle to fit `limit` bytes, keeping a command's first error and its final summary."""
    data = _encode(text)
    if len(data) <= limit:
        return text
    half = max((limit - len(_MIDDLE_MARK)) // 2, 1)
    return data[:half].decode(errors="ignore") + _MIDDLE_MARK + data[-half:].decode(errors="ignore")


def shorten(text: str, width: int) -> str:
    """Puts the text on one line of at most `width` characters."""
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def last_line(text: str) -> str:
    """Returns the last line that is not blank, which in an error's output is usually its cause."""
    return text.strip().rpartition("\n")[2]


def counted(number: int, noun: str, plural: str = "") -> str:
    """Returns a number with its noun, as in `1 file` and `1,200 files`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def encodable(text: str) -> str:
    """Escapes lone surrogates, which file names and JSON can hold but UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def storable(text: str) -> str:
    """Replaces lone surrogates, which JSON and file names can hold but UTF-8 and SQLite cannot."""
    return text.encode(errors="replace").decode()


def uncoloured(text: str) -> str:
    return _COLOUR.sub("", text)


def printable(text: str) -> str:
    """Escapes every character that a terminal would interpret instead of displaying."""
    return _UNPRINTABLE.sub(_escaped, text.replace("\r\n", "\n"))


def revealed(text: str) -> str:
    """As `printable`, and also escapes invisible characters, except where emoji or a script need one."""

    def reveal(run: re.Match[str]) -> str:
        beside = text[max(run.start() - 1, 0) : run.start()] + text[run.end() : run.end() + 1]
        in_script = not "".join(beside.split()).isascii()
        return (
            run[0] if in_script and len(run[0]) <= 2 and _NEVER_NEEDED.isdisjoint(run[0]) else _escaped(run)
        )

    return printable(_INVISIBLE.sub(reveal, text))


def _escaped(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def paste_advice(text: str) -> str:
    """Names what copying from a page left in a text that does not parse, or returns an empty string."""
    if text.lstrip().startswith("```"):
        return " Remove the Markdown fence."
    return " Retype its no-break spaces." if "\xa0" in text else ""


class RepeatedKey(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__("a key appears twice")
        self.key = key


def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """An `object_pairs_hook` that raises `RepeatedKey`. A person may read one value, and we the other."""
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise RepeatedKey(key)
        found[key] = value
    return found


def decode_text(data: bytes) -> str:
    """Decodes free text: UTF-8, UTF-16 with a byte order mark, or Latin-1. CRLF becomes LF."""
    from charset_normalizer import from_bytes  # The import takes 10 ms, which a start may not need.

    # With no sample to score, the first candidate that fits wins. Scoring misreads short texts, such as "©".
    matches = from_bytes(data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    return str(matches[0]).replace("\r\n", "\n")


def decode_document(data: bytes) -> str:
    """Decodes YAML or JSON, in any Unicode encoding that the two formats allow. Every line end becomes LF."""
    try:
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except UnicodeDecodeError:
        # Neither format allows Latin-1, but some editors save it, so such a file is read as free text.
        # Reading all as free text would add the import to every start, and misread unmarked UTF-16.
        text = decode_text(data)
    return text.replace("\r", "\n")
