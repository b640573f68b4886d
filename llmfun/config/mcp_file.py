"""Reads an `mcpServers` file, in the spellings that other agents and editors write."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from llmfun.config.jsonc import plain_json
from llmfun.config.normalise import Normaliser
from llmfun.config.problems import explain
from llmfun.config.section import Section
from llmfun.config.sections.mcp import McpServerConfig
from llmfun.config.shapes import dotted, fold
from llmfun.errors import ConfigError
from llmfun.text import shorten

_SECTIONS = ("mcpservers", "servers", "contextservers", "mcp")
_TELLING_KEYS = ("command", "url", "serverUrl", "httpUrl", "image", "disabled")
_RENAMED = {
    **dict.fromkeys(("serverurl", "httpurl"), "url"),
    **dict.fromkeys(("enabledtools", "tools"), "includeTools"),
    "disabledtools": "excludeTools",
    "environment": "env",
    "transport": "type",
    "transporttype": "type",
}
# Other clients' keys for their own screens and prompts.
_IDLE = {
    *("autoapprove", "alwaysallow", "trust", "description", "name", "source", "gallery", "version"),
    *("dev", "icon", "comment", "watchpaths"),
}
_SYNTAX = "Check the commas and the brackets, and that each text is in plain double quotes."
_LEAST_MILLISECONDS = 1000  # Some clients count `timeout` in seconds, and others in milliseconds.


class _Servers(Section):
    mcp_servers: dict[str, McpServerConfig]


@dataclass(frozen=True)
class McpFile:
    servers: dict[str, McpServerConfig]
    warnings: tuple[str, ...] = ()


def parse_mcp_file(text: str, path: Path) -> McpFile:
    """Raises `ConfigError`, whose message never quotes a value."""
    entries = {name: _in_our_keys(entry) for name, entry in _entries(_json(text, path), path).items()}
    normaliser = Normaliser()
    settings = normaliser.normalise({"mcpServers": entries}, _Servers)
    try:
        servers = _Servers.model_validate(settings).mcp_servers
    except ValidationError as error:
        raise explain(error, settings, lambda _: str(path)) from None
    warnings = (
        f"{path}: {shorten(dotted(key.path), 200)} has no effect in llmfun."
        + (f" Did you mean {key.suggestion}?" if key.suggestion else "")
        for key in normaliser.unknown[:20]
    )
    return McpFile(servers, tuple(warnings) if servers else (f"{path} names no MCP server.",))


def _json(text: str, path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and not _is_remark(key):
                raise ConfigError(f"{path} has the key {shorten(key, 80)} twice. Remove one of the two.")
            found[key] = value
        return found

    text = plain_json(re.sub(r"\r\n?", "\n", text.lstrip("\ufeff")))
    if text.lstrip().startswith('"'):  # Many READMEs give only the key and its value.
        text = f"{{{text.rstrip().removesuffix(',')}}}"
    try:
        value = json.loads((text.strip() and text) or "{}", object_pairs_hook=without_repeats)
        json.dumps([[[[value]]]], ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        advice = "Remove the Markdown fence." if text[error.pos :].startswith("```") else _SYNTAX
        reason = error.msg.removesuffix(" at")
        raise ConfigError(
            f"{path}, line {error.lineno}: this is not valid JSON ({reason}). {advice}"
        ) from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path} nests too deep, or holds half a character. Correct it.") from None
    return value


def _entries(document: Any, path: Path) -> dict[str, Any]:
    """Finds the map of servers. It may be the whole file, or lie in VS Code's `mcp.servers`."""
    for _ in range(2):
        if isinstance(document, dict):
            named = (document[key] or {} for name in _SECTIONS for key in document if fold(key) == name)
            document = next((each for each in named if not _is_entry(each)), document)
    if isinstance(document, dict):
        entries = {name: entry for name, entry in document.items() if not _is_remark(name)}
        if all(isinstance(entry, dict) for entry in entries.values()):
            return entries
    raise ConfigError(
        f'{path} has no map of servers. Write it as {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.'
    )


def _is_entry(value: object) -> bool:
    """Tells a server that is named like a section from that section, which holds only maps."""
    items = value.items() if isinstance(value, dict) else ()
    return any(key in _TELLING_KEYS and not isinstance(item, dict) for key, item in items)


def _is_remark(key: str) -> bool:
    return key.startswith(("//", "$", "_comment"))


def _in_our_keys(entry: dict[str, Any]) -> dict[str, Any]:
    ours: dict[str, Any] = {}
    for key, value in entry.items():
        if fold(key) == "enabled" and isinstance(value, bool):
            ours["disabled"] = ours.get("disabled") or not value
        elif fold(key) == "timeout" and isinstance(value, int | float):
            ours["timeoutSecs"] = value / 1000 if value >= _LEAST_MILLISECONDS else value
        elif not (fold(key) in _IDLE or _is_remark(key)):
            ours[_RENAMED.get(fold(key), key)] = value
    if isinstance(nested := ours.get("command"), dict) and "path" in nested:  # As Zed writes it.
        ours |= {"command" if key == "path" else key: value for key, value in nested.items()}
    if isinstance(words := ours.get("command"), list) and words and "args" not in ours:
        ours["command"], *ours["args"] = words
    return ours
