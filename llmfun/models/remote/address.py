"""The URLs of a server."""

import re
from urllib.parse import urlsplit

from llmfun.config.sections.models import ServerConfig

_CHAT_PATHS = {"anthropic": "messages", "openAiResponses": "responses"}
_PASTED_ENDING = re.compile("/(chat/completions|messages|responses)$")
_VERSION = re.compile(r"/v\d\w*(/|$)")


def server_at(server: ServerConfig, base_url: str) -> ServerConfig:
    """Returns `server` with `base_url` as its address. As in OpenAI's clients, its path is the API root."""
    parts = urlsplit(base_url)
    path = _PASTED_ENDING.sub("", parts.path.rstrip("/"))
    if not path or (server.type == "anthropic" and not _VERSION.search(path)):
        path += "/v1"  # Anthropic's base URLs usually omit it.
    chat = server.chat_url if names_model_in_path(server) else _chat_path(server)
    return server.model_copy(update={"url": parts._replace(path=path).geturl(), "chat_url": chat})


def names_model_in_path(server: ServerConfig) -> bool:
    """Returns True for Vertex's way of serving Claude, which has none of Anthropic's other paths."""
    return server.chat_url.endswith(":streamRawPredict")


def same_site(one: str, other: str) -> bool:
    return _site(one) == _site(other)


def shown(url: str) -> str:
    """Returns `url` without its user, password and query, any of which may be a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def chat_url(server: ServerConfig) -> str:
    return _join(server, server.chat_url) if server.chat_url else api_url(server, _chat_path(server))


def embed_url(server: ServerConfig) -> str:
    return _join(server, server.embed_url) if server.embed_url else api_url(server, "embeddings")


def api_url(server: ServerConfig, path: str) -> str:
    """Returns the URL of a path in the versioned API, such as `models`."""
    if server.chat_url.endswith(_chat_path(server)):
        return _join(server, server.chat_url.removesuffix(_chat_path(server)) + path)
    return _join(server, path if _VERSION.search(urlsplit(server.url).path) else f"v1/{path}")


def root_url(server: ServerConfig, path: str) -> str:
    """Returns the URL of a path outside the versioned API, such as llama.cpp's `props`."""
    parts = urlsplit(server.url)
    return parts._replace(path=f"{parts.path.rstrip('/').removesuffix('/v1')}/{path.lstrip('/')}").geturl()


def _chat_path(server: ServerConfig) -> str:
    return _CHAT_PATHS.get(server.type, "chat/completions")


def _join(server: ServerConfig, path: str) -> str:
    parts = urlsplit(server.url)
    path, _, query = path.lstrip("/").partition("?")
    base = parts.path.rstrip("/")
    if path.startswith("v1/"):
        base = base.removesuffix("/v1")
    return parts._replace(path=f"{base}/{path}", query=query or parts.query).geturl()


def _site(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
