"""Tells a document's format from its name, and from its first bytes what cannot be read."""

import re
from pathlib import PurePath
from typing import Literal

from llmfun.errors import LlmfunError

Format = Literal["pdf", "word", "slides", "sheets", "html", "notebook"]

# The reason that the HTML reader gives for a file that is to be indexed as it is written.
SOURCE_CODE = "source code"

_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "pdf": (".pdf",),
    "word": (".docx", ".docm", ".dotx"),
    "slides": (".pptx", ".pptm", ".ppsx", ".potx"),
    "sheets": (".xlsx", ".xlsm", ".xltx"),
    "html": (".html", ".htm", ".xhtml"),
    "notebook": (".ipynb",),
}
_SUCCESSORS = {".doc": ".docx", ".ppt": ".pptx", ".pps": ".pptx", ".xls": ".xlsx"}
_ALTERNATIVES = {".odt": ".docx", ".pages": ".docx", ".odp": ".pptx", ".epub": ".pdf"}
_ALTERNATIVES |= dict.fromkeys((".ods", ".numbers", ".xlsb"), ".xlsx")
_ZIP = b"PK"
# Both Office's formats from before 2007 and its encrypted files are compound files.
_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")
_LOCK_FILE_BYTES = 200  # Office keeps a smaller file, `~$NAME`, beside a document that is open.
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:")


class Unreadable(LlmfunError):
    """A file that cannot be indexed. `reason` is a word or two, and `advice` says more, in sentences."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(f"{reason}. {advice}".rstrip())
        self.reason = reason
        self.advice = advice


class Unavailable(Unreadable):
    """The fault is not the file's, and may pass. So it is not remembered, and what was indexed stays."""


def format_of(name: str) -> Format | None:
    suffix = PurePath(name).suffix.lower()
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def is_other_document(name: str) -> bool:
    """Returns True if the name is that of a document in a format that has no reader."""
    return PurePath(name).suffix.lower() in _SUCCESSORS | _ALTERNATIVES


def encrypted() -> Unreadable:
    return Unreadable("encrypted", "Save a copy without the password.")


def too_large(what: str, limit: int, setting: str) -> Unreadable:
    return Unreadable("too large", f"{what} over {limit:,} bytes. Raise ragConfig.{setting}.")


def check_signature(name: str, data: bytes) -> None:
    """Raises `Unreadable` for what needs no parser to be refused."""
    path, kind = PurePath(name), format_of(name)
    suffix = path.suffix.lower()
    if not data:
        raise Unreadable("empty")
    if path.name.startswith("~$") and len(data) < _LOCK_FILE_BYTES:
        raise Unreadable("lock file")
    if _LFS_POINTER.match(data):
        raise Unreadable("LFS pointer", "Fetch the file with `git lfs pull`.")
    if suffix in _SUCCESSORS and data.startswith(_COMPOUND_FILE):
        raise Unreadable("old format", f"Save it as {_SUCCESSORS[suffix]}.")
    if suffix in _ALTERNATIVES and data.startswith(_ZIP):
        raise Unreadable("unsupported format", f"Save it as {_ALTERNATIVES[suffix]}.")
    if kind == "pdf" and b"%PDF-" not in data[:1024]:
        raise Unreadable("damaged", "It is not a PDF, despite its name.")
    if kind in ("word", "slides", "sheets") and not data.startswith(_ZIP):
        raise _not_a_package(path, data)


def _not_a_package(path: PurePath, data: bytes) -> Unreadable:
    if not data.startswith(_COMPOUND_FILE):
        return Unreadable("damaged", f"It is not a {path.suffix} file, despite its name.")
    if _ENCRYPTED_STREAM in data:
        return encrypted()
    return Unreadable("old format", f"It was only renamed. Open it, and save it as {path.suffix}.")
