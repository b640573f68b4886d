"""Operations that change a file's text. Each reads, computes the whole new text, and then writes once."""

import os
import threading
from collections.abc import Callable
from typing import Any

from llmfun_worker.edit.diff import patch_text
from llmfun_worker.edit.lines import LineEdit, edit_by_lines
from llmfun_worker.edit.report import compare, syntax_warning
from llmfun_worker.edit.search import replace_text
from llmfun_worker.files.access import WorkareaPath, shown
from llmfun_worker.files.text_file import Encoding, TextFile, without_numbers
from llmfun_worker.runtime.operations import Call, Refusal, operation

_MOST_BYTES = 8 << 20
# Operations run on threads, and two edits of one file must not both start from the same text.
_WRITING = threading.Lock()


@operation
def search_and_replace(call: Call) -> dict[str, Any]:
    search, replace, everywhere = (call.arguments[key] for key in ("search", "replace", "replace_all"))
    return _edit(call, lambda file: replace_text(file, search, replace, everywhere))


@operation
def edit_lines(call: Call) -> dict[str, Any]:
    edit = LineEdit(**{key: value for key, value in call.arguments.items() if key in LineEdit._fields})
    return _edit(call, lambda file: edit_by_lines(file, edit))


@operation
def apply_diff(call: Call) -> dict[str, Any]:
    diff, fuzzy = call.arguments["diff"], call.arguments["fuzzy"]
    creates = "--- /dev/null" in diff or "@@ -0,0 " in diff
    return _edit(call, lambda file: patch_text(file, diff, fuzzy), creates)


@operation
def write_file(call: Call) -> dict[str, Any]:
    given, content = call.arguments["path"], call.arguments["content"]
    if given.endswith("/"):
        raise Refusal(f"{shown(given)} names a folder. Give a file's path; its folders are made for you.")
    path = WorkareaPath(call.root, given)
    notes = []
    if "\n" in content.rstrip() and (bare := without_numbers(content)):
        content = bare
        notes.append("The line numbers were left out.")
    with _WRITING, path.explained():
        existed = os.path.lexists(path.real)
        old = _load(path) if existed else None
        data = _in_old_form(content, old)
        path.write(data)
    if data != content.encode(errors="replace"):
        notes.append("The file keeps its encoding and line endings.")
    before = old.text if old else ""
    heading = f"{'Replaced' if existed else 'Created'} {path.name} ({len(data):,} bytes)."
    text = _sentences(heading, *notes, syntax_warning(path.name, before, content))
    return {"text": text, "diff": shown(compare(path.name, before, content).diff), "written": path.name}


def _edit(call: Call, change: Callable[[TextFile], str], creates: bool = False) -> dict[str, Any]:
    path = WorkareaPath(call.root, call.arguments["path"])
    dry_run = call.arguments["dry_run"]
    with _WRITING, path.explained():
        file = TextFile("", Encoding()) if creates and not os.path.lexists(path.real) else _load(path)
        if file is None:
            raise Refusal(
                f"{path.name} is binary or over {_MOST_BYTES >> 20} MB. Change it with executeCommand."
            )
        try:
            after = change(file)
            data = file.encode(after)
        except Refusal as refusal:
            raise Refusal(shown(f"{path.name} is unchanged. {refusal}")) from None
        if after == file.text:
            raise Refusal(f"{path.name} is unchanged: the new text equals the old. Give different text.")
        if not dry_run:
            path.write(data)
    return _report(path.name, file.text, after, dry_run)


def _report(name: str, before: str, after: str, dry_run: bool) -> dict[str, Any]:
    span, shift, diff = compare(name, before, after)
    warning = syntax_warning(name, before, after)
    if dry_run:
        return {"text": _sentences("Dry run: nothing was written.", warning) + f"\n{shown(diff)}"}
    moved = f"Later lines moved by {shift:+}." if shift else ""
    return {
        "text": _sentences(f"Edited {name} at {span}.", moved, warning),
        "diff": shown(diff),
        "written": name,
    }


def _load(path: WorkareaPath) -> TextFile | None:
    with path.open() as file:
        return None if os.fstat(file.fileno()).st_size > _MOST_BYTES else TextFile.decode(file.read())


def _in_old_form(content: str, old: TextFile | None) -> bytes:
    """readFile hides encodings and line endings, so a rewrite must not change them by accident."""
    if old is None:
        return TextFile("", Encoding()).encode(content)
    text = content if "\r" in content else content.replace("\n", old.ending)
    if old.encoding.name == "latin-1" and max(text, default="") > "\xff":
        return _in_old_form(text, None)
    return old.encode(text.removeprefix("\ufeff") if old.encoding.mark else text)


def _sentences(*parts: str) -> str:
    return shown(" ".join(filter(None, parts)))
