"""All settings, joined into the one validated value that the rest of llmfun reads."""

from pathlib import Path
from typing import Self

from pydantic import Field

from llmfun.config.resources import user_data_dir
from llmfun.config.section import Paths
from llmfun.config.sections.agent import AgentConfig, SubagentsConfig
from llmfun.config.sections.knowledge import KnowledgeSettings, SkillSettings
from llmfun.config.sections.mcp import McpServerConfig
from llmfun.config.sections.models import EmbeddedConfig, ModelSettings
from llmfun.config.sections.review import ReviewConfig
from llmfun.config.sections.sandbox import SandboxConfig
from llmfun.config.sections.tools import NameFilter, ToolBrokerConfig, ToolLimits
from llmfun.config.sections.tui import TuiConfig
from llmfun.config.sections.workarea import WorkareaConfig


class Config(ModelSettings, KnowledgeSettings, SkillSettings):
    data_dir: Path = Field(
        default_factory=user_data_dir, description="Where chat sessions and changes are stored."
    )
    work_area: Path | None = Field(None, description="The project, as `-w`.")
    instructions_from: str | None = Field(
        None, min_length=1, description="The commit to take instructions from, as `--instructions-from`."
    )
    prompt_dir: Paths = Field((), description="Folders whose prompt files replace the shipped ones.")
    agent_prompt: str = Field("SYSTEM.md", description="The prompt file that the system prompt starts with.")
    memory_agents: bool = Field(
        True, description="Run background memory agents. Never in one-shot runs, or on the embedded model."
    )
    consolidation_interval: int = Field(
        10, ge=0, description="Interactive launches between rounds of memory maintenance; 0 is never."
    )
    mcp_servers: dict[str, McpServerConfig] = Field(
        {}, description="MCP servers whose tools the agent gets, by name. A project cannot set this."
    )
    mcp_config: Paths = Field((), description="Files of more MCP servers, as `--mcp-config`.")
    agent: AgentConfig = Field(default_factory=AgentConfig)
    subagents: SubagentsConfig = Field(default_factory=SubagentsConfig)
    review: ReviewConfig = Field(default_factory=ReviewConfig)
    embedded: EmbeddedConfig = Field(default_factory=EmbeddedConfig)
    sandbox_config: SandboxConfig = Field(default_factory=SandboxConfig)
    workarea_config: WorkareaConfig = Field(default_factory=WorkareaConfig)
    tui: TuiConfig = Field(default_factory=TuiConfig)
    tool_limits: ToolLimits = Field(default_factory=ToolLimits)
    tool_filter: NameFilter = Field(default_factory=NameFilter)
    tool_broker: ToolBrokerConfig = Field(default_factory=ToolBrokerConfig)

    def with_section(self, name: str, **values: object) -> Self:
        """Returns a copy in which one section, such as `agent`, has other values. They are not validated."""
        return self.model_copy(update={name: getattr(self, name).model_copy(update=values)})
