"""Settings for the interactive front ends."""

from pydantic import Field

from llmfun.config.section import Section


class TuiConfig(Section):
    max_width: int = Field(0, description="The widest that the chat gets: 0 for no limit, or 40 to 10000.")
