"""Asks a server for its model's real window, in as few requests as its type allows."""

from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import structlog

from llmfun.chat import Json
from llmfun.config.sections.models import ServerConfig
from llmfun.models.remote.address import api_url, root_url
from llmfun.models.remote.dialect import STRICT_TURNS
from llmfun.models.remote.failures import Failure
from llmfun.models.remote.transport import Transport

PROBE_SECONDS = 10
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
            structlog.get_logger().debug(f"The window is not known yet. {failure.describe(self._server)}")
            facts = ServerFacts(provisional=True)
        return replace(facts, model_name=self._name)

    async def _generic(self) -> ServerFacts:
        listed = _objects(await self._get(api_url(self._server, "models")), "data")
        entry = next((one for one in listed if one.get("id") in (self._name, f"{self._name}:latest")), {})
        if not entry and len(listed) == 1:
            entry = listed[0]
            self._name = self._name or str(entry.get("id", ""))
        owners = {"llamacpp": self._llama_cpp, "library": self._ollama, "organization_owner": self._lm_studio}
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
        return ServerFacts(
            window,
            llama_cpp=window is not None,
            strict_turns=bool(STRICT_TURNS.search(str(props.get("chat_template")))),
            template_has_tools=_object(props.get("chat_template_caps")).get("supports_tools") is not False,
        )

    async def _ollama(self) -> ServerFacts:
        """Gets the window that Ollama silently truncates to. Loads the model if needed, as that sets it."""
        if window := await self._ollama_window():
            return ServerFacts(window)
        # With no prompt, this only loads the model.
        await self._get(root_url(self._server, "api/generate"), {"model": self._name})
        return ServerFacts(await self._ollama_window())

    async def _ollama_window(self) -> int | None:
        loaded = _objects(await self._get(root_url(self._server, "api/ps")), "models")
        ours = (one for one in loaded if one.get("name") in (self._name, f"{self._name}:latest"))
        return _size(next(ours, {}), "context_length")

    async def _lm_studio(self) -> ServerFacts:
        for model in _objects(await self._get(root_url(self._server, "api/v1/models")), "models"):
            for instance in _objects(model, "loaded_instances"):
                if self._name in (model.get("key"), instance.get("id")):
                    return ServerFacts(_size(_object(instance.get("config")), "context_length"))
        return ServerFacts(provisional=True)

    async def _anthropic(self) -> ServerFacts:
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


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(page: object, key: str) -> list[Json]:
    items = _object(page).get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _size(entry: Json, *keys: str) -> int | None:
    return next((size for key in keys if isinstance(size := entry.get(key), int) and size > 1), None)
