"""Shows a Jupyter notebook as text, one cell after another, and turns an edit of that text back into JSON."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from llmfun_worker.files.access import WorkareaPath
from llmfun_worker.files.text_file import TextFile
from llmfun_worker.protocol import Refusal

SUFFIX = ".ipynb"
_MOST_BYTES = 32 << 20
_HEADER = re.compile(r"# %% (?:cell (?:(\d{1,9}) )?)?\((code|markdown|raw)\)\s*")
_OUTPUT = "#>> "
_OUTPUT_LINES, _OUTPUT_COLUMNS = 12, 200
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_SEPARATOR = re.compile(r"[ \t\r\n,:]*")
_HOW = "Start each cell with a line such as `# %% cell 3 (code)`, or for a new one `# %% cell (markdown)`."

Json = dict[str, Any]


class _Cell(NamedTuple):
    kind: str
    source: str
    number: int | None  # From 1. A new cell has none.


class Notebook:
    """A notebook of format 4. Reading, searching and editing all use `view`, and its line numbers."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._document: Json = json.loads(text)
        self._stored: list[Json] = self._document["cells"]
        self._cells = [
            _Cell(cell["cell_type"], "".join(cell["source"]), number)
            for number, cell in enumerate(self._stored, 1)
        ]
        lines = (line for pair in zip(self._cells, self._stored, strict=True) for line in _lines(*pair))
        self.view = "".join(f"{line}\n" for line in lines)

    @classmethod
    def parse(cls, name: str, text: str) -> "Notebook | None":
        """Returns None unless the file is a notebook with cells, which its view gives back exactly."""
        if not name.endswith(SUFFIX):
            return None
        try:
            notebook = cls(text)
            return notebook if notebook._cells and _cells_in(notebook.view) == notebook._cells else None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, Refusal):
            return None

    @classmethod
    def load(cls, path: WorkareaPath) -> "Notebook | None":
        if not path.name.endswith(SUFFIX):
            return None
        with path.open() as file:
            if os.fstat(file.fileno()).st_size > _MOST_BYTES:
                return None
            decoded = TextFile.decode(file.read())  # As edits do, so that both see the same view.
        return cls.parse(path.name, decoded.text) if decoded else None

    def saved(self, view: str) -> str:
        """Returns the notebook with the cells of an edited view. Cells that are the same keep their bytes."""
        cells = _cells_in(view)
        origins = self._origins(cells)
        spans = _cell_spans(self._text)
        margin = re.search(r"\s*\Z", self._text[max(spans[0][0] - 200, 0) : spans[0][0]])
        before = margin[0] if margin else ""
        pieces = [
            self._text[slice(*spans[origin])]
            if origin is not None and cell[:2] == self._cells[origin][:2]
            else self._dumped(self._updated(cell, origin), before)
            for cell, origin in zip(cells, origins, strict=True)
        ]
        between = self._text[spans[0][1] : spans[1][0]] if len(spans) > 1 else f",{before}"
        text = self._text[: spans[0][0]] + between.join(pieces) + self._text[spans[-1][1] :]
        if text == self._text and view != self.view:
            raise Refusal("No cell's source would change. Outputs change only when the notebook is run.")
        return text

    def _origins(self, cells: list[_Cell]) -> list[int | None]:
        """Finds the old cell that each one continues. Equal text outranks the number, which may be redone."""
        unused = dict(enumerate(self._cells))
        origins: list[int | None] = [None] * len(cells)
        for fields in (slice(3), slice(2), slice(2, 3)):  # All of them; the text; the number.
            by_key: dict[object, list[int]] = {}
            for index, old in reversed(unused.items()):
                by_key.setdefault(old[fields], []).append(index)
            for position, cell in enumerate(cells):
                if origins[position] is None and (found := by_key.get(cell[fields])):
                    origins[position] = index = found.pop()
                    del unused[index]
        return origins

    def _updated(self, cell: _Cell, origin: int | None) -> Json:
        old = {} if origin is None else self._stored[origin]
        new = _new_cell(cell) | {"metadata": old.get("metadata", {})}
        if old.get("cell_type") == cell.kind:
            return {**old, "source": cell.source if isinstance(old["source"], str) else new["source"]}
        if any("id" in each for each in self._stored):  # Format 4.5 needs ids, and earlier ones forbid them.
            new["id"] = old.get("id") or os.urandom(4).hex()
        return dict(sorted(new.items()))

    def _dumped(self, cell: Json, before: str) -> str:
        """Writes a cell in the file's style. `before` is the white space that precedes each cell."""
        indent = before.rpartition("\n")[2]
        step = indent[: len(indent) // 2] if "\n" in before else None
        text = json.dumps(cell, indent=step, ensure_ascii=self._text.isascii() and "\\u00" in self._text)
        return text.replace("\n", before)


def written_notebook(name: str, old: str | None, content: str) -> str:
    """Returns a file's text after `writeFile`, which takes a notebook as cells or as JSON.

    `old` is empty for a new file, and None for one that was too large to read.
    """
    if not name.endswith(SUFFIX):
        return content
    notebook, start = Notebook.parse(name, old or ""), content.lstrip("\ufeff \t\r\n")
    if notebook and not start.startswith("{"):
        return notebook.saved(content)
    if notebook:
        try:
            json.loads(content.removeprefix("\ufeff"))["cells"][:0]
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise Refusal(f"That is not a notebook's JSON ({error}). Write cells instead. {_HOW}") from None
    if not start.startswith("# %%"):
        return content
    if old is None:
        raise Refusal(f"{name} is too large to be written as cells. Change it with executeCommand.")
    document: Json = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        document["metadata"] = json.loads(old)["metadata"]  # It names the kernel.
    document["cells"] = [_new_cell(cell) for cell in _cells_in(start)]
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def _new_cell(cell: _Cell) -> Json:
    new: Json = {
        "cell_type": cell.kind,
        "metadata": {},
        "source": re.findall(r"[^\n]*\n|[^\n]+", cell.source),
    }
    return new | ({"execution_count": None, "outputs": []} if cell.kind == "code" else {})


def is_cell_view(text: str) -> bool:
    """Returns True if the text is a notebook shown as its cells, and not as JSON."""
    return text.startswith("# %% cell 1 (")


def _lines(cell: _Cell, stored: Json) -> Iterator[str]:
    yield f"# %% cell {cell.number} ({cell.kind})"
    yield from cell.source.split("\n") if cell.source else ()
    lines = [line for output in stored.get("outputs", ()) for line in _output_text(output).splitlines()]
    if (cut := len(lines) - _OUTPUT_LINES) > 1:
        lines[_OUTPUT_LINES // 2 : -_OUTPUT_LINES // 2] = [f"[{cut:,} lines cut]"]
    for line in lines:
        yield _OUTPUT + (line if len(line) <= _OUTPUT_COLUMNS else f"{line[:_OUTPUT_COLUMNS]} [line cut]")


def _output_text(output: Json) -> str:
    if output.get("output_type") == "error":
        return f"{output.get('ename')}: {output.get('evalue')}"
    data = output.get("data", {})
    text = _COLOUR.sub("", "".join(output.get("text") or data.get("text/plain", ""))).rstrip("\n")
    others = ", ".join(kind for kind in data if kind != "text/plain")
    return "\n".join(filter(None, (text, others and f"[{others} not shown]")))


def _cells_in(view: str) -> list[_Cell]:
    found: list[tuple[re.Match[str], list[str]]] = []
    for line in view.removesuffix("\n").split("\n"):
        if header := _HEADER.fullmatch(line):
            found.append((header, []))
        elif line.startswith("# %% cell") or (not found and line.strip()):
            raise Refusal(f"This is a notebook, and {line[:60]!r} starts no cell. {_HOW}")
        elif found and not f"{line} ".startswith(_OUTPUT):
            found[-1][1].append(line)
    if not found:
        raise Refusal(f"This is a notebook, and it would have no cells. {_HOW}")
    return [_Cell(head[2], "\n".join(lines), int(head[1]) if head[1] else None) for head, lines in found]


def _cell_spans(text: str) -> list[tuple[int, int]]:
    """Returns where each cell's JSON starts and ends in a valid notebook."""

    def values(position: int) -> Iterator[tuple[object, int, int]]:
        """Yields the members of the array or object that opens there. An object's keys count as members."""
        position += 1
        while text[start := _skip(text, position)] not in "]}":
            value, position = json.JSONDecoder().raw_decode(text, start)
            yield value, start, position

    members = list(values(text.index("{")))
    starts = {key[0]: value[1] for key, value in zip(members[::2], members[1::2], strict=True)}
    return [(start, end) for _, start, end in values(starts["cells"])]


def _skip(text: str, position: int) -> int:
    separator = _SEPARATOR.match(text, position)
    return separator.end() if separator else position
