"""Settings for what the agent can look up: RAG, dialogue history, memory and skills."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from llmfun.config.section import Items, Paths, Section, Words
from llmfun.config.sections.models import ServerConfig


def _embedder_type(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _database(value: object) -> object:
    return {"path": value} if isinstance(value, str | Path) else value


def _databases(value: object) -> object:
    return list(map(_database, value)) if isinstance(value, list | tuple) else [_database(value)]


class EmbedConfig(Section):
    type: Annotated[Literal["local", "remote", "none"] | None, BeforeValidator(_embedder_type)] = Field(
        None,
        description="Default: `remote` if there is a `server`, else `local`. `none` is text search only.",
    )
    server: ServerConfig | None = Field(None, description="An OpenAI-compatible embeddings endpoint.")
    model_name: str = Field(
        "", description="The server's or the hub's name for it. Default: all-MiniLM-L6-v2."
    )
    model_path: Path | None = Field(None, description="A GGUF file, for `local`.")
    only_cpu: bool = Field(True, description="Keep a local embedder off the GPU.")
    chunk_size: int = Field(
        512, ge=32, description="The most tokens in a chunk, if the model takes that many."
    )
    n_batch: int | None = Field(None, ge=32, description="Lowers `chunkSize` to a server's batch size.")
    dimensions: int = Field(0, ge=0, description="If set, vectors of another size are refused.")
    query_prefix: str | None = Field(None, description="Put before each query. Default: by the model's name.")
    document_prefix: str | None = Field(
        None, description="Put before each chunk. Default: by the model's name."
    )

    @property
    def is_remote(self) -> bool:
        return self.type == "remote" or (self.type is None and self.server is not None)

    @property
    def model(self) -> str:
        return str(self.model_path) if self.model_path and not self.is_remote else self.model_name

    @property
    def chunk_tokens(self) -> int:
        return min(self.chunk_size, self.n_batch or self.chunk_size)

    @model_validator(mode="after")
    def _has_server(self) -> Self:
        if self.is_remote and not (self.server and self.server.url):
            raise ValueError("a remote embedder needs `server.url`")
        return self


class PrimaryDatabase(Section):
    path: Path | None = Field(None, description="The writable database, as `--db`. Default: per project.")
    description: str = Field("", description="What the model is told that it holds.")


class SecondaryDatabase(Section):
    path: Path = Field(description="A database made with `llmfun rag add --db`.")
    description: str = Field("", description="What the model is told that it holds.")


class PathFilter(Section):
    include: Items = Field((), description="Regular expressions. If there are any, a path must match one.")
    exclude: Items = Field((), description="Regular expressions. A path that matches one is left out.")


class RagConfig(Section):
    window_overlap_percent: int = Field(
        10, ge=0, le=99, description="How far the parts of a section that is too long overlap."
    )
    max_file_bytes: int = Field(2 << 20, gt=0, description="Larger text files are skipped.")
    max_document_bytes: int = Field(
        64 << 20, gt=0, description="Larger documents, such as PDFs, are skipped."
    )
    max_document_text_bytes: int = Field(8 << 20, gt=0, description="A document with more text is skipped.")
    max_document_seconds: float = Field(
        120, gt=0, le=86_400, description="The CPU time that converting one document may take."
    )
    max_document_memory_mb: int = Field(
        2048, ge=256, le=1 << 20, description="The memory that converting one document may take."
    )
    max_chunks: int = Field(1_000_000, gt=0, description="A database with this many takes no more.")
    max_agent_chunks: int = Field(
        20_000, gt=0, description="The most chunks that agents may index. Past it, their oldest sources go."
    )
    max_dialogue_turns: int = Field(
        5000, gt=0, description="How many turns of a chat session stay searchable."
    )


class MemoryConfig(Section):
    max_topics: int = Field(
        200, gt=0, description="The most topics. Past it, the least recently used are archived."
    )
    max_topic_bytes: int = Field(32 << 10, gt=0, le=1 << 19, description="A longer topic is refused.")
    max_archived: int = Field(
        200, ge=0, description="The most archived topics. Past it, the oldest are deleted."
    )


class KnowledgeSettings(Section):
    no_memory: bool = Field(False, description="Neither read nor write memory, as `--no-memory`.")
    memory_area: Paths = Field(
        (), description="Memory folders; the first is written to. Default: per project."
    )
    memory_config: MemoryConfig = Field(default_factory=MemoryConfig)
    embed_config: EmbedConfig = Field(default_factory=EmbedConfig)
    rag_primary: Annotated[PrimaryDatabase, BeforeValidator(_database)] = Field(
        default_factory=PrimaryDatabase
    )
    rag_secondary: dict[str, Annotated[tuple[SecondaryDatabase, ...], BeforeValidator(_databases)]] = Field(
        {}, description="Read-only databases, as lists of `{path, description}` under any group names."
    )
    rag_filter: PathFilter = Field(default_factory=PathFilter)
    rag_config: RagConfig = Field(default_factory=RagConfig)


class SkillDependencies(Section):
    with_: Items = Field(
        (), alias="with", description="Python packages, as `--with`. Node's start with `npm:`."
    )
    packages: Words = Field((), description="System packages, as `--package`.")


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
    skill_dependencies: dict[str, SkillDependencies] = Field(
        {},
        description="What to install for a skill's scripts besides what they declare, by the skill's name.",
    )
    max_manifest_skills: int = Field(200, ge=0, description="The most skills that the prompt lists.")
    max_always_apply_tokens: int = Field(
        4000, ge=0, description="Tokens for all always-apply skills together; 0 is no limit."
    )
