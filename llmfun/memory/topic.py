"""A memory topic's file: plain Markdown, under a one-line comment that says who wrote it and when."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from llmfun.errors import StoreError
from llmfun.safefs import read_regular
from llmfun.text import decode_text

USER = "user"
VERSION = 1
_OPENING, _CLOSING = "<!-- llmfun-memory ", " -->"
_SUMMARY_LENGTH = 200
# A preview of the file would run HTML, fetch images and hide a link's target, so such a text is fenced.
_LANGUAGE = "llmfun-note"
_NEEDS_FENCE = rf"<[A-Za-z/!?]|!\[|\]\(|\]:|`{_LANGUAGE}"
_FENCED = rf"(?s)(`{{3,}}){_LANGUAGE}\n(.*)\n\1\n?"


@dataclass(frozen=True, slots=True)
class Topic:
    """One memory file. `author` is the agent that last wrote it, or `USER` if a person wrote or edited it."""

    name: str
    path: Path
    text: str
    author: str
    created: float
    modified: float

    @property
    def summary(self) -> str:
        return self.text.strip().partition("\n")[0][:_SUMMARY_LENGTH]

    @property
    def size(self) -> int:
        return len(self.text.encode())


class _Version(BaseModel, defer_build=True):
    version: int


class _Stamp(_Version):
    author: str
    created: float
    digest: str


def read_topic(path: Path) -> Topic:
    """Reads a topic's file. Raises `StoreError` for a newer format, and whatever `read_regular` raises."""
    whole, modified = decode_text(read_regular(path)), path.lstat().st_mtime
    first, _, rest = whole.partition("\n")
    stamp = _stamp_in(first, path)
    if stamp is None:
        return Topic(path.stem, path, whole, USER, modified, modified)
    author = stamp.author if stamp.digest == _digest(rest) else USER
    text = fenced[2] if (fenced := re.fullmatch(_FENCED, rest)) else rest
    return Topic(path.stem, path, text, author, stamp.created, modified)


def topic_bytes(text: str, author: str, created: float) -> bytes:
    if re.search(_NEEDS_FENCE, text):
        from llmfun.markup import code_block

        text = code_block(f"{text}\n", _LANGUAGE, exact=True) + "\n"
    stamp = _Stamp(version=VERSION, author=author, created=round(created), digest=_digest(text))
    fields = json.dumps(stamp.model_dump()).replace(">", "\\u003e")
    return f"{_OPENING}{fields}{_CLOSING}\n{text}".encode()


def _stamp_in(line: str, path: Path) -> _Stamp | None:
    """Parses a file's first line as its metadata. Returns None if it is missing or malformed."""
    if not line.startswith(_OPENING):
        return None
    fields = line.removeprefix(_OPENING).rstrip().removesuffix(_CLOSING)
    try:
        if _Version.model_validate_json(fields).version > VERSION:
            raise StoreError(f"{path} is from a newer llmfun, so it was left alone. Upgrade llmfun.")
        return _Stamp.model_validate_json(fields)
    except ValidationError:
        return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]
