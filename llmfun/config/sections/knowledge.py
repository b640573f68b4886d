"""Settings for RAG, dialogue history and memory."""

from pydantic import Field

from llmfun.config.section import Paths, Section


class KnowledgeSettings(Section):
    no_memory: bool = Field(False, description="As `--no-memory`.")
    memory_area: Paths = Field(
        (), description="Memory folders; the first is written to. Default: per project."
    )
