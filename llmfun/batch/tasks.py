"""One task of a batch: what a line of the task list may say, and the settings that it gives."""

import hashlib
import json
import re
from typing import Any

from pydantic import Field, field_validator

from llmfun.config.section import CheckCommand, Items, Section, Strings, Words
from llmfun.config.sections.models import Effort

RECEIPT = "receipt.json"
_MAX_ID_BYTES = 200
_ID = re.compile(r"\w[\w .+=@-]*(?<![. ])")
_MAX_INPUTS = 16
_MAX_NAME = 1000


class BatchTask(Section):
    id: str
    project: str
    prompt: str
    ref: str | None = None
    model: str | None = Field(None, max_length=_MAX_NAME)
    reasoning_effort: Effort | None = None  # Many data sets have a column `effort`, of low, medium and high.
    environment: str | None = Field(None, max_length=_MAX_NAME)
    image: str | None = None
    setup: bool | None = None
    setup_commands: Strings | None = None
    packages: Words | None = None
    services: Words | None = None
    expose: Words | None = None
    verify: CheckCommand | None = None
    check: CheckCommand | None = None
    protect: Items | None = None
    allow_test_changes: bool | None = None
    attempts: int | None = None
    receipt: bool | None = None
    max_steps: int | None = Field(None, gt=0)
    max_tokens: int | None = Field(None, gt=0)
    max_time: float | None = Field(None, gt=0, allow_inf_nan=False)
    output_schema: dict[str, Any] | None = None
    inputs: dict[str, str] | None = Field(None, max_length=_MAX_INPUTS)  # Texts, by name.

    @field_validator("id")
    @classmethod
    def _name_a_folder(cls, text: str) -> str:
        if not _ID.fullmatch(text) or len(text.encode()) > _MAX_ID_BYTES:
            raise ValueError(
                f"{text[:60]!r} cannot name a folder. Start with a letter or a digit, go on with those, "
                f"spaces and _.+=@- for at most {_MAX_ID_BYTES} bytes, and do not end with a dot"
            )
        return text

    def settings(self) -> dict[str, object]:
        """Returns the settings that the line lays over the flags. See `with_choices` for the rest."""
        given = {
            "effort": self.reasoning_effort,
            "sandboxConfig.setup": self.setup,
            "sandboxConfig.setupCommands": self.setup_commands and list(self.setup_commands),
            "sandboxConfig.packages": self.packages and list(self.packages),
            "sandboxConfig.services": self.services and list(self.services),
            "sandboxConfig.expose": self.expose and list(self.expose),
            "agent.verify": self.verify,
            "agent.check": self.check,
            "agent.protect": list(self.protect) if self.protect else None,
            "agent.allowTestChanges": self.allow_test_changes,
            "agent.attempts": self.attempts,
            "agent.receipt": RECEIPT if self.receipt else None,
            "agent.maxSteps": self.max_steps,
            "agent.maxTokens": self.max_tokens,
            "agent.maxTime": self.max_time,
        }
        return {key: value for key, value in given.items() if value is not None}

    def digest(self) -> str:
        """Hashes the task, so that a rerun can tell whether it has changed since its result was stored."""
        # Stored results hold this hash, so a line without the later keys must keep the one that it had.
        more = self.model_dump(include={"ref", "model", "environment", "output_schema", "inputs"})
        more["sandboxConfig.image"] = self.image
        values = self.settings() | {key: value for key, value in more.items() if value is not None}
        text = json.dumps([self.project, self.prompt, values], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]
