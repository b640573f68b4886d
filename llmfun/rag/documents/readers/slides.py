"""Reads a PowerPoint file, slide by slide: titles, text, tables, charts, diagrams and the speaker's notes."""

import io
from collections.abc import Iterator
from typing import Any

from pptx.oxml import parse_xml
from pptx.oxml.ns import qn
from pptx.package import Package
from pptx.slide import Slide

from llmfun.rag.documents.layout import Part, one_line

_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"


def read(data: bytes) -> Iterator[Part]:
    # `pptx.Presentation` would refuse slide shows and templates, which differ only in their content type.
    package: Any = Package.open(io.BytesIO(data))
    for number, slide in enumerate(package.main_document_part.presentation.slides, 1):
        yield Part(f"slide {number}", "\n".join(filter(None, _lines(slide))))


def _lines(slide: Slide) -> Iterator[str]:
    if (title := slide.shapes.title) is not None and title.has_text_frame:
        yield f"# {heading}" if (heading := one_line(title.text_frame.text)) else ""
        title.element.getparent().remove(title.element)
    yield from _text_in(slide.element)
    for relation in slide.part.rels.values():
        if not relation.is_external and relation.reltype.endswith(("/chart", "/diagramData")):
            drawing = parse_xml(relation.target_part.blob)
            yield from _text_in(drawing)
            yield " | ".join(dict.fromkeys(value.text or "" for value in drawing.iter(qn("c:v"))))
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes is not None and notes.text.strip():
        yield f"Notes: {notes.text}"


def _text_in(element: Any) -> Iterator[str]:
    """Walks the XML, because python-pptx's shapes leave out equations' boxes, and have no diagrams."""
    if element.tag == qn("a:p"):
        runs = element.iter(qn("a:t"), qn("a:br"))
        yield "".join("\n" if run.tag == qn("a:br") else run.text or "" for run in runs)
    elif element.tag == qn("a:tr"):
        yield " | ".join(one_line(" ".join(_text_in(cell))) for cell in element.iter(qn("a:tc")))
    elif element.tag == qn("p:cNvPr"):
        yield element.get("descr", "")
    elif element.tag != _FALLBACK:
        for child in element:
            yield from _text_in(child)
