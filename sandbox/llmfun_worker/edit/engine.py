"""The operations that write files or edit them. Each is made whole or not at all."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from llmfun_worker.edit.codex_patch import FilePatch, parse_patch, patched_text
from llmfun_worker.edit.diff import patch_text
from llmfun_worker.edit.lines import edit_by_lines
from llmfun_worker.edit.report import compare, syntax_warning
from llmfun_worker.edit.search import replace_text
from llmfun_worker.edit.transaction import FileChange, Transaction
from llmfun_worker.files.access import WorkareaPath, shown
from llmfun_worker.files.notebook import SUFFIX as NOTEBOOK
from llmfun_worker.files.text_file import TextFile, without_numbers
from llmfun_worker.protocol import (
    ApplyDiffRequest,
    ApplyPatchRequest,
    EditLinesRequest,
    EditRequest,
    Refusal,
    SearchAndReplaceRequest,
    TextReply,
    WriteFileRequest,
)
from llmfun_worker.runtime.calls import Call

# Operations run on threads, and two edits of one file must not both start from the same text.
_WRITING = threading.Lock()


@SearchAndReplaceRequest.handler
def search_and_replace(request: SearchAndReplaceRequest, call: Call) -> TextReply:
    edits = [(request.path, request.search, request.replace, request.replace_all), *request.more]
    with _WRITING:
        transaction = Transaction(call.root, request.cells)
        for number, (path, search, replace, everywhere) in enumerate(edits, 1):
            with _failing_as(f"Edit {number} of {len(edits)} failed, so none was made. " * (len(edits) > 1)):
                transaction.edit(
                    path, partial(replace_text, search=search, replace=replace, everywhere=everywhere)
                )
        return _finish(transaction, request.dry_run)


@ApplyPatchRequest.handler
def apply_patch(request: ApplyPatchRequest, call: Call) -> TextReply:
    with _WRITING:
        transaction = Transaction(call.root)
        with _failing_as("No file was changed. "):
            if not os.path.isdir(WorkareaPath(call.root, request.folder).real):
                raise Refusal(f"There is no folder {request.folder} to change to.")
            for part in parse_patch(request.patch):
                _stage(part, request.folder, transaction)
        return _finish(transaction)


@EditLinesRequest.handler
def edit_lines(request: EditLinesRequest, call: Call) -> TextReply:
    return _edit(request, call, lambda file: edit_by_lines(file, request))


@ApplyDiffRequest.handler
def apply_diff(request: ApplyDiffRequest, call: Call) -> TextReply:
    creates = "--- /dev/null" in request.diff or "@@ -0,0 " in request.diff
    return _edit(request, call, lambda file: patch_text(file, request.diff, request.fuzzy), creates)


@WriteFileRequest.handler
def write_file(request: WriteFileRequest, call: Call) -> TextReply:
    content, notes = request.content, []
    if "\n" in content.rstrip() and (bare := without_numbers(content)):
        content = bare
        notes.append("The line numbers were left out.")
    with _WRITING:
        transaction = Transaction(call.root, request.cells)
        change = transaction.write(request.path, content)
        transaction.commit()
    name, data, old = change.path.name, change.data or b"", TextFile.decode(change.old or b"")
    if old and not old.is_unicode:
        notes.append("The old file was not valid UTF-8, and the new one is.")
    elif data != content.encode(errors="replace") and not name.lower().endswith(NOTEBOOK):
        notes.append("The file keeps its encoding and line endings.")
    heading = f"{'Replaced' if change.existed else 'Created'} {name} ({len(data):,} bytes)."
    _, warning, diff = _describe(change)
    return TextReply(text=_sentences(heading, *notes, warning), diff=shown(diff), written=name)


def _edit(
    request: EditRequest, call: Call, change: Callable[[TextFile], str], creates: bool = False
) -> TextReply:
    with _WRITING:
        transaction = Transaction(call.root, request.cells)
        transaction.edit(request.path, change, creates)
        return _finish(transaction, request.dry_run)


def _stage(part: FilePatch, folder: str, transaction: Transaction) -> None:
    path = os.path.join(folder, part.path)
    if part.action == "Add":
        transaction.write(path, part.content)
    elif part.action == "Delete":
        transaction.delete(path)
    elif part.hunks:
        transaction.edit(path, lambda file: patched_text(file, part.hunks))
    if part.move_to:
        transaction.move(path, os.path.join(folder, part.move_to))


@contextmanager
def _failing_as(heading: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(shown(f"{heading}{refusal}")) from None


def _finish(transaction: Transaction, dry_run: bool = False) -> TextReply:
    if not (changes := transaction.changes()):
        raise Refusal("The file is unchanged: the new text equals the old. Give different text.")
    if not dry_run:
        with _failing_as("No file was changed. " * (len(changes) > 1)):
            transaction.commit()
    moved = {change.origin for change in changes}
    described = [
        _describe(change) for change in changes if change.data is not None or change.path.name not in moved
    ]
    diff = shown("".join(diff for _, _, diff in described))
    if dry_run:
        warnings = (warning for _, warning, _ in described)
        return TextReply(text=_sentences("Dry run: nothing was written.", *warnings) + f"\n{diff}")
    text = "\n".join(_sentences(summary, warning) for summary, warning, _ in described)
    first, *others = [change.path.name for change in changes if change.data is not None] or [""]
    return TextReply(text=text, diff=diff, written=first, also_written=tuple(others))


def _describe(change: FileChange) -> tuple[str, str, str]:
    """Returns a summary for the model, a warning of a syntax error, and the diff."""
    name, after = change.path.name, change.as_read(change.data)
    span, shift, diff = compare(name, change.before, after)
    if change.data is None:
        return f"Removed {name}.", "", diff
    if change.origin:
        summary = f"Moved {change.origin} to {name}" + (f", and edited it at {span}." if diff else ".")
    elif change.is_whole:
        summary = f"{'Replaced' if change.existed else 'Created'} {name}."
    else:
        summary = _sentences(f"Edited {name} at {span}.", f"Later lines moved by {shift:+}." if shift else "")
    return summary, syntax_warning(name, change.before, after), diff


def _sentences(*parts: str) -> str:
    return shown(" ".join(filter(None, parts)))
