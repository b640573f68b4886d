"""What a request proves its sender by: a key from a variable, the settings or a command, and headers."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from llmfun.config.problems import is_secret
from llmfun.config.sections.models import ServerConfig
from llmfun.errors import ConfigError
from llmfun.models.remote.keys import is_sendable, issued_keys

if TYPE_CHECKING:
    from llmfun.models.remote.key_command import KeyCommand

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
# Not the newest version, but the one that gateways and every Bedrock model accept.
ANTHROPIC_VERSION = "2023-06-01"

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_HEADER = re.compile("auth|key|secret|token|signature", re.IGNORECASE)
_SHORTEST_SECRET = 8


class Credentials:
    """Gives each request to one server its headers. Its methods block if `runs_a_command`."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        self._in_older_header = False
        self.runs_a_command = bool(server.api_key_command)

    def attempts(self) -> Iterator[dict[str, str]]:
        """Yields a request's headers, and then others to try, for as long as the server refuses them."""
        server, older = self._server, self._in_older_header
        command = self._command()
        key = command.key(server.api_key_refresh_seconds) if command else _fixed_key(server)
        yield self._headers(key, older)
        if command and (renewed := command.renewed(key)) != key:
            key = renewed
            yield self._headers(key, older)
        # Anthropic's clients send a bearer token, but Azure and older gateways read a key only in x-api-key.
        if key and server.type == "anthropic" and "//api.anthropic.com" not in server.url:
            yield self._headers(key, not older)

    def accepted(self, headers: dict[str, str]) -> None:
        self._in_older_header = "x-api-key" in headers and "x-api-key" not in custom_headers(self._server)

    def _command(self) -> "KeyCommand | None":
        if not self.runs_a_command:
            return None
        from llmfun.models.remote.key_command import key_command

        return key_command(self._server.api_key_command)

    def _headers(self, key: str, in_older_header: bool) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": "llmfun"}
        if key:
            headers |= {"x-api-key": key} if in_older_header else {"authorization": f"Bearer {key}"}
        if self._server.type == "anthropic":
            headers["anthropic-version"] = ANTHROPIC_VERSION
        return {name: value for name, value in (headers | custom_headers(self._server)).items() if value}


def custom_headers(server: ServerConfig) -> dict[str, str]:
    """Returns `server.headers`, with names in lower case and variables filled in. Raises `ConfigError`."""
    headers = {}
    for name, written in server.headers.items():
        text = written.get_secret_value()
        if unset := next((each for each in _VARIABLE.findall(text) if not _value_of(each)), None):
            raise ConfigError(f"The header {name} needs {unset}, which is not set. Export it, and try again.")
        headers[name.lower()] = value = _filled(text)
        if not is_sendable(value):
            raise ConfigError(f"The header {name} has characters that HTTP does not allow. Copy it again.")
    return headers


def secrets_of(server: ServerConfig) -> Iterator[str]:
    """Yields the server's keys, and the headers' values that come from a variable or are named like a key."""
    yield _value_of(server.api_key_env)
    yield server.api_key.get_secret_value().strip() if server.api_key else ""
    yield from issued_keys if server.api_key_command else ()
    for name, written in server.headers.items():
        values = list(map(_value_of, _VARIABLE.findall(written.get_secret_value())))
        if is_secret(name) or _SECRET_HEADER.search(name):
            value = _filled(written.get_secret_value())
            values += [value, value.rpartition(" ")[2]]  # A server may quote it without its `Bearer`.
        yield from (value for value in values if len(value) >= _SHORTEST_SECRET)


def key_advice(server: ServerConfig) -> str:
    """Says what to check after the server refused the key."""
    source = server.api_key_env or "server.apiKey"
    if server.api_key_command:
        return "Check the key that server.apiKeyCommand prints, and what its account may use."
    if _fixed_key(server):
        return f"Check the key in {source}{', and server.headers' if server.headers else ''}."
    return "Check server.headers." if server.headers else f"No key was sent: set {source}."


def _fixed_key(server: ServerConfig) -> str:
    written = server.api_key.get_secret_value() if server.api_key else ""
    key = (os.environ.get(server.api_key_env) or written).strip()
    if not is_sendable(key):
        raise ConfigError(
            f"The key in {server.api_key_env or 'apiKey'} has characters that no key has. Copy it again."
        )
    return key


def _filled(text: str) -> str:
    return _VARIABLE.sub(lambda match: _value_of(match[1]), text).strip()


def _value_of(variable: str) -> str:
    return os.environ.get(variable, "").strip()
