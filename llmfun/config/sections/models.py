"""Settings for chat models and the servers behind them."""

import json
import re
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, SecretStr, field_validator

from llmfun.config.section import Items, Section

ServerType = Literal[
    "openAiv1",
    "llamaCpp",
    "deepseek",
    "gemini",
    "openRouter",
    "ollama",
    "lmStudio",
    "anthropic",
    "openAiResponses",
]
_TYPE_SPELLINGS = {"": "openAiv1", "generic": "openAiv1"} | {
    name.lower(): name for name in get_args(ServerType)
}


def _server_type(value: object) -> object:
    return _TYPE_SPELLINGS.get(re.sub("[-_.]", "", value.lower()), value) if isinstance(value, str) else value


def _web_address(value: str) -> str:
    url = value.strip()
    parts = urlsplit(url)
    is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    if url and (not is_address or " " in url or not url.isprintable()):
        raise ValueError("write an http or https address, such as http://localhost:8080/v1")
    return url


def _json_object(value: object) -> object:
    try:
        fields = json.loads(value.strip() or "{}") if isinstance(value, str) else value
        json.dumps(fields, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f'write a JSON object, such as {{"top_p": 0.9}} ({error})') from None
    return fields


def _unset_if_zero(value: object) -> object:
    return None if value in (0, -1, "0", "-1") else value


def _level(value: object) -> object:
    """Takes any case and spacing. YAML reads `off` as false."""
    word = re.sub("[-_ ]", "", value.lower()) if isinstance(value, str) else value
    return "none" if word is False or word == "off" else word


Level = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Effort = Annotated[Level, BeforeValidator(_level)]


def _headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name in headers:
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("write each header as `Name: value`, with a space after the colon")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise ValueError(f"{name} is set for each request, so leave it out")
    return headers


Url = Annotated[str, AfterValidator(_web_address)]
TokenLimit = Annotated[Annotated[int, Field(gt=0)] | None, BeforeValidator(_unset_if_zero)]


class ServerConfig(Section):
    url: Url = Field("", description="The server's address. `/v1` is added unless it names a version.")
    type: Annotated[ServerType, BeforeValidator(_server_type)] = Field(
        "openAiv1", description="The protocol and dialect that the server speaks."
    )
    chat_url: str = Field("", description="The chat path under `url`. Default: the usual one for `type`.")
    embed_url: str = Field("", description="The embeddings path under `url`. Default: `v1/embeddings`.")
    slot_url: str = Field("", description="The path of llama.cpp's slot list. Default: `slots`.")
    api_key: SecretStr | None = Field(None, description="The key itself. Prefer `apiKeyEnv`.")
    api_key_env: str = Field("", description="The variable that holds the key.")
    api_key_command: str = Field("", description="A shell command that prints the key. Not in a project.")
    api_key_refresh_seconds: float = Field(
        300, ge=0, description="The age at which `apiKeyCommand` runs again; 0 is only after a refusal."
    )
    warn_if_no_api_key: bool = Field(True, description="Warn when the variable in `apiKeyEnv` is not set.")
    headers: Annotated[dict[str, SecretStr], AfterValidator(_headers)] = Field(
        {},
        description="More HTTP headers; an empty one is removed. `${NAME}` is a variable. Not in a project.",
    )
    json_fields: Annotated[dict[str, Any], BeforeValidator(_json_object)] = Field(
        {}, description="A mapping or a JSON string, laid over each request body. A null removes a field."
    )
    timeout_seconds: float = Field(
        900, ge=0, description="The longest wait for the next piece of a reply; 0 is no limit."
    )
    connect_timeout_seconds: float = Field(10, gt=0, description="The longest wait for a connection.")
    max_retries: int = Field(
        4, ge=0, description="How often a request is repeated. If set, it also holds for rate limits."
    )
    rate_limit_wait_seconds: float = Field(
        600, ge=0, description="How long one request waits for a rate limit or an overload to pass."
    )
    backoff_ms: float = Field(500, ge=0, description="The wait before the first retry; it then doubles.")
    verify_ssl_cert: bool = Field(True, description="Check the server's certificate.")
    http_verbosity: int = Field(
        0, ge=0, description="Above 0, `-v` shows each request's path, size and status."
    )


