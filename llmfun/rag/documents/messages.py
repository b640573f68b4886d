"""What llmfun and the converting process say to each other: a line of JSON each way."""

from dataclasses import dataclass

from llmfun.rag.documents.formats import Format

# Raise it when a reader changes what it gives, so that `sync` converts each document again.
VERSION = 1


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_mb: int
    text_bytes: int
    unpacked_bytes: int


@dataclass(frozen=True)
class Request:
    """The document's `size` bytes follow the line."""

    format: Format
    size: int


@dataclass(frozen=True)
class Reply:
    """A document's text, with perhaps a warning in `advice`, or else the `reason` why it has none."""

    text: str = ""
    reason: str = ""
    advice: str = ""
    is_lasting: bool = True  # The same bytes would get the same reply.
