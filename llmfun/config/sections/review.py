"""Settings for `llmfun review`."""

from typing import Literal

from pydantic import Field

from llmfun.config.section import Section

Severity = Literal["low", "medium", "high", "critical"]


class ReviewConfig(Section):
    fail_on: Severity | None = Field(None, description="As `--fail-on`: the least severity that exits 1.")
    max_commands: int = Field(20, ge=0, description="The most commands run to confirm a review's findings.")
    command_timeout: float = Field(300, gt=0, description="Seconds for each run of a finding's command.")
