"""Operations that change a file's text. Each reads, computes the whole new text, and then writes once."""

import os
import threading
from collections.abc import Callable

from llmfun_worker.edit.diff import patch_text
from llmfun_worker.edit.lines import edit_by_lines
from llmfun_worker.edit.report import compare, syntax_warning
from llmfun_worker.edit.search import replace_text
from llmfun_worker.files.access import WorkareaPath, shown
from llmfun_worker.files.text_file import Encoding, TextFile, without_numbers
from llmfun_worker.protocol import (
    ApplyDiffRequest,
    EditLinesRequest,
    EditRequest,
    Refusal,
    SearchAndReplaceRequest,
    TextReply,
    WriteFileRequest,
)
from llmfun_worker.runtime.calls import Call

_MOST_BYTES = 8 << 20
# Operations run on threads, and two edits of one file must not both start from the same text.
_WRITING = threading.Lock()


@SearchAndReplaceRequest.handler
def search_and_replace(request: SearchAndReplaceRequest, call: Call) -> TextReply:
    return _edit(
        request, call, lambda file: replace_text(file, request.search, request.replace, request.replace_all)
    )


@EditLinesRequest.handler
def edit_lines(request: EditLinesRequest, call: Call) -> TextReply:
    return _edit(request, call, lambda file: edit_by_lines(file, request))


@ApplyDiffRequest.handler
def apply_diff(request: ApplyDiffRequest, call: Call) -> TextReply:
    creates = "--- /dev/null" in request.diff or "@@ -0,0 " in request.diff
    return _edit(request, call, lambda file: patch_text(file, request.diff, request.fuzzy), creates)


@WriteFileRequest.handler
def write_file(request: WriteFileRequest, call: Call) -> TextReply:
    given, content = request.path, request.content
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
    return TextReply(text=text, diff=shown(compare(path.name, before, content).diff), written=path.name)


def _edit(
    request: EditRequest, call: Call, change: Callable[[TextFile], str], creates: bool = False
) -> TextReply:
    path = WorkareaPath(call.root, request.path)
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
        if not request.dry_run:
            path.write(data)
    return _report(path.name, file.text, after, request.dry_run)


def _report(name: str, before: str, after: str, dry_run: bool) -> TextReply:
    span, shift, diff = compare(name, before, after)
    warning = syntax_warning(name, before, after)
    if dry_run:
        return TextReply(text=_sentences("Dry run: nothing was written.", warning) + f"\n{shown(diff)}")
    moved = f"Later lines moved by {shift:+}." if shift else ""
    text = _sentences(f"Edited {name} at {span}.", moved, warning)
    return TextReply(text=text, diff=shown(diff), written=name)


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
