"""Reads a PDF's text layer and its filled-in form fields, page by page."""

import io
import re
from collections.abc import Iterator

from pypdf import PageObject, PdfReader
from pypdf.errors import LimitReachedError

from llmfun.rag.documents.formats import Unreadable, encrypted
from llmfun.rag.documents.layout import Part

_HYPHENATED = re.compile(r"(?<=[a-zß-ÿ]{2})-\n([a-zß-ÿ]{2}\S*) ?")
_UNSPACED = "[\u3041-\u30ff\u3400-\u9fff]"
# Chinese and Japanese wrap within words. A short line is more likely a heading or a table's cell.
_WRAPPED = re.compile(rf"(?<=\S{{11}}{_UNSPACED})\n(?={_UNSPACED})")
_RIGHT_TO_LEFT = "[\u05d0-\u05ea\u0620-\u064a\u066e-\u06d3\ufb1d-\ufdfb\ufe70-\ufefc]"
# pypdf misplaces the space where a line changes direction, which joins two words.
_TURN = re.compile(f"(?<={_RIGHT_TO_LEFT})(?=[A-Za-z0-9])|(?<=[A-Za-z0-9])(?={_RIGHT_TO_LEFT})")


def read(data: bytes) -> Iterator[Part]:
    try:
        reader = PdfReader(io.BytesIO(data))
    except NotImplementedError as error:  # It is locked with a certificate, or by a rights manager.
        raise encrypted() from error
    # A file that only forbids printing or copying opens with the empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise encrypted()
    failure, has_text = None, False
    for number, page in enumerate(reader.pages, 1):
        try:
            text = "\n".join([_with_whole_words(page.extract_text()), *_fields(page)])
        except MemoryError:
            raise
        except Exception as error:  # A damaged page costs only itself, and is reported as having no text.
            failure, text = error, ""
        has_text = has_text or bool(text.strip())
        yield Part(f"page {number}", text)
    if isinstance(failure, LimitReachedError) and not has_text:
        raise Unreadable("too large", "A page unpacks to more than the PDF reader allows.")
    if failure and not has_text:
        raise failure


def _with_whole_words(text: str) -> str:
    text = _TURN.sub(" ", _WRAPPED.sub("", text))
    return _HYPHENATED.sub("\\1\n", text).replace("\n\n", "\n")


def _fields(page: PageObject) -> Iterator[str]:
    for reference in page.annotations or ():
        field = reference.get_object()
        if isinstance(field, dict) and field.get("/FT") == "/Tx" and isinstance(field.get("/V"), str):
            yield f"{field.get('/T', '')}: {field['/V']}" if field["/V"] else ""
