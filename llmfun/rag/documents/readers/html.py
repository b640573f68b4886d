"""Reads the text of a web page, and tells a page from HTML that is a project's source code."""

import re
from collections.abc import Iterator

from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector

from llmfun.rag.documents.formats import SOURCE_CODE, Unreadable
from llmfun.rag.documents.layout import Part
from llmfun.rag.documents.readers.markdown import markdown_of, parsed
from llmfun.text import decode_text

_WHOLE_PAGE = re.compile(r"<(?:!doctype\s+html|html|head|body)[\s>]", re.IGNORECASE)
_GENERATED = re.compile(r"""name=["']?generator\b|<!--[^>]{0,100}\bgenerated\b""", re.IGNORECASE)
_SERVER_CODE = re.compile(r"<%|<\?php|<\?=")
_PLACEHOLDER = re.compile(r"\{\{[^{}]{1,200}\}\}|\{%[^{}]{1,200}%\}")
_DIRECTIVE = re.compile(r"th:|ng-|\*ng|v-(?:if|for|model|bind|on)")
_QUOTED = "pre, code, tt, kbd, samp, textarea, math, .math, script, style"
_FURNITURE = "script, style, noscript, template, svg, nav, [role=navigation], head"
_MINIFIED_LINE = 500
_FEWEST_CHARACTERS = 20


def read(data: bytes) -> Iterator[Part]:
    html = _decoded(data)
    page = parsed(html)
    if not _WHOLE_PAGE.search(html) or _is_template(html, page):
        raise Unreadable(SOURCE_CODE)
    title = page.title.get_text(" ", strip=True) if page.title else ""
    code = 0 if _GENERATED.search(html) else _script_size(page)  # A manual's theme often outweighs a page.
    for tag in page.select(_FURNITURE):
        tag.extract()
    mains = page.select("main, [role=main]")
    text = markdown_of(mains[0] if len(mains) == 1 and mains[0].get_text().strip() else page).strip()
    if len(text) < max(code, _FEWEST_CHARACTERS):  # An application, or the shell that one is loaded into.
        raise Unreadable(SOURCE_CODE)
    yield Part("", text if text.startswith("# ") or not title else f"# {title}\n\n{text}")


def _decoded(data: bytes) -> str:
    """Decodes as UTF-8 if that fits, since a page's declaration often outlives its encoding."""
    declared = EncodingDetector.find_declared_encoding(data, is_html=True) or "cp1252"
    # Browsers read Latin-1 as Windows-1252, and so pages rely on that.
    for encoding in ("utf-8-sig", "cp1252" if declared in ("iso-8859-1", "latin1") else declared):
        try:
            if b"\0" not in data[:100] and not encoding.startswith("utf-16"):
                return data.decode(encoding)
        except (UnicodeError, LookupError):
            continue
    return decode_text(data)


def _script_size(page: BeautifulSoup) -> int:
    """Counts the characters of the scripts that are not minified."""
    scripts = (script.get_text() for script in page.select("script:not([type*=json])"))
    return sum(len(each) for each in scripts if max(map(len, each.split("\n"))) < _MINIFIED_LINE)


def _is_template(html: str, page: BeautifulSoup) -> bool:
    """Returns True if the page has a template's syntax, other than in the examples that it quotes."""
    quoted = page.select(_QUOTED)
    scripts = "".join(tag.get_text() for tag in quoted if tag.name == "script")
    if len(_SERVER_CODE.findall(html)) > len(_SERVER_CODE.findall(scripts)):
        return True
    examples = {id(inner) for tag in quoted for inner in tag.descendants}
    if any(id(text) not in examples for text in page.find_all(string=_PLACEHOLDER)):
        return True
    return any(
        _DIRECTIVE.match(name) or (not name.startswith(("data-", "alt")) and _PLACEHOLDER.search(str(value)))
        for tag in page.find_all()
        for name, value in tag.attrs.items()
    )