class Price(Section):
    """US dollars for a million tokens."""

    model_config = ConfigDict(allow_inf_nan=False)

    input: float = Field(ge=0, description="Input tokens.")
    output: float = Field(ge=0, description="Output tokens, reasoning included.")
    cached_input: float | None = Field(None, ge=0, description="Tokens read from cache. Default: as `input`.")
    cache_write: float | None = Field(None, ge=0, description="Tokens written to cache. Default: as `input`.")


class ModelConfig(Section):
    model_name: str = Field(
        "", description="The server's name for the model, or a name as `--model` takes it."
    )
    display: str = Field("", description="The name shown in menus.")
    server: ServerConfig | None = Field(None, description="Where the model runs. Default: by `modelName`.")
    context_size: TokenLimit = Field(None, description="The window, in tokens. Default: ask the server.")
    max_tokens: TokenLimit = Field(None, description="The longest reply. 0 and -1 leave it to the server.")
    temp: float | None = Field(None, ge=0, le=2, description="The temperature. Default: the server's.")
    effort: Effort | None = Field(None, description="How hard the model thinks. Default: its preset's.")
    reasoning_budget: TokenLimit = Field(None, description="Tokens for thinking, on llama.cpp and Anthropic.")
    preserve_thinking: bool = Field(False, description="Ask llama.cpp's template to keep earlier thinking.")
    price: Price | None = Field(
        None, description="US dollars for a million tokens, which `--max-cost` needs."
    )

    @property
    def label(self) -> str:
        return self.display or self.model_name or ("default" if self.server else "embedded")


class SummaryModelConfig(ModelConfig):
    prompt: str = Field("SUMMARY.md", description="The prompt file for summaries.")
    context_chunk_size: TokenLimit = Field(None, description="The most tokens summarised per request.")


class VisionModelConfig(ModelConfig):
    system_prompt: str = Field("", description="Replaces the prompt file VISION.md.")
    timeout_secs: float = Field(300, gt=0, description="The longest wait for a description.")


class ModelSettings(Section):
    model: str | None = Field(None, description="The model to use, as `--model` takes it.")
    base_url: Url | None = Field(None, description="An OpenAI-compatible endpoint, as `--base-url` takes it.")
    effort: Effort | None = Field(None, description="How hard models think, as `--effort` takes it.")
    model_defaults: ModelConfig | None = Field(
        None, description="Settings for a model that is named by `--model` and is not in `codeModels`."
    )
    code_models: tuple[ModelConfig, ...] = Field((), description="The models that `/model` offers.")
    active_code_model_index: int = Field(0, ge=0, description="Which of `codeModels` runs, from 0.")
    summary_model: SummaryModelConfig | None = Field(None, description="Writes summaries and titles.")
    vision_model: VisionModelConfig | None = Field(None, description="Describes images for the main model.")
    warn_if_no_api_key: bool = Field(True, description="Warn when a server's `apiKeyEnv` is not set.")

    @field_validator("model_defaults")
    @classmethod
    def _name_no_endpoint(cls, defaults: ModelConfig | None) -> ModelConfig | None:
        server = defaults.server if defaults else None
        if server and (server.url or server.api_key or server.api_key_env or server.api_key_command):
            raise ValueError("these settings apply to every endpoint, so put a url or a key under codeModels")
        if server and server.headers:
            raise ValueError("these settings apply to every endpoint, so put headers under codeModels")
        return defaults


class EmbeddedConfig(Section):
    models: Items = Field(
        ("Qwen/Qwen3-4B-GGUF:Q4_K_M", "HuggingFaceTB/SmolLM3-3B", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        min_length=1,
        description="With no model named, the first of these that can be fetched runs.",
    )
    context_size: int = Field(8192, ge=256, description="The window, unless the model's own is smaller.")
    max_tokens: int | None = Field(None, gt=0, description="The longest reply. Default: half the window.")
    temperature: float = Field(0, ge=0, le=2, description="0 always picks the likeliest token.")
    threads: int = Field(0, ge=0, description="CPU threads; 0 chooses by the machine.")
    gpu_layers: int | None = Field(
        None, ge=-1, description="Layers to offload to a GPU; -1 is all. Default: all, if there is a GPU."
    )
    prefix_cache_mb: int = Field(
        1024, ge=0, description="Disk space for evaluated prompt prefixes; 0 keeps none between runs."
    )
