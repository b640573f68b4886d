"""Settings for what goes into a workarea and what may come out."""

from pydantic import Field

from llmfun.config.section import Section, Strings


class WorkareaConfig(Section):
    hide: Strings = Field((), description="Gitignore patterns for files that never go in, tracked or not.")
    include: Strings = Field((), description="Gitignore patterns for ignored or withheld files that go in.")
