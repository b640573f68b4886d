"""The settings that only the user may give. A file inside the project loses them, even if it is trusted."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from llmfun.config.layers import Layer
from llmfun.config.trust import PROJECT_MCP_FILE
from llmfun.config.yamltree import KeyPath

_USER_ONLY = ("allowUnsafeOptions", "allowHostEnvironment")  # In sandboxConfig.
_USER_ONLY_IN_A_SERVER = ("apiKeyCommand", "headers")
_MCP_KEYS = ("mcpServers", "mcpConfig")


def without_user_only_keys(layer: Layer, user_file: Path) -> Layer:
    """Drops the keys that a project's file may switch off but never on, with a warning for each."""
    layer = _without_mcp_servers(_without_credentials(layer, user_file), user_file)
    sandbox = layer.settings.get("sandboxConfig")
    if not isinstance(sandbox, dict):
        return layer
    refused = [key for key in _USER_ONLY if sandbox.get(key, False) is not False]
    warnings = [
        f"{layer.source(('sandboxConfig', key))}: sandboxConfig.{key} has no effect in a file inside "
        f"the project. Set it in {user_file}."
        for key in refused
    ]
    kept = {key: value for key, value in sandbox.items() if key not in refused}
    return replace(
        layer, settings=layer.settings | {"sandboxConfig": kept}, warnings=(*layer.warnings, *warnings)
    )


def _without_mcp_servers(layer: Layer, user_file: Path) -> Layer:
    """Drops the keys whose servers could be given any variable, and any host."""
    warnings = [
        f"{layer.source((key,))}: {key} has no effect in a file inside the project. "
        f"Put the servers in {PROJECT_MCP_FILE}, or in {user_file}."
        for key in _MCP_KEYS
        if layer.settings.get(key)
    ]
    settings = {key: value for key, value in layer.settings.items() if key not in _MCP_KEYS}
    paths = {key: path for key, path in layer.paths.items() if key[0] not in _MCP_KEYS}
    return replace(layer, settings=settings, paths=paths, warnings=(*layer.warnings, *warnings))


def _without_credentials(layer: Layer, user_file: Path) -> Layer:
    """Drops each `apiKeyCommand` and `headers`, which could run a program or send any variable.

    Trust does not cover them, since they are masked in what the user is shown.
    """
    warnings = list(layer.warnings)

    def kept(value: Any, path: KeyPath) -> Any:
        if isinstance(value, list):
            return [kept(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        refused = [key for key in _USER_ONLY_IN_A_SERVER if path[-1:] == ("server",) and value.get(key)]
        warnings.extend(
            f"{layer.source((*path, key))}: {key} has no effect in a file inside the project. "
            f"Move this model to {user_file}."
            for key in refused
        )
        return {key: kept(item, (*path, key)) for key, item in value.items() if key not in refused}

    settings = kept(layer.settings, ())
    return replace(layer, settings=settings, warnings=tuple(warnings))
