"""Limits on subagents and on the agents of a pipeline."""

from pydantic import Field

from llmfun.config.section import Section


class SubagentsConfig(Section):
    max_parallel: int = Field(4, gt=0, description="Subagents or pipeline agents at once, at each depth.")
    max_depth: int = Field(2, ge=0, description="Levels of agents below the main one. 0 removes `delegate`.")
    max_per_turn: int = Field(16, gt=0, description="Tasks that one turn may delegate, at all depths.")
