"""Writes the folder that `--out` names: a run's results, for CI to keep and for `llmfun publish` to post."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from llmfun import logs
from llmfun.agent.session import SessionRunner
from llmfun.app import App
from llmfun.check.receipt_writer import ReceiptWriter, require_fit_command
from llmfun.check.redaction import Redactor
from llmfun.ci.proposal import NoProposal, propose
from llmfun.ci.publication import FILE_NAME, FORMAT, MAX_TEXT, RECEIPT_NAME, Publication, Review
from llmfun.ci.redaction import Masker, secret_in_changes
from llmfun.ci.reports import render
from llmfun.ci.reports.markdown import review_summary, run_summary, usage_line
from llmfun.config.schema import Config
from llmfun.errors import LlmfunError, UnsafeFile, UsageError
from llmfun.events import Notice, Result
from llmfun.invocation import Invocation
from llmfun.markup import paragraphs
from llmfun.safefs import holds_home, lies_in, read_regular, typed_path, write_output
from llmfun.text import decode_document

RESULT_NAME, SUMMARY_NAME, PATCH_NAME, SARIF_NAME = (
    "result.json",
    "summary.md",
    "changes.patch",
    "review.sarif",
)
_OTHERS = (RESULT_NAME, SUMMARY_NAME, PATCH_NAME, RECEIPT_NAME, SARIF_NAME)
_SUMMARY_BYTES = 900_000  # With our own last lines it stays under the 1 MiB that GitHub shows.
_MAX_OLD_BYTES = 64 << 20
_UNFINISHED = Publication(reason="The run has not ended, or it was killed.")


class OutFolder:
    """Call `begin` before anything can fail, and `write_run` or `write_review` however the run ends."""

    def __init__(self, path: Path, project_root: Path) -> None:
        self.path = typed_path(path)
        self.files = [self.path / name for name in (FILE_NAME, *_OTHERS)]  # For `App`'s `outputs`.
        self._root = project_root
        self._is_ours = False
        self._publication = Publication(reason="The run gave no changes.")

    def begin(self) -> None:
        """Clears an earlier run's results. Raises `UsageError` if other files have their names."""
        self._refuse_links()
        try:
            self._refuse_others_files()
            self._publish(_UNFINISHED)
            for name in _OTHERS:
                (self.path / name).unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(
                f"--out cannot use {error.filename}: {error.strerror}. Name a new folder."
            ) from error
        self._is_ours = True

    def vet(self, invocation: Invocation) -> None:
        """Raises `UsageError` if the agent could write to the folder, and so choose what is published."""
        if invocation.config.sandbox_config.in_place and lies_in(invocation.project.root, self.path):
            raise UsageError(
                f"With --in-place, the agent could write to {self.path}. Name a folder outside the project."
            )

    def collect(self, app: App, runner: SessionRunner, result: Result, task: str) -> None:
        """Takes what needs the open chat session: the patch, the receipt and the proposal. It blocks."""

        def warn(text: str) -> None:
            app.bus.emit(Notice(text, "warning"))

        changes, redactor = runner.changes, Redactor(app.config, app.project.root)
        patch = changes.patch()
        try:
            if found := secret_in_changes(changes, patch, redactor):
                warn(f"--out gets no patch, as the changes hold {found}. They are kept: see `llmfun diff`.")
                raise NoProposal(f"The changes hold {found}.")
            self._write(PATCH_NAME, patch)
            self._write_receipt(app, runner, result, warn)
            if not result.exit_code:
                self._publication = Publication(proposal=propose(changes, task, result.answer, redactor))
        except NoProposal as error:
            self._publication = Publication(reason=Masker(redactor).text(str(error), MAX_TEXT))
            if patch and not found:
                warn(f"--out has nothing to publish. {self._publication.reason}")

    def write_run(self, result: Result, config: Config | None) -> Publication | None:
        """Writes the rest, and returns what there is to publish. `config` is None if it could not be loaded.

        It does nothing, and returns None, if `begin` refused the folder.
        """
        if not self._is_ours:
            return None
        masker, publication = Masker.of(config, self._root), self._publication
        if result.exit_code:
            reason = f"The run did not finish (exit code {int(result.exit_code)}). {result.error or ''}"
            publication = Publication(reason=masker.text(reason.strip(), MAX_TEXT))
        whole, result = result.output, masker.result(result)
        if result.output != whole:
            logs.warning(
                f"The output holds a model's key or a value of --pass-env, which is masked in {RESULT_NAME}."
            )
        is_held_back = publication.reason and result.changed_files and not result.exit_code
        note = paragraphs(f"There is nothing to publish. {publication.reason}") if is_held_back else ""
        self._finish(publication, result, run_summary(result, _SUMMARY_BYTES), note)
        return publication

    def write_review(self, review: Review, result: Result, config: Config | None) -> None:
        """Writes a review. A run that ends before it has one calls `write_run` instead."""
        masker = Masker.of(config, self._root)
        review, result = masker.review(review), masker.result(result)
        self._write(SARIF_NAME, render(review, "sarif").encode())
        self._finish(
            Publication(review=review), result, review_summary(review, _SUMMARY_BYTES), usage_line(result)
        )

    def _finish(self, publication: Publication, result: Result, *blocks: str) -> None:
        summary = "\n\n".join(filter(None, blocks))
        self._write(RESULT_NAME, f"{json.dumps(result.to_json())}\n".encode())
        self._write(SUMMARY_NAME, f"{summary.rstrip()}\n".encode())
        self._publish(publication)

    def _publish(self, publication: Publication) -> None:
        document = publication.model_dump(mode="json", by_alias=True)
        self._write(FILE_NAME, f"{json.dumps(document, indent=2)}\n".encode())

    def _write_receipt(
        self, app: App, runner: SessionRunner, result: Result, warn: Callable[[str], None]
    ) -> None:
        if not (checker := runner.checker):
            return
        emit = (lambda _: None) if runner.receipts else app.bus.emit  # `--receipt` has given its warnings.
        writer = ReceiptWriter(self.path / RECEIPT_NAME, checker, runner.workarea, app.egress, emit)
        try:
            require_fit_command(checker.command, app.config, app.project.root)
            writer.write(result, runner.budget.by_model)
        except LlmfunError as error:
            warn(f"--out gets no receipt. {error}")

    def _write(self, name: str, data: bytes) -> None:
        self._refuse_links()  # `--apply` can have made one since the start.
        write_output(self.path / name, data, self._root)

    def _refuse_links(self) -> None:
        """Raises `UsageError` if the way to the folder has a link that a checkout may have brought."""
        untrusted = [each.resolve() for each in (self._root, Path.cwd()) if not holds_home(each)]
        for step in filter(os.path.islink, (self.path, *self.path.parents)):
            above = (step.parent.resolve() / step.name).parents
            if any(each in untrusted or os.path.lexists(each / ".git") for each in above):
                raise UsageError(f"--out does not follow the link {step}. Name a folder outside the project.")

    def _refuse_others_files(self) -> None:
        taken = [
            file for file in self.files if not file.is_symlink() and file.exists() and file.stat().st_size
        ]
        if taken and not self._holds_a_publication():
            raise UsageError(f"--out would replace {taken[0]}, which it did not write. Name a new folder.")

    def _holds_a_publication(self) -> bool:
        """Looks only for the mark, so that it is true of all that any version of `publish` would take."""
        with suppress(OSError, UnsafeFile, ValueError, RecursionError):
            document = json.loads(decode_document(read_regular(self.path / FILE_NAME, _MAX_OLD_BYTES)))
            return isinstance(document, dict) and document.get("format") == FORMAT
        return False
