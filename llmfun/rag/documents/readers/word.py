"""Reads a Word file as Markdown, with its tables, notes and comments. The file knows no pages."""

import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

import mammoth

from llmfun.rag.documents.layout import Part
from llmfun.rag.documents.readers.markdown import markdown_of, parsed

_STYLES = "p.Title => h1:fresh\np[style-name='Title'] => h1:fresh\ncomment-reference => sup"
_MARGIN = re.compile(r"word/(header|footer)\d*\.xml")


def read(data: bytes) -> Iterator[Part]:
    converted = mammoth.convert_to_html(
        io.BytesIO(data),
        style_map=_STYLES,
        include_embedded_style_map=False,
        external_file_access=False,
        # Keeps the description, and opens nothing.
        convert_image=mammoth.images.img_element(lambda image: {}),
    )
    page = parsed(converted.value)
    # mammoth puts notes and comments last, where they would seem to be in the last section.
    note = page.select_one("li[id^=footnote-], li[id^=endnote-], dt[id^=comment-]")
    if note and note.parent:
        note.parent.insert_before(page.new_tag("h1", string="Notes and comments"))
    yield Part("", "\n\n".join([*dict.fromkeys(_margins(data)), markdown_of(page)]))


def _margins(data: bytes) -> Iterator[str]:
    """Yields the lines of the headers and footers, which mammoth leaves out. They often name the document."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in filter(_MARGIN.fullmatch, archive.namelist()):
            for paragraph in ElementTree.fromstring(archive.read(name)).iterfind(".//{*}p"):
                runs = (each for each in paragraph.iterfind(".//{*}r/*") if each.tag.endswith(("}t", "}tab")))
                yield "".join(run.text or " " for run in runs).strip()
