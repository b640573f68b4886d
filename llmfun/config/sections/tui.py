"""Settings for the interactive front ends."""

from pydantic import Field, field_validator

from llmfun.config.section import Section

_NARROWEST, _WIDEST = 40, 10_000


class TuiConfig(Section):
    max_width: int = Field(0, description="The widest that the chat gets: 0 for no limit, or 40 to 10000.")

    @field_validator("max_width")
    @classmethod
    def _is_usable(cls, width: int) -> int:
        if width and not _NARROWEST <= width <= _WIDEST:
            raise ValueError(f"it must be 0 for no limit, or from {_NARROWEST} to {_WIDEST}")
        return width
