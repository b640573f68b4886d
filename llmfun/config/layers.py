"""The layers of settings (files, variables and flags): each is normalised, then they are merged in order."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from llmfun.config.guards import CHECK, PROTECT, guard_meant, guard_named, why_no_command
from llmfun.config.normalise import Normaliser, UnknownKey
from llmfun.config.problems import explain, is_secret
from llmfun.config.resources import RESOURCES
from llmfun.config.schema import Config
from llmfun.config.shapes import dotted, fields_of, find_key, homes_of, nearest
from llmfun.config.upstream import Settings, migrate, why_no_effect
from llmfun.config.yamlfile import Document, parse_yaml
from llmfun.config.yamltree import KeyPath, leaves
from llmfun.errors import ConfigError

LayerKind = Literal["user", "--config", "project", "variable", "flag"]

_PREFIX = "LLMFUN_"
_OTHER_VARIABLES = ("SYSTEM_CONFIG", "API_KEY", "NO_SPLASH")
_MAGIC_WORD = re.compile(r"@\{([^{}]*)\}")
_parse_once = lru_cache(maxsize=8)(parse_yaml)

# These are replaced, not merged by key: a mix of two servers' settings would fit neither server.
_REPLACED_WHOLE = {("visionModel",), ("embedConfig",), ("summaryModel", "server")}


@dataclass(frozen=True)
class Layer:
    kind: LayerKind
    settings: Settings
    name: str = ""
    document: Document | None = None
    paths: Mapping[KeyPath, Path] = field(default_factory=dict)  # The file paths that its settings name.
    warnings: tuple[str, ...] = ()

    def source(self, path: KeyPath) -> str:
        """Returns where this layer sets a key: a file and line, a variable, or the command line."""
        return self.document.where(path) if self.document else self.name


@dataclass
class _PathResolver:
    """Makes a layer's paths absolute. Drops a path that needs the project if that is not known yet."""

    layer: Layer
    folder: Path
    project: Path | None
    paths: dict[KeyPath, Path] = field(default_factory=dict)

    def __call__(self, text: str, key: KeyPath) -> str | None:
        words = {"llmfun": RESOURCES, "llmfun_workarea": self.project}
        where = f"{self.layer.source(key)}: {dotted(key)}"
        for word in _MAGIC_WORD.findall(text):
            if word not in words:
                known = "@{llmfun} or @{llmfun_workarea}"
                raise ConfigError(f"{where} has the unknown magic word @{{{word}}}. Use {known}.")
            if words[word] is None:
                return None
        if "\0" in text:
            raise ConfigError(f"{where} holds a NUL character, which no path can. Remove it.")
        if not text.strip():
            return None
        expanded = _MAGIC_WORD.sub(lambda match: str(words[match[1]]), text)
        self.paths[key] = Path(os.path.abspath(self.folder / os.path.expanduser(expanded)))
        return str(self.paths[key])

    def finish(self, settings: Settings) -> Layer:
        model = settings.get("model")
        if isinstance(model, str) and model.lower().endswith(".gguf") and self._is_local(model):
            settings = settings | {"model": self(model, ("model",))}
        return replace(self.layer, settings=settings, paths=self.paths)

    def _is_local(self, model: str) -> bool:
        """Returns True if `model` is a path on disk. `owner/name/file.gguf` can also be a name on a hub."""
        if self.layer.document is None:
            return False
        return model.count("/") != 2 or model[0] in "./~@" or os.path.lexists(self.folder / model)


def file_layer(kind: LayerKind, path: Path, text: str, project: Path | None) -> Layer:
    """Parses a settings file. Its relative paths start from its own folder."""
    document = _parse_once(text, str(path))
    resolver = _PathResolver(Layer(kind, {}, str(path), document), path.parent, project)
    normaliser = Normaliser(resolver)
    settings = replace(document, data=migrate(document)).normalised(Config, normaliser)
    _refuse_lost_guards(resolver.layer, normaliser.unknown)
    warnings = (
        *document.warnings,
        *_unknown_key_warnings(document, normaliser.unknown),
        *_vet_check(resolver.layer, settings, normaliser),
    )
    return replace(resolver.finish(settings), warnings=warnings)


def _refuse_lost_guards(layer: Layer, unknown: list[UnknownKey]) -> None:
    for key in unknown:
        for below, value in leaves({key.path[-1]: key.value}):
            path = (*key.path[:-1], *below)
            # The slip can also be a section, as in `check: {enabled: true}`.
            meant = guard_meant(path, value) or (value is not False and guard_named(key.path))
            if meant and not why_no_effect(path):
                section, _, name = meant.partition(".")
                raise ConfigError(
                    f"{layer.source(key.path)}: {dotted(path)} is not a known key. Did you mean {meant}? "
                    f"Write `{name}: VALUE` inside `{section}:`, or remove it."
                )


def _vet_check(layer: Layer, settings: Settings, normaliser: Normaliser) -> list[str]:
    """Refuses a switch in place of the check's command, as the program `true` passes any patch.

    Returns a warning if that program was plainly meant.
    """
    agent, path = settings.get("agent"), ("agent", "check")
    if not isinstance(agent, dict) or not isinstance(check := agent.get("check"), str):
        return []
    is_text = layer.kind != "variable" and path not in normaliser.switches
    if problem := why_no_command(check, may_be_a_program=is_text):
        raise ConfigError(f"{layer.source(path)}: {CHECK} {problem}")
    warning = f"{layer.source(path)}: the check `true` cannot fail. For the project's tests, write auto."
    return [warning] if check.strip() == "true" else []


