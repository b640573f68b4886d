"""Asks a server for its model's real window, in as few requests as its type allows."""

import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, urlsplit

from llmfun import logs
from llmfun.chat import Json
from llmfun.config.sections.models import ServerConfig
from llmfun.models.remote.address import api_url, names_model_in_path, root_url
from llmfun.models.remote.dialect import STRICT_TURNS
from llmfun.models.remote.failures import Failure
from llmfun.models.remote.transport import Transport

PROBE_SECONDS = 10
AMPLE_WINDOW = 32_768
ADVISED_WINDOW = 65_536
CLOUD_WINDOW = 128_000
_OLLAMA_CLOUD = re.compile(":(.*-)?cloud$", re.IGNORECASE)
# The window size's field name in vLLM, OpenRouter, Groq, Mistral and Anthropic.
_WINDOW_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")


@dataclass(frozen=True)
class ServerFacts:
    window: int | None = None
    longest_reply: int | None = None
    model_name: str = ""
    llama_cpp: bool = False
    strict_turns: bool = False
    template_has_tools: bool = True
    provisional: bool = False  # The server, or its model, was not up yet.
    warning: str = ""  # For the user, once.


class Discovery:
    def __init__(self, transport: Transport, server: ServerConfig, model_name: str) -> None:
        self._transport = transport
        self._server = server
        self._name = model_name

    async def run(self) -> ServerFacts:
        """Probes the server. A failure is not an error here, as the first chat request will report it."""
        probes = {
            "llamaCpp": self._llama_cpp,
            "ollama": self._ollama,
            "lmStudio": self._lm_studio,
            "anthropic": self._anthropic,
        }
        try:
            facts = await probes.get(self._server.type, self._generic)()
        except Failure as failure:
            logs.debug(f"The window is not known yet. {failure.describe(self._server)}")
            facts = ServerFacts(provisional=True)
        return replace(facts, model_name=self._name)

    async def _generic(self) -> ServerFacts:
        listed = _objects(await self._get(api_url(self._server, "models")), "data")
        entry = next((one for one in listed if one.get("id") in (self._name, f"{self._name}:latest")), {})
        if not entry and len(listed) == 1:
            entry = listed[0]
            self._name = self._name or str(entry.get("id", ""))
        owners = {"llamacpp": self._llama_cpp, "library": self._ollama, "organization_owner": self._lm_studio}
        if _OLLAMA_CLOUD.search(self._name) and not _size(entry, *_WINDOW_KEYS):
            return await self._ollama()  # It serves these without listing them.
        if probe := owners.get(str((entry or next(iter(listed), {})).get("owned_by"))):
            return await probe()
        if window := _size(entry, *_WINDOW_KEYS):
            return ServerFacts(window, _size(_object(entry.get("top_provider")), "max_completion_tokens"))
        return await self._props() if self._server.type == "openAiv1" else ServerFacts()

    async def _llama_cpp(self) -> ServerFacts:
        facts = await self._props()
        if facts.window:
            return facts
        slots = await self._get(self._for_model(self._server.slot_url or "slots"))
        return ServerFacts(
            _size(next(iter(_objects({"slots": slots}, "slots")), {}), "n_ctx"), llama_cpp=True
        )

    async def _props(self) -> ServerFacts:
        props = _object(await self._get(self._for_model("props")))
        window = _size(_object(props.get("default_generation_settings")), "n_ctx")
        caps = _object(props.get("chat_template_caps"))  # A template may list tools, and yet show no call.
        return ServerFacts(
            window,
            llama_cpp=window is not None,
            strict_turns=bool(STRICT_TURNS.search(str(props.get("chat_template")))),
            template_has_tools=False not in (caps.get("supports_tools"), caps.get("supports_tool_calls")),
        )

    async def _ollama(self) -> ServerFacts:
        """Gets the window that Ollama silently truncates to. Loads the model if needed, as that sets it."""
        window = await self._ollama_window()
        if window and window >= AMPLE_WINDOW:
            return ServerFacts(window)
        card = _object(await self._get(root_url(self._server, "api/show"), {"model": self._name}))
        info = _object(card.get("model_info"))
        trained = _size(info, f"{info.get('general.architecture')}.context_length", *_length_keys(info))
        is_cloud = _OLLAMA_CLOUD.search(self._name) or urlsplit(self._server.url).hostname == "ollama.com"
        if not window and (is_cloud or card.get("remote_host")):
            return ServerFacts(trained or CLOUD_WINDOW)  # It is never loaded here, and has its whole window.
        if not window:  # With no prompt, this only loads the model.
            await self._get(root_url(self._server, "api/generate"), {"model": self._name})
            window = await self._ollama_window()
        return ServerFacts(window, warning=_ollama_warning(self._name, window, trained, card))

    async def _ollama_window(self) -> int | None:
        loaded = _objects(await self._get(root_url(self._server, "api/ps")), "models")
        names = (self._name.lower(), f"{self._name.lower()}:latest")
        ours = (one for one in loaded if str(one.get("name")).lower() in names)
        return _size(next(ours, {}), "context_length")

    async def _lm_studio(self) -> ServerFacts:
        for model in _objects(await self._get(root_url(self._server, "api/v1/models")), "models"):
            for instance in _objects(model, "loaded_instances"):
                if self._name in (model.get("key"), instance.get("id")):
                    return ServerFacts(_size(_object(instance.get("config")), "context_length"))
        return ServerFacts(provisional=True)

    async def _anthropic(self) -> ServerFacts:
        if names_model_in_path(self._server):
            return ServerFacts()
        entry = _object(await self._get(api_url(self._server, f"models/{quote(self._name, safe='')}")))
        return ServerFacts(_size(entry, "max_input_tokens"), _size(entry, "max_tokens"))

    def _for_model(self, path: str) -> str:
        url = root_url(self._server, path)
        return f"{url}{'&' if '?' in url else '?'}model={quote(self._name, safe='')}" if self._name else url

    async def _get(self, url: str, body: Json | None = None) -> Any:
        """Fetches a JSON page. Returns None if there is none, and raises `Failure` if the server is down."""
        seconds = PROBE_SECONDS if body is None else self._server.timeout_seconds or None
        try:
            return await self._transport.fetch(url, seconds, body)
        except Failure as failure:
            if failure.status in (None, 502, 503):
                raise
            return None


def _length_keys(info: Json) -> list[str]:
    return [key for key in info if re.fullmatch(r"[^.]*\.context_length", key)]


def _ollama_warning(name: str, window: int | None, trained: int | None, card: Json) -> str:
    """Returns how to raise a window that is small, and less than the model can take, or else ""."""
    advised = min(ADVISED_WINDOW, trained or ADVISED_WINDOW)
    if not card and not window:  # The chat request will say that the model is missing.
        return ""
    if window and window >= min(AMPLE_WINDOW, advised):
        return ""
    size = f"a window of only {window:,} tokens" if window else "a window that it does not report"
    fix = f"Restart it with OLLAMA_CONTEXT_LENGTH={advised}, or raise the context length in its app."
    if "num_ctx" in str(card.get("parameters")):  # This outranks the variable.
        fix = f"Create the model again with `PARAMETER num_ctx {advised}` in its Modelfile."
    return f"Ollama runs {name} with {size}, so the agent can keep little in view. {fix}"


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(page: object, key: str) -> list[Json]:
    items = _object(page).get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _size(entry: Json, *keys: str) -> int | None:
    return next((size for key in keys if isinstance(size := entry.get(key), int) and size > 1), None)
