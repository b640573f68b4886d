"""Chooses and opens models: which endpoint a name means, and which key may be sent there."""

import os
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

from llmfun.config.prompts import Prompts
from llmfun.config.schema import Config
from llmfun.config.sections.models import ModelConfig, ModelSettings, Price, ServerConfig
from llmfun.errors import ConfigError, UsageError
from llmfun.events import Emit, Notice
from llmfun.models.base import Model
from llmfun.models.known import KnownModel
from llmfun.models.presets import Preset, presets
from llmfun.models.remote.address import same_site, server_at
from llmfun.models.remote.credentials import KEY_HEADERS, custom_headers

EMBEDDED = "embedded"
BASE_URL_KEY = "LLMFUN_API_KEY"
_DECIDING_SETTINGS = (*ModelSettings.model_fields, "embedded", "prompt_dir")  # All that `open_model` reads.


class ModelCache:
    """Shares one instance of each distinct model, so its weights are loaded or its server probed once."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._models: list[tuple[object, Model]] = []  # A list, as settings can be compared but not hashed.
        self._closing = AsyncExitStack()

    def open(self, settings: ModelConfig, config: Config) -> Model:
        """Returns the model for these settings. It is shared only if all settings match, API keys too."""
        wanted = (settings, *(getattr(config, name) for name in _DECIDING_SETTINGS))
        model = next((model for key, model in self._models if key == wanted), None)
        if model is None:
            model = open_model(settings, config, self._emit)
            self._models.append((wanted, model))
            self._closing.push_async_callback(model.close)
        return model

    async def close(self) -> None:
        """Closes every model, even if one of them fails to close."""
        await self._closing.aclose()


def choose_model(config: Config, name: str | None = None) -> ModelConfig:
    """Returns the settings of model `name`, or of the run's first model. No `server` means embedded."""
    wanted = (name or config.model or "").strip()
    model = _listed(config, wanted) or (config.model_defaults or ModelConfig()).model_copy(
        update={"model_name": wanted, "display": ""}
    )
    if config.effort:
        model = model.model_copy(update={"effort": config.effort})
    return _locate(model, config, is_first=not name or name == config.model)


def open_model(model_config: ModelConfig, config: Config, emit: Emit) -> Model:
    """Makes a model, with no I/O."""
    model = _completed(model_config, config)
    if model.server is None:
        return _embedded(model, config, emit)

    from llmfun.models.remote.model import RemoteModel

    _check_key(model.server, config, emit)
    return RemoteModel(model, model.server, known_model(model), Prompts(config.prompt_dir))


def price_of(model_config: ModelConfig, config: Config) -> Price | None:
    """Returns the model's own price, else its list price, else None. An embedded model is free."""
    model = _completed(model_config, config)
    if model.server is None:
        return Price(input=0, output=0)
    return model.price or known_model(model).price


def known_model(model: ModelConfig) -> KnownModel:
    """Returns what the presets know of a model that `choose_model` gave."""
    server = model.server or ServerConfig()
    preset = _hosted_at(server.url) or _cloud_at(server.url)
    if preset is None and server.type not in ("openAiv1", "llamaCpp"):
        preset = next((one for one in presets().values() if one.server.type == server.type), None)
    return preset.known(model.model_name) if preset else KnownModel()


def listed_index(config: Config, name: str | None) -> int | None:
    """Returns which of `codeModels` `choose_model` takes for the name, or None if it takes none."""
    model = _listed(config, (name or config.model or "").strip())
    return config.code_models.index(model) if model else None


def _completed(model: ModelConfig, config: Config) -> ModelConfig:
    """Settings that name no model or server inherit from the main model."""
    if not model.model_name and not (model.server and model.server.url):
        own = model.model_fields_set & ModelConfig.model_fields.keys() - {"model_name", "server"}
        model = choose_model(config).model_copy(update={key: getattr(model, key) for key in own})
    return _locate(model, config, is_first=False)


def _embedded(model: ModelConfig, config: Config, emit: Emit) -> Model:
    from llmfun.models.embedded.model import EmbeddedModel

    own = {"context_size": model.context_size, "temperature": model.temp, "max_tokens": model.max_tokens}
    settings = config.embedded.model_copy(
        update={key: value for key, value in own.items() if value is not None}
    )
    name = None if model.model_name in ("", EMBEDDED) else model.model_name
    return EmbeddedModel(name, settings, emit, config.prompt_dir)


def _listed(config: Config, name: str) -> ModelConfig | None:
    models = config.code_models
    if not name and models:
        if config.active_code_model_index >= len(models):
            raise ConfigError(
                f"activeCodeModelIndex is {config.active_code_model_index}, but codeModels has "
                f"{len(models)} entries. Set it to a number from 0 to {len(models) - 1}."
            )
        return models[config.active_code_model_index]
    matches = [model for model in models if model.display.casefold() == name.casefold()]
    matches += [model for model in models if model.model_name == name]
    matches += [model for index, model in enumerate(models) if str(index) == name]
    return next(iter(matches), None)


