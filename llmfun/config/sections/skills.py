"""Settings for Agent Skills."""

from pydantic import Field

from llmfun.config.section import Section


class SkillSettings(Section):
    disable_skills: bool = Field(False, description="Offer no skills to the model.")
