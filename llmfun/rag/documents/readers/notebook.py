"""Reads a Jupyter notebook, cell by cell, with the start of each cell's text output and no pictures."""

import json
import re
from collections.abc import Iterator
from typing import Any

from llmfun.rag.documents.formats import Unreadable
from llmfun.rag.documents.layout import Part
from llmfun.text import decode_document, uncoloured

_OUTPUT_LINES, _OUTPUT_COLUMNS = 20, 200
_INLINE_DATA = re.compile(r"data:[\w/+.-]{1,100};base64,[\w+/=]+")


def read(data: bytes) -> Iterator[Part]:
    text = decode_document(data)
    if "\n<<<<<<< " in text:
        raise Unreadable("damaged", "Resolve its merge conflict.")
    notebook = json.loads(text)
    sheets = notebook.get("worksheets") or [notebook]  # Format 3 kept its cells in worksheets.
    cells = [_text(cell) for sheet in sheets for cell in sheet["cells"]]
    if not any(map(str.strip, cells)):
        raise Unreadable("empty")
    for number, cell in enumerate(cells, 1):
        yield Part(f"cell {number}", cell)


def _text(cell: dict[str, Any]) -> str:
    source = _INLINE_DATA.sub("", "".join(cell.get("source") or cell.get("input") or ""))
    if cell["cell_type"] == "heading":
        return f"# {source}"
    if cell["cell_type"] != "code" or not source.strip():
        return source
    lines = [line for output in cell.get("outputs") or () for line in _output(output).splitlines()]
    shown = [f"#>> {line[:_OUTPUT_COLUMNS]}" for line in lines[:_OUTPUT_LINES]]
    return "\n".join(["```", source, *shown, "```"])  # In a fence, a comment is not taken for a heading.


def _output(output: dict[str, Any]) -> str:
    if "ename" in output:
        return f"{output['ename']}: {output.get('evalue', '')}"
    return uncoloured("".join(output.get("text") or output.get("data", {}).get("text/plain", "")))
