"""The values that indexing and searching pass around."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

Kind = Literal["file", "topic", "dialogue", "reasoning"]
Owner = Literal["user", "agent"]
DOCUMENT = "document-"  # Starts the digest of a source whose text was converted from a document.


class Mode(StrEnum):
    HYBRID = "hybrid"
    TEXT = "text"
    VECTOR = "vector"


@dataclass(frozen=True, slots=True)
class Source:
    """Where a text comes from. A file's `key` is its absolute path; `title` is searched with the text."""

    kind: Kind
    key: str
    title: str
    owner: Owner = "user"
    first_turn: int = 0
    last_turn: int = 0

    def name(self, root: Path) -> str:
        """Returns the name to show: for a file in the project at `root`, its relative path."""
        return self.key.removeprefix(f"{root}/") if self.kind == "file" else self.key


@dataclass(frozen=True, slots=True)
class SourceText:
    source: Source
    text: str
    time: float = 0.0
    digest: str = ""  # Default: that of the text.

    @property
    def stored_digest(self) -> str:
        return self.digest or digest_of(self.text)


@dataclass(frozen=True, slots=True)
class Stored:
    """A source as a database holds it. `embedder` is empty while it has no vectors."""

    id: int
    source: Source
    digest: str
    time: float
    chunks: int
    embedder: str


@dataclass(frozen=True, slots=True)
class Chunk:
    """Characters `start` to `end` of a text. `label` names its source and the headings above it."""

    start: int
    end: int
    start_line: int
    end_line: int
    label: str
    text: str

    @property
    def passage(self) -> str:
        return passage(self.label, self.text)


@dataclass(frozen=True, slots=True)
class Hit:
    """A chunk that was found. In a document, `location` names its page, slide, cell or section."""

    database: str
    stored: Stored
    chunk: Chunk
    score: float = 0.0
    location: str = ""

    def where(self, root: Path) -> str:
        lines = f"{self.stored.source.name(root)}:{self.chunk.start_line}-{self.chunk.end_line}"
        return f"{lines}, {self.location}" if self.location else lines


@dataclass(frozen=True, slots=True)
class Skip:
    """Why a file was not indexed: `reason` in a word or two, and perhaps `advice` in sentences."""

    reason: str
    advice: str = ""


@dataclass(frozen=True, slots=True)
class SearchScope:
    """Narrows a search to one kind of source, from one turn on."""

    kind: Kind
    since_turn: int = 0


@dataclass(frozen=True, slots=True)
class Query:
    """A text search for `words`, a vector search for `meaning`, or both. A blank one is skipped."""

    words: str = ""
    meaning: str = ""
    limit: int = 5
    scope: SearchScope | None = None

    @classmethod
    def of(cls, text: str, mode: Mode, limit: int) -> "Query":
        return cls("" if mode is Mode.VECTOR else text, "" if mode is Mode.TEXT else text, limit)


@dataclass(frozen=True, slots=True)
class Found:
    """The hits of a search. `notes` are warnings, such as that only text search could be used."""

    hits: tuple[Hit, ...] = ()
    notes: tuple[str, ...] = ()


def passage(label: str, text: str) -> str:
    """Returns the text that is embedded for a chunk."""
    return f"{label}\n{text}" if label else text


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_document(digest: str) -> bool:
    return digest.startswith(DOCUMENT)
