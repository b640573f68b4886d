"""Settings for the agent loop."""

from pydantic import Field

from llmfun.config.section import Section


class AgentConfig(Section):
    max_steps: int = Field(200, gt=0, description="Model requests per turn, as `--max-steps`.")