def _unknown_key_warnings(document: Document, keys: list[UnknownKey]) -> list[str]:
    idle = {str(key.path[-1]): reason for key in keys if (reason := why_no_effect(key.path))}
    listed = "; ".join(f"{key} ({reason})" for key, reason in idle.items())
    summary = (
        [f"{document.name}: these keys of upstream llmfun have no effect here: {listed}."] if idle else []
    )
    unknown = (key for key in keys if not why_no_effect(key.path))
    return summary + [document.describe_unknown(key, _where_it_belongs(key)) for key in unknown]


def _where_it_belongs(key: UnknownKey) -> str:
    """Returns advice for a real key in the wrong section, or written with dots. Otherwise returns ""."""
    words = str(key.path[-1]).split(".")
    found = find_key(Config, words)
    homes = [(found[0][:-1], found[0][-1])] if found else homes_of(Config, words[-1])
    if not homes:
        return ""
    places = " or ".join(f"inside `{dotted(home)}:`" if home else "at the top level" for home, _ in homes)
    is_typo = key.suggestion and nearest(words[-1], [key.suggestion], cutoff=0.8)
    return f"Write `{homes[0][1]}:` {places}." + (f" Or did you mean {key.suggestion}?" if is_typo else "")


def variable_layers(environ: Mapping[str, str], project: Path | None) -> list[Layer]:
    """Makes a layer of each `LLMFUN_*` variable. `LLMFUN_AGENT__MAX_STEPS` sets `agent.maxSteps`."""
    names = sorted(name for name, text in environ.items() if name.startswith(_PREFIX) and text.strip())
    return [_variable_layer(name, environ[name].strip(), project) for name in names]


def _variable_layer(name: str, text: str, project: Path | None) -> Layer:
    layer = Layer("variable", {}, name)
    found = find_key(Config, name.removeprefix(_PREFIX).split("__"))
    if found is None:
        if meant := _guard_of_variable(name.removeprefix(_PREFIX).split("__"), text):
            raise ConfigError(
                f"{name} names no setting. For {meant}, set {_PREFIX}{_as_variable(meant)}, or else unset it."
            )
        return replace(layer, warnings=_unknown_variable_warnings(name))
    value = _parse_once(text, name).data if text[0] in "[{" else text
    return _given_layer(layer, {found[0]: value}, project)


def _guard_of_variable(path: list[str], text: str) -> str | None:
    """Takes few guesses at a name with no levels, since `apiKeyEnv` may name a variable with our prefix."""
    if len(path) > 1:
        return guard_meant(path, text)
    guess = guard_meant([path[0].removeprefix("AGENT_")], text)
    return guard_named(path) or (guess if guess in (CHECK, PROTECT) else None)


def _as_variable(key: str) -> str:
    return re.sub("(?=[A-Z])", "_", key).upper().replace(".", "__")


def _unknown_variable_warnings(name: str) -> tuple[str, ...]:
    """Warns only of a likely typo, since `apiKeyEnv` may name a variable with our prefix."""
    word = name.removeprefix(_PREFIX)
    known = [*_OTHER_VARIABLES, *map(_as_variable, fields_of(Config))]
    if word in known:
        return ()
    homes = [] if is_secret(word) else homes_of(Config, word.rpartition("__")[2])
    close = f" or {_PREFIX}".join(_as_variable(dotted((*home, key))) for home, key in homes)
    if "__" in word and not close:
        return (f"{name} names no setting and has no effect. `llmfun config show` lists the settings.",)
    close = close or nearest(word, known, cutoff=0.8) or ""
    return (f"{name} names no setting and has no effect. Did you mean {_PREFIX}{close}?",) if close else ()


def flag_layer(flags: Mapping[str, object], project: Path | None) -> Layer:
    """Makes a layer of the flags. None and an empty list stand for a flag that was not given."""
    values: dict[tuple[str, ...], object] = {}
    for key, value in flags.items():
        found = find_key(Config, key.split("."))
        if found is None:
            raise ConfigError(f"{key} is not a setting. `llmfun config show` lists the settings.")
        if value not in (None, [], ()):
            values[found[0]] = value
    return _given_layer(Layer("flag", {}, "The command line"), values, project)


def _given_layer(layer: Layer, values: Mapping[tuple[str, ...], object], project: Path | None) -> Layer:
    nested: dict[str, Any] = {}
    for path, value in values.items():
        section = nested
        for key in path[:-1]:
            section = section.setdefault(key, {})
        section[path[-1]] = value
    resolver = _PathResolver(layer, Path(), project)
    normaliser = Normaliser(resolver)
    settings = normaliser.normalise(nested, Config)
    _refuse_lost_guards(layer, normaliser.unknown)
    warnings = [f"{layer.name}: {dotted(key.path)} is not a known key." for key in normaliser.unknown]
    warnings += _vet_check(layer, settings, normaliser)
    return replace(resolver.finish(settings), warnings=tuple(warnings))


class MergedLayers:
    """Merges layers. Maps merge by key. A list replaces the one below, but a flag's list adds to it."""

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

    def origin(self, path: KeyPath) -> str:
        """Names the layer that set a value, or two layers if a flag added to a list."""
        setters = self._setters_of(path) if self._is_set(path) else []
        names = ["flag" if each.kind == "flag" else f"{each.kind}: {each.source(path)}" for each in setters]
        return " + ".join(names) or "default"

    def _where(self, path: KeyPath) -> str:
        return " or ".join(layer.source(path) for layer in self._setters_of(path)) or "The settings"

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
