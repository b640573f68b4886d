"""Turns a file's bytes into the text to index: text is decoded, and a document is converted."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from llmfun import logs
from llmfun.config.sections.knowledge import RagConfig
from llmfun.errors import UnsafeFile
from llmfun.project.root import Project
from llmfun.rag.documents import formats
from llmfun.rag.documents.converter import Converter
from llmfun.rag.documents.formats import SOURCE_CODE, Format, Unavailable, Unreadable, format_of, too_large
from llmfun.rag.documents.messages import VERSION, Limits
from llmfun.rag.records import DOCUMENT, Stored, digest_of, is_document
from llmfun.safefs import read_regular, write_atomically
from llmfun.text import decode_text

_BINARY_STARTS = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"PK\x03\x04", b"\x1f\x8b")
_CONTROL = re.compile("[\x01-\x08\x0e-\x1a\x1c-\x1f]")
_UNPACKED_FACTOR = 8
_MOST_VERDICTS = 20_000
_VERDICTS = TypeAdapter(dict[str, tuple[str, str]])


@dataclass(frozen=True)
class Content:
    """A file's text. `digest` changes when the file must be indexed again."""

    text: str
    digest: str
    warning: str = ""


def size_limit(name: str, config: RagConfig) -> int:
    return config.max_document_bytes if _is_named_as_document(name) else config.max_file_bytes


def document_digest(data: bytes) -> str:
    """Hashes a document's bytes and not its text, so that telling whether it changed needs no conversion."""
    return f"{DOCUMENT}{VERSION}:{hashlib.sha256(data).hexdigest()}"


def is_indexed_as(stored: Stored, data: bytes) -> bool:
    """Returns True if `stored` was made from these bytes, by this version of the readers or another."""
    if is_document(stored.digest):
        return stored.digest.endswith(hashlib.sha256(data).hexdigest())
    return stored.digest == digest_of(decode_text(data))


class Reader:
    """Reads files, and remembers the documents that gave no text, so that each is converted only once."""

    def __init__(self, config: RagConfig, project: Project, *, dry_run: bool = False) -> None:
        self._config = config
        self._project = project
        self._dry_run = dry_run
        self._limits = Limits(
            config.max_document_seconds,
            config.max_document_memory_mb,
            config.max_document_text_bytes,
            config.max_document_bytes * _UNPACKED_FACTOR,
        )
        self._converter = Converter(self._limits, project.root)
        self._has_news = False

    def load(self, path: Path) -> bytes:
        """Reads a file of the host. Raises `Unreadable` if it cannot."""
        limit = size_limit(path.name, self._config)
        try:
            if path.lstat().st_size > limit:
                setting = "maxDocumentBytes" if _is_named_as_document(path.name) else "maxFileBytes"
                raise too_large("It is", limit, setting)
            return read_regular(path, limit)
        except OSError as error:
            raise Unavailable("unreadable", f"{error.strerror}.") from error
        except UnsafeFile as error:
            raise Unavailable("unreadable", "It is not a regular file.") from error

    def content(self, name: str, data: bytes, *, retry: bool = False) -> Content:
        """Raises `Unreadable` if there is no text. With `retry`, an earlier failure does not count."""
        formats.check_signature(name, data)
        if kind := format_of(name):
            try:
                return self._converted(kind, data, retry=retry)
            except Unreadable as error:
                # HTML that defeats its reader is still text.
                is_text = kind == "html" and len(data) <= self._config.max_file_bytes
                if isinstance(error, Unavailable) or not (is_text or error.reason == SOURCE_CODE):
                    raise
        return self._decoded(data)

    def close(self) -> None:
        self._converter.close()
        self._save()

    def _decoded(self, data: bytes) -> Content:
        if len(data) > self._config.max_file_bytes:
            raise too_large("It is", self._config.max_file_bytes, "maxFileBytes")
        text = decode_text(data)
        if data.startswith(_BINARY_STARTS) or "\0" in text or len(_CONTROL.findall(text, 0, 4096)) > 40:
            raise Unreadable("binary")
        if not text.strip():
            raise Unreadable("empty")
        return Content(text, digest_of(text))

    def _converted(self, kind: Format, data: bytes, *, retry: bool) -> Content:
        digest = document_digest(data)
        key = digest_of(f"{kind} {digest} {astuple(self._limits)}")[:32]  # Other limits give another try.
        if not retry and key in self._verdicts:
            raise Unreadable(*self._verdicts[key])
        reply = self._converter.convert(kind, data)
        if not reply.reason:
            return Content(reply.text, digest, reply.advice)
        if not reply.is_lasting:
            raise Unavailable(reply.reason, reply.advice)
        self._verdicts[key], self._has_news = (reply.reason, reply.advice), True
        if reply.reason in ("too slow", "too large"):  # It took long to learn, so a kill must not lose it.
            self._save()
        raise Unreadable(reply.reason, reply.advice)

    @property
    def _cache(self) -> Path:
        return self._project.store_dir / "documents.cache"

    @cached_property
    def _verdicts(self) -> dict[str, tuple[str, str]]:
        with suppress(OSError, ValidationError):  # A lost cache costs only time.
            return _VERDICTS.validate_json(self._cache.read_bytes())
        return {}

    def _save(self) -> None:
        if self._has_news and not self._dry_run:
            newest = dict(list(self._verdicts.items())[-_MOST_VERDICTS:])
            try:
                write_atomically(self._cache, json.dumps(newest).encode(), durable=False)
            except OSError as error:
                logs.warning("document cache not saved", error=str(error))
        self._has_news = False


def _is_named_as_document(name: str) -> bool:
    return bool(format_of(name)) or formats.is_other_document(name)
