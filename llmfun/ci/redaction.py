"""Keeps the secrets that llmfun knows out of what a run leaves for CI."""

from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.diffing.binary_patch import has_binary_part
from llmfun.check.redaction import Redactor
from llmfun.ci.publication import (
    MAX_PATH,
    MAX_SUMMARY,
    MAX_TEXT,
    MAX_TITLE,
    CalledOut,
    CommandRun,
    Finding,
    Reproduction,
    Review,
)
from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.events import Result
from llmfun.text import storable


@dataclass(frozen=True)
class Masker:
    """Masks keys and passed values. A mask can be longer than its secret, so texts are cut to size again."""

    redactor: Redactor

    @classmethod
    def of(cls, config: Config | None, root: Path) -> "Masker":
        """Without usable settings, it still masks the keys in the providers' own variables."""
        with suppress(UsageError):  # A bad `--pass-env` ends a run before a model or sandbox has said a word.
            if config:
                return cls(Redactor(config, root))
        return cls(Redactor(Config.model_validate({}), root))

    def text(self, text: str, limit: int) -> str:
        safe = storable(self.data(text))
        return safe if len(safe) <= limit else f"{safe[: limit - 1]}…"

    def data(self, value: Any) -> Any:
        """Masks every text in plain data. That includes keys, which the model chooses in `result.output`."""
        if isinstance(value, str):
            return self.redactor.without_secrets(value)
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.data, value))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(
                value, **{each.name: self.data(getattr(value, each.name)) for each in fields(value)}
            )
        return value

    def result(self, result: Result) -> Result:
        masked: Result = self.data(result)
        return replace(masked, status=result.status)  # A passed variable can hold the same word.

    def review(self, review: Review) -> Review:
        return Review(
            commit=review.commit,
            base=review.base,
            summary=self.text(review.summary, MAX_SUMMARY),
            findings=tuple(map(self._finding, review.findings)),
            called_out=tuple(
                CalledOut(path=self.text(each.path, MAX_PATH), reason=self.text(each.reason, MAX_TITLE))
                for each in review.called_out
            ),
            error=review.error and self.text(review.error, MAX_TEXT),
        )

    def _finding(self, finding: Finding) -> Finding:
        shown, suggestion = finding.reproduction, finding.suggestion
        masked = {
            "path": self.text(finding.path, MAX_PATH),
            "title": self.text(finding.title, MAX_TITLE),
            "reason": self.text(finding.reason, MAX_TEXT),
            # One click commits a suggestion, mask and all.
            "suggestion": suggestion if self.data(suggestion) == suggestion else None,
            "reproduction": shown
            and Reproduction(
                command=self.text(shown.command, MAX_TEXT),
                head=self._run(shown.head),
                base=self._run(shown.base),
            ),
        }
        return finding.model_copy(update=masked)

    def _run(self, run: CommandRun) -> CommandRun:
        problem = run.problem and self.text(run.problem, MAX_TITLE)
        return CommandRun(exit_code=run.exit_code, output=self.text(run.output, MAX_TEXT), problem=problem)


def secret_in_changes(changes: ChangeSet, patch: bytes, redactor: Redactor) -> str | None:
    """Names a secret that the patch holds, also in a packed file or a quoted name, or returns None."""
    with changes.state() as state:
        edits = state.edits()
    packed = (each for edit in edits.values() for each in edit if each) if has_binary_part(patch) else ()
    found = (redactor.secret_in(changes.blobs.read(entry.digest)) for entry in packed)
    names = "\0".join(edits).encode(errors="surrogateescape")
    return redactor.secret_in(patch) or redactor.secret_in(names) or next(filter(None, found), None)
