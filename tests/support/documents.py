"""Makes small documents, as bytes."""

import io
import json
import zipfile

import openpyxl
import pptx
import pypdf
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from tests.support.archives import zipped

_OFFICE = "http://schemas.openxmlformats.org"
COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(500)


def _saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def _names(**pairs):
    return DictionaryObject({NameObject(f"/{key}"): NameObject(f"/{value}") for key, value in pairs.items()})


def pdf(*pages, password=None, repeat=1):
    writer = pypdf.PdfWriter()
    font = _names(Type="Font", Subtype="Type1", BaseFont="Helvetica")
    # Each character gets a byte, and the font says which character that is, as an embedded font does.
    codes = {each: 128 + number for number, each in enumerate({*"".join(pages)} - {*map(chr, range(128))})}
    if codes:
        pairs = "".join(f"<{code:02x}> <{ord(each):04x}>\n" for each, code in codes.items())
        font[NameObject("/ToUnicode")] = table = StreamObject()
        table.set_data(f"{len(codes)} beginbfchar\n{pairs}endbfchar".encode())
    for text in pages:
        page = writer.add_blank_page(600, 800)
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        lines = "".join(f"({line}) Tj 0 -14 Td " for line in text.splitlines())
        lines = lines.translate({ord(each): f"\\{code:o}" for each, code in codes.items()})
        stream = StreamObject()
        stream.set_data(f"BT /F 12 Tf 50 700 Td {lines} ET\n".encode() * repeat)
        page.replace_contents(stream.flate_encode())
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    return _saved(writer.write)


def rewritten(package, member, old, new):
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members[member]
    return zipped(members | {member: members[member].replace(old.encode(), new.encode())})


def paragraph(text, style="Normal"):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'


def word(*blocks, prolog="", header="", footnote=""):
    def xml(root, content):
        return f'<w:{root} xmlns:w="{_OFFICE}/wordprocessingml/2006/main">{content}</w:{root}>'

    reference = '<w:p><w:r><w:footnoteReference w:id="1"/></w:r></w:p>' if footnote else ""
    return zipped(
        {
            "word/document.xml": prolog + xml("document", f"<w:body>{''.join(blocks)}{reference}</w:body>"),
            "word/header1.xml": xml("hdr", paragraph(header)),
            "word/footnotes.xml": xml(
                "footnotes", f'<w:footnote w:id="1">{paragraph(footnote)}</w:footnote>'
            ),
        }
    )


def slides(*contents):
    """Each slide is a title, a body and the speaker's notes."""
    deck = pptx.Presentation()
    for title, body, notes in contents:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, body
        slide.notes_slide.notes_text_frame.text = notes
    return _saved(deck.save)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for address, value in cells.items():
            sheet[address] = value
    return _saved(book.save)


def notebook(*cells):
    """Each cell is a type, a source and perhaps outputs."""
    listed = [{"cell_type": kind, "source": source, "outputs": rest} for kind, source, *rest in cells]
    return json.dumps({"nbformat": 4, "cells": listed}, indent=1).encode()


def page(body, head=""):
    return f"<!DOCTYPE html>\n<html><head>{head}</head>\n<body>{body}</body></html>\n"
