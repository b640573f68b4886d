"""Settings for tools: their limits, and which of them the model sees."""

from pydantic import Field

from llmfun.config.section import Section, Words


class ToolLimits(Section):
    read_file_max_lines: int = Field(2000, gt=0, description="The most lines that one readFile returns.")
    max_dir_entries: int = Field(500, gt=0, description="The most entries that one listDirectory returns.")
    grep_max_results: int = Field(200, gt=0, description="The most lines that one grepFiles returns.")
    max_topic_length: int = Field(100, gt=0, description="The longest name of a memory or RAG topic.")
    max_top_k: int = Field(20, gt=0, description="The most hits that one search returns.")
    max_arg_length: int = Field(200, gt=0, description="Where getToolHistory cuts a call's arguments.")


class NameFilter(Section):
    include: Words = Field((), description="Regular expressions. If there are any, a name must match one.")
    exclude: Words = Field((), description="Regular expressions. A name that matches one is left out.")


class ToolBrokerConfig(Section):
    enabled: bool = Field(True, description="Hide the less common tools until the model asks for their tag.")
    tool_tag_descriptions: dict[str, str] = Field({}, description="What the model is told about each tag.")
    never_hide_tools: Words = Field(("taskDone",), description="Always visible, whatever `toolFilter` says.")
