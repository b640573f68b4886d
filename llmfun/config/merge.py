"""Lays the layers over each other, and remembers which one set each value."""

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from llmfun.config.layers import Layer, Origin
from llmfun.config.problems import explain
from llmfun.config.schema import Config
from llmfun.config.shapes import find_key
from llmfun.config.upstream import Settings
from llmfun.config.yamltree import KeyPath

# Half of one server's description with half of another's would be neither.
_REPLACED_WHOLE = {("visionModel",), ("embedConfig",), ("summaryModel", "server")}


class MergedLayers:
    """Sections and maps merge by key. A list replaces the one below, but a flag's list adds to it."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self._settings: Settings = {}
        self._setters: dict[KeyPath, list[Layer]] = {}
        for layer in layers:
            self._settings = self._merge(self._settings, layer.settings, layer, ())

    def validate(self) -> Config:
        try:
            return Config.model_validate(self._settings)
        except ValidationError as error:
            raise explain(error, self._settings, self._where) from None

    def origins(self, path: KeyPath) -> list[Origin]:
        """The layer that set a value; two of them where a flag added to a list."""
        setters = self._setters_of(path) if self._is_set(path) else []
        return [layer.origin(path) for layer in setters] or [Origin("default")]

    def _where(self, path: KeyPath) -> str:
        sources = [layer.origin(path).source or "The command line" for layer in self._setters_of(path)]
        return " or ".join(sources) or "The settings"

    def _setters_of(self, path: KeyPath) -> list[Layer]:
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        return next((self._setters[prefix] for prefix in prefixes if prefix in self._setters), [])

    def _is_set(self, path: KeyPath) -> bool:
        value: Any = self._settings
        for part in path:
            value = dict(enumerate(value)) if isinstance(value, list) else value
            if not isinstance(value, dict) or part not in value:
                return False
            value = value[part]
        return True

    def _merge(self, below: Any, above: Any, layer: Layer, path: KeyPath) -> Any:
        if isinstance(above, dict) and path not in _REPLACED_WHOLE:
            below = below if isinstance(below, dict) else {}
            self._setters[path] = [layer]
            return below | {
                key: self._merge(below.get(key), value, layer, (*path, key)) for key, value in above.items()
            }
        if layer.kind == "flag" and isinstance(above, list):
            self._setters[path] = [*self._setters.get(path, ()), layer]
            configured = _configured_list(below, path)
            return configured + [item for item in above if item not in configured]
        self._setters[path] = [layer]
        return above


def _configured_list(value: Any, path: KeyPath) -> list[Any]:
    if value is None and (found := find_key(Config, [str(part) for part in path])):
        value = found[1].get_default(call_default_factory=True)
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