def _locate(model: ModelConfig, config: Config, *, is_first: bool) -> ModelConfig:
    """Fills in the model's server. `--base-url` applies to the run's first model, and to bare names."""
    model = _expand_preset(model, config)
    name, server = model.model_name, model.server or ServerConfig()
    is_file = name.lower().endswith(".gguf") and not server.url
    is_local = name == EMBEDDED or (is_file and not is_first)
    if config.base_url and (is_first if server.url else not is_local):
        # llama.cpp names a model after its file. Send only the base name, to keep local paths private.
        name, server = os.path.basename(name) if is_file else name, _move(server, config.base_url)
    return model.model_copy(update={"model_name": name, "server": server if server.url else None})


def _expand_preset(model: ModelConfig, config: Config) -> ModelConfig:
    provider, colon, name = model.model_name.partition(":")
    is_hub_name_or_file = "/" in provider or name.lower().endswith(".gguf")
    if not colon or (model.server and model.server.url):
        return model
    preset = presets().get(provider.lower())
    if preset is None and (config.base_url or is_hub_name_or_file):
        return model
    if preset is None:
        raise UsageError(
            f"The model {model.model_name} names no known provider. Use one of {', '.join(presets())}, "
            f"as in --model ollama:{model.model_name}, or give its server with --base-url."
        )
    own = model.server or ServerConfig()
    if config.base_url and preset.parts and not _has_key_of(preset, name, own):
        return model  # Gateways name their own models `azure:...` or `bedrock:...`.
    if not name:
        raise UsageError(f"{model.model_name} names no model. Write --model {provider}:NAME.")
    server = _overlaid(preset.server_for(name), own)
    server = server.model_copy(update={"url": preset.address(server.url)})
    named = {"model_name": preset.served_name(name), "display": model.label}
    return model.model_copy(update=named | {"server": server})


def _has_key_of(cloud: Preset, name: str, own: ServerConfig) -> bool:
    """Returns True if an entry's key may be the cloud's, so that it must not go to `--base-url`."""
    has_key = own.api_key or own.api_key_env
    return bool(own.api_key_command or own.headers or (has_key and cloud.has_account(name)))


def _overlaid(preset: ServerConfig, own: ServerConfig) -> ServerConfig:
    """Lays the user's settings over a preset's. A key of theirs replaces its command."""
    given = {key: getattr(own, key) for key in own.model_fields_set - {"url"}}
    no_command = {"api_key_command": ""} if own.api_key or own.api_key_env else {}
    return preset.model_copy(
        update=no_command | given | {"json_fields": preset.json_fields | own.json_fields}
    )


def _move(server: ServerConfig, base_url: str) -> ServerConfig:
    """Points `server` at `base_url`. Another site gets no key or header. A provider sets the type."""
    stays = not server.url or same_site(server.url, base_url)
    keeps_key = stays and bool(server.api_key or server.api_key_env or server.api_key_command)
    changes: dict[str, object] = {} if stays else {"headers": {}}
    if (preset := _hosted_at(base_url)) and "type" not in server.model_fields_set:
        changes["type"] = preset.server.type
    if os.environ.get(BASE_URL_KEY) or not keeps_key:
        variable = preset.key_variable() if preset and not os.environ.get(BASE_URL_KEY) else BASE_URL_KEY
        changes |= {"api_key": None, "api_key_command": "", "api_key_env": variable}
        changes["warn_if_no_api_key"] = False
    return server_at(server.model_copy(update=changes), base_url)


def _hosted_at(url: str) -> Preset | None:
    # Every hosted provider uses HTTPS, so a local run can skip loading the presets.
    if urlsplit(url).scheme != "https":
        return None
    return next((preset for preset in presets().values() if same_site(preset.server.url, url)), None)


def _cloud_at(url: str) -> Preset | None:
    """Returns the provider that has the URL among its accounts' addresses, which may be anyone's."""
    if urlsplit(url).scheme != "https":
        return None
    return next((preset for preset in presets().values() if preset.owns(url)), None)


def _check_key(server: ServerConfig, config: Config, emit: Emit) -> None:
    variable = server.api_key_env
    has_header = any(name.lower() in KEY_HEADERS for name in custom_headers(server))
    if server.api_key or server.api_key_command or has_header:
        return
    if not variable or os.environ.get(variable, "").strip():
        return
    host = urlsplit(server.url).hostname
    cloud = _cloud_at(server.url)  # With another variable, the key may be in the address.
    if _hosted_at(server.url) or (cloud and variable in cloud.key_variables()):
        raise UsageError(f"{host} needs a key, and {variable} is not set. Export it, and try again.")
    if server.warn_if_no_api_key and config.warn_if_no_api_key:
        emit(Notice(f"{variable} is not set, so requests to {host} carry no key.", "warning"))
