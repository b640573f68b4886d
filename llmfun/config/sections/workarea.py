"""Settings for what goes into a workarea and what may come out."""

from pydantic import Field

from llmfun.config.section import Section, Strings

MEGABYTE = 1 << 20


class WorkareaConfig(Section):
    hide: Strings = Field((), description="Gitignore patterns for files that never go in, tracked or not.")
    include: Strings = Field((), description="Gitignore patterns for ignored or withheld files that go in.")
    max_files: int = Field(250_000, ge=1, description="A project with more files is refused.")
    max_project_mb: int = Field(2048, ge=1, description="A project with more megabytes is refused.")
    max_file_mb: int = Field(128, ge=1, description="A larger file is left out, going in and coming out.")
    max_history_mb: int = Field(64, ge=0, description="Larger git history becomes one baseline commit.")
