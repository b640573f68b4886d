"""Settings for Agent Skills."""

from pydantic import Field

from llmfun.config.section import Paths, Section


class SkillSettings(Section):
    disable_skills: bool = Field(False, description="Offer no skills to the model.")
    skill_paths_user: Paths | None = Field(
        None,
        description="Folders of your own skills. Default: `skills` beside your configuration file, "
        "`~/.agents/skills` and `~/.claude/skills`.",
    )
    skill_paths_system: Paths | None = Field(
        None, description="Folders searched after yours. Default: `llmfun/skills` in the XDG data folders."
    )
    max_manifest_skills: int = Field(200, ge=0, description="The most skills that the prompt lists.")
    max_always_apply_tokens: int = Field(
        4000, ge=0, description="What the bodies of always-apply skills may take together; 0 is no cap."
    )
