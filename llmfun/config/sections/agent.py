"""Settings for the agent loop, subagents and the agents of a pipeline."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from llmfun.config.section import CheckCommand, Items, Section
from llmfun.config.sections.workarea import GuardPatterns


def _switch(value: object) -> object:
    return {True: "on", False: "off"}[value] if isinstance(value, bool) else value


class AgentConfig(Section):
    max_steps: int = Field(200, gt=0, description="Model requests per turn, as `--max-steps`.")
    max_tokens: int | None = Field(None, gt=0, description="Tokens in and out per turn, as `--max-tokens`.")
    max_time: float | None = Field(None, gt=0, description="Seconds per turn, as `--max-time`.")
    max_cost: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="US dollars per turn, or per batch, as `--max-cost`."
    )
    output_schema: Path | None = Field(None, description="The answer's JSON Schema, as `--output-schema`.")
    verify: CheckCommand | None = Field(
        None, min_length=1, description="A command that must pass in the agent's workarea, as `--verify`."
    )
    verify_attempts: int = Field(3, gt=0, description="How often `verify` may fail before the turn does.")
    check: CheckCommand | None = Field(
        None, min_length=1, description="A command that the patch must pass, or `auto`, as `--check`."
    )
    check_rounds: int = Field(3, gt=0, description="How often the check may fail before the turn does.")
    check_timeout: float = Field(1800, ge=0, description="Seconds for each run of a check. 0 is no limit.")
    protect: GuardPatterns = Field((), description="More paths that count as tests, as `--protect`.")
    allow_test_changes: bool = Field(
        False, description="Judge a patch by its own tests alone, as `--allow-test-changes`."
    )
    attempts: int = Field(1, gt=0, le=16, description="Attempts at each task, as `--attempts`. At most 16.")
    attempt_models: Items = Field((), description="The models that attempts use in turn. Default: the run's.")
    stop_at_first_pass: bool = Field(False, description="Keep the first attempt to pass, and stop the rest.")
    receipt: Path | None = Field(
        None, description="The file for each checked turn's receipt, as `--receipt`."
    )
    small_model: Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)] = Field(
        "auto",
        description="Small-model mode. `auto`: for the embedded model, and windows up to 8,192 tokens.",
    )
    require_task_done: bool = Field(
        False, description="Only `taskDone` ends a turn. After a plain reply, the model is told to go on."
    )
    titles: bool = Field(True, description="Ask the summary model for each chat session's title.")


class SubagentsConfig(Section):
    max_parallel: int = Field(4, gt=0, description="Subagents or pipeline agents at once, at each depth.")
    max_depth: int = Field(2, ge=0, description="Levels of agents below the main one. 0 removes `delegate`.")
    max_per_turn: int = Field(16, gt=0, description="Tasks that one turn may delegate, at all depths.")
