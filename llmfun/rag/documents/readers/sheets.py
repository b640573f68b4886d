"""Reads an Excel file, sheet by sheet. Each row is a line, and each value follows its cell's address."""

import io
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any

from openpyxl import load_workbook

from llmfun.rag.documents.layout import Part, one_line

_ROWS_IN_A_PART = 1000  # So that a huge sheet meets the limit on text long before its end.


def read(data: bytes) -> Iterator[Part]:
    values, formulas = (
        load_workbook(io.BytesIO(data), read_only=True, data_only=computed, keep_links=False).worksheets
        for computed in (True, False)
    )
    for sheet, as_written in zip(values, formulas, strict=True):
        rows = filter(None, _rows(sheet, as_written))
        while block := list(islice(rows, _ROWS_IN_A_PART)):
            yield Part(f"sheet {sheet.title}", "\n".join(block))


def _rows(sheet: Any, as_written: Any) -> Iterator[str]:
    """Gives a formula's saved result, or the formula if it has none, as in a file that a script wrote."""
    # The size that a sheet declares is often wrong: too small loses cells, and too large pads every row.
    sheet.reset_dimensions()
    as_written.reset_dimensions()
    for values, cells in zip(sheet.iter_rows(values_only=True), as_written.iter_rows(), strict=True):
        texts = (
            (cell.coordinate, _shown(cell.value if value is None else value))
            for value, cell in zip(values, cells, strict=True)
            if cell.value is not None and (value is not None or cell.data_type == "f")
        )
        yield "\t".join(f"{address}: {text}" for address, text in texts if text)


def _shown(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float):
        return f"{value:.15g}"  # As many digits as Excel keeps.
    is_formula_object = type(value).__module__.startswith("openpyxl")
    return one_line(getattr(value, "text", None) or "" if is_formula_object else value)
