"""Vets the zip archive of an Office file before any reader sees it."""

import io
import zipfile
from contextlib import suppress
from typing import IO, NoReturn
from xml.parsers import expat

from llmfun.rag.documents.formats import Unreadable, encrypted, too_large

_ENCRYPTED = 1  # A bit in a member's flags.


class _PrologEnded(Exception):
    pass


def check_package(data: bytes, unpacked_bytes: int) -> None:
    """Refuses a zip bomb, and XML entities, which can expand without end or name a file on the host."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > unpacked_bytes:
            raise too_large("It unpacks to", unpacked_bytes, "maxDocumentBytes")
        if any(member.flag_bits & _ENCRYPTED for member in members):
            raise encrypted()
        for member in members:
            with archive.open(member) as file:
                _check_prolog(file)


def _check_prolog(file: IO[bytes]) -> None:
    def refuse(*_: object) -> NoReturn:
        raise Unreadable("damaged", "Its XML declares entities, which Office files may not do.")

    def stop(*_: object) -> NoReturn:
        raise _PrologEnded

    parser = expat.ParserCreate()
    parser.EntityDeclHandler, parser.StartElementHandler = refuse, stop
    with suppress(_PrologEnded, expat.ExpatError):  # Pictures and other members are not XML.
        parser.ParseFile(file)
