"""An MCP server's entry, as the user's settings and an `mcpServers` file give it."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from llmfun.config.section import Arguments, Section, Variables, Words

_TYPES = {"local": "stdio", "streamablehttp": "http", "remote": None}  # As other agents spell them.


def _usual_type(value: object) -> object:
    word = "".join(filter(str.isalpha, value)).lower() if isinstance(value, str) else None
    return value if word is None else _TYPES.get(word, word)


class McpServerConfig(Section):
    type: Annotated[Literal["stdio", "http", "sse"] | None, BeforeValidator(_usual_type)] = Field(
        None, description="Default: `stdio` with a `command`; with a `url`, `http` and then `sse`."
    )
    command: str = Field("", description="The program. It runs in a container.")
    args: Arguments = Field((), description="The program's arguments.")
    env: Variables = Field({}, description="The program's variables. Most values count as secrets.")
    cwd: str = Field("", description="The folder that it starts in. Default: the workarea.")
    image: str = Field("", description="An image for a container of the server's own.")
    allow_net: Words = Field((), description="Hosts that it may reach, from a container of its own.")
    not_secret: Words = Field((), description="Variables, headers and options whose values are no secrets.")
    url: str = Field("", description="A remote server's address. It is reached from this machine.")
    headers: dict[str, str] = Field({}, description="Sent with each request to `url`.")
    include_tools: Words | None = Field(None, description="The only tools to offer, by the server's names.")
    exclude_tools: Words = Field((), description="Tools to leave out, by the server's names.")
    timeout_secs: float = Field(120, gt=0, le=86_400, description="The longest start, and the longest call.")
    disabled: bool = Field(False, description="Leave the server out.")

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        is_program = bool(self.command.strip() or self.image)
        if not self.disabled and is_program == bool(self.url):
            raise ValueError("give either a `command` or a `url`")
        if not self.disabled and self.type and is_program != (self.type == "stdio"):
            raise ValueError(f"the type {self.type} needs a `{'url' if is_program else 'command'}`")
        return self
