"""Describes an edit that was made: its place, its diff, and any syntax error that it brought in."""

import json
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

from llmfun_worker.edit.matching import Span
from llmfun_worker.files.notebook import is_cell_view
from llmfun_worker.files.text_file import split_lines

_CONTEXT = 3
_MOST_DIFF_CHARACTERS = 20_000
_MOST_LINES_COMPARED = 3000
_MOST_CHARACTERS_PARSED = 1 << 20
_SOURCE_NAME = "<edited>"

# Compiling the project's code would otherwise print its warnings on the worker's own standard error.
warnings.filterwarnings("ignore", module=_SOURCE_NAME)


class EditReport(NamedTuple):
    span: Span  # From the first changed line to the last, in the new file.
    shift: int  # How far the lines below it moved.
    diff: str


def compare(name: str, before: str, after: str) -> EditReport:
    old, new = split_lines(before), split_lines(after)
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    first, dropped = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    diff = _unified(name, old[first : len(old) - dropped], new[first : len(new) - dropped], first)
    return EditReport(Span(head, len(new) - tail), len(new) - len(old), diff)


def syntax_warning(name: str, before: str, after: str) -> str:
    """Returns a warning of a syntax error, or an empty string if there is none or the type is unchecked."""
    language, parse = _PARSERS.get(name.rpartition(".")[2].lower(), ("", None))
    if parse is None or len(after) > _MOST_CHARACTERS_PARSED or not (error := _error(parse, after)):
        return ""
    earlier = _error(parse, before) if before else ""
    if not earlier:
        return f"Warning: the file now has a {language} syntax error: {error}. Fix it next."
    # An error that the edit left alone may be a dialect, such as JSON with comments or a newer Python.
    if re.sub(r"\d+", "", earlier) == re.sub(r"\d+", "", error):
        return ""
    return f"Warning: the file still has a {language} syntax error: {error}."


def _shared(old: list[str], new: list[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _unified(name: str, old: list[str], new: list[str], offset: int) -> str:
    from difflib import unified_diff

    lines = unified_diff(
        old[:_MOST_LINES_COMPARED], new[:_MOST_LINES_COMPARED], f"a/{name}", f"b/{name}", lineterm=""
    )
    diff = "".join(f"{_shifted(line, offset) if line.startswith('@@') else line}\n" for line in lines)
    if len(diff) > _MOST_DIFF_CHARACTERS or max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return diff[:_MOST_DIFF_CHARACTERS].rpartition("\n")[0] + "\n[The diff is cut here.]\n"
    return diff


def _shifted(header: str, offset: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + offset), header)


def _error(parse: Callable[[str], object], text: str) -> str:
    try:
        parse(text)
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})"
    except UnicodeError:
        return ""  # Undecodable bytes are not a syntax error.
    except ValueError as error:
        return str(error)
    except (RecursionError, MemoryError):
        return "it is nested too deeply to parse"
    return ""


def _parse_python(text: str) -> object:
    return compile(text, _SOURCE_NAME, "exec", dont_inherit=True)


def _parse_notebook(text: str) -> object:
    """A sound notebook comes as its cells, so other text is JSON that had to be edited as it is."""
    return is_cell_view(text) or json.loads(text)


def _parse_toml(text: str) -> object:
    import tomllib

    return tomllib.loads(text)


_PARSERS: dict[str, tuple[str, Callable[[str], object]]] = {
    "py": ("Python", _parse_python),
    "pyi": ("Python", _parse_python),
    "json": ("JSON", json.loads),
    "ipynb": ("JSON", _parse_notebook),
    "toml": ("TOML", _parse_toml),
}
