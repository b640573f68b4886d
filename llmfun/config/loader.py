"""Loads settings. Last wins: defaults, user file, `--config` or trusted project file, variables, flags."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from llmfun.config.layers import Layer, MergedLayers, file_layer, flag_layer, variable_layers
from llmfun.config.resources import RESOURCES, user_config_dir
from llmfun.config.schema import Config
from llmfun.config.shapes import fold
from llmfun.config.source import ON_DISK, InstructionSource
from llmfun.config.trust import (
    MCP_ROLE,
    PROJECT_FILE,
    PROJECT_MCP_FILE,
    Pin,
    TrustRecord,
    TrustStore,
    is_read,
    read_project_file,
)
from llmfun.config.user_only import without_user_only_keys
from llmfun.config.yamlfile import read_text
from llmfun.config.yamltree import KeyPath
from llmfun.errors import ConfigError, UsageError
from llmfun.safefs import lies_in, typed_path

_REF = "instructionsFrom"

EXAMPLE = RESOURCES / "config" / "example.yaml"


@dataclass(frozen=True)
class LoadedConfig:
    config: Config
    project_trusted: bool  # Whether project skills may be always-apply and override other skills.
    use_project_files: bool  # Whether AGENTS.md and the project's skills are read at all.
    warnings: tuple[str, ...]
    merged: MergedLayers
    source: InstructionSource
    project: Path  # The one that the settings were loaded for. A run may work on a copy of it.
    use_mcp_file: bool  # Whether `.mcp.json` is looked at. A Ray node reads the other files, but not that.
    mcp_pin: Pin | None  # That of the project's `.mcp.json`. Only `config trust` makes one.

    def origin(self, dotted_key: str | KeyPath) -> str:
        """Says where a value was set, such as `default`, `flag` or `user: /home/me/config.yaml, line 3`."""
        return self.merged.origin(tuple(dotted_key.split(".")) if isinstance(dotted_key, str) else dotted_key)

    def require_check_for_its_flags(self) -> None:
        """Raises `UsageError` if the run has one of the check's flags, but no check.

        The same keys in a settings file are defaults for the runs that have one.
        """
        agent = self.config.agent
        for flag, key, value in (
            ("--protect", "agent.protect", agent.protect),
            ("--allow-test-changes", "agent.allowTestChanges", agent.allow_test_changes),
        ):
            if value and not agent.check and self.origin(key).endswith("flag"):
                raise UsageError(f"{flag} has no effect without a check. Add --check CMD or --check auto.")


def user_config_file() -> Path:
    named = os.environ.get("LLMFUN_SYSTEM_CONFIG")
    return typed_path(named) if named else user_config_dir() / "config.yaml"


def user_config(config_file: Path | None = None, *, user_file: bool = True) -> Config:
    """Loads the settings that do not depend on the project, which are enough to find it."""
    files = [*(_user_layers(None) if user_file else ()), *_named_layers(config_file, None)]
    return MergedLayers([*files, *variable_layers(os.environ, None)]).validate()


def instructions_ref(flags: Mapping[str, object], config_file: Path | None) -> str | None:
    """Returns `instructionsFrom` as the user's layers set it. A file is read only if no later layer does."""
    given = [value for key, value in flags.items() if fold(key) == fold(_REF) and value is not None]
    if given and not str(given[-1]).strip():  # As from a variable that CI did not set.
        raise UsageError("--instructions-from is blank. Give a branch, tag or commit, such as origin/main.")
    if given:
        return str(given[-1])
    readers: list[Callable[[], Sequence[Layer]]] = [
        lambda: variable_layers(os.environ, None),
        lambda: _named_layers(config_file, None),
        lambda: _user_layers(None),
    ]
    for read in readers:
        if found := [layer.settings[_REF] for layer in read() if layer.settings.get(_REF)]:
            return str(found[-1])
    return None


def load_config(
    *,
    config_file: Path | None = None,
    project: Path,
    trusted_config: bool = False,
    no_cwd_config: bool = False,
    flags: Mapping[str, object] | None = None,
    source: InstructionSource = ON_DISK,
) -> LoadedConfig:
    """Loads every layer. `flags` has dotted keys, such as `agent.maxSteps`; None means not given.

    Settings files, and the inputs that any layer names, are read where `source` has them.
    """
    project = Path(os.path.abspath(project))
    below = _user_layers(project, source)
    above = [*variable_layers(os.environ, project), flag_layer(flags or {}, project)]
    middle, trusted, record = _named_layers(config_file, project, source), False, None
    if not no_cwd_config:
        if not trusted_config or os.path.lexists(source.locate(project / PROJECT_MCP_FILE)):
            record = _trust_store(project, below, above).get()
        layer, trusted = _project_layer(project, trusted_config, record, source, replaced=bool(middle))
        middle = middle or [layer]
    layers = [_read_from(source, layer) for layer in (*below, *middle, *above)]
    merged = MergedLayers(layers)
    warnings = tuple(warning for layer in layers for warning in layer.warnings)
    mcp_pin = record.mcp_pin if record else None
    uses = not no_cwd_config
    return LoadedConfig(merged.validate(), trusted, uses, warnings, merged, source, project, uses, mcp_pin)


def _read_from(source: InstructionSource, layer: Layer) -> Layer:
    """Points each input that the layer names at the source's version of it."""
    if source is ON_DISK:
        return layer
    moved: dict[tuple[object, str], str] = {}
    for key, path in layer.paths.items():
        if is_read(key, path):
            moved[key[0], str(path)] = str(source.require(path) if path.is_file() else source.locate(path))
    # These name a file in the prompt folders, which an absolute path escapes.
    summary = layer.settings.get("summaryModel")
    summary_prompt = summary.get("prompt") if isinstance(summary, dict) else None
    for top, name in (("agentPrompt", layer.settings.get("agentPrompt")), ("summaryModel", summary_prompt)):
        if isinstance(name, str) and os.path.isabs(name):
            moved[top, name] = str(source.require(Path(name)))

    def relocated(top: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: relocated(top, each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [relocated(top, each) for each in value]
        return moved.get((top, str(value)), value) if isinstance(value, str | Path) else value

    return replace(layer, settings={top: relocated(top, value) for top, value in layer.settings.items()})


def trust_project(project: Path, mcp_file: bytes | None = None) -> tuple[Layer | None, TrustRecord]:
    """Trusts the project's settings file, the paths in it, and its skills. An invalid file is refused.

    `mcp_file` is the content of its `.mcp.json`, if that is to be trusted too.
    """
    below, above = _user_layers(project), variable_layers(os.environ, project)
    text = read_project_file(project)
    layer = None if text is None else _trusted_layer(project, text)
    MergedLayers([*below, layer] if layer else below).validate()
    record = TrustRecord.take(project, text, layer, mcp_file)
    _trust_store(project, below, above).put(record)
    return layer, record


def distrust_project(project: Path) -> bool:
    """Withdraws the trust in a project. Returns True if it was trusted."""
    store = _trust_store(project, _user_layers(project), variable_layers(os.environ, project))
    trusted = store.get() is not None
    if trusted:
        store.put(None)
    return trusted


def _trust_store(project: Path, below: list[Layer], above: list[Layer]) -> TrustStore:
    """Opens the trust store. Its location ignores the project's settings, so a project cannot move it."""
    given = [layer.paths[("dataDir",)] for layer in (*below, *above) if ("dataDir",) in layer.paths]
    return TrustStore(given[-1] if given else Config().data_dir, project)


def _user_layers(project: Path | None, source: InstructionSource = ON_DISK) -> list[Layer]:
    path = user_config_file()
    if os.path.lexists(path) or os.path.lexists(source.locate(path)):
        return [file_layer("user", path, read_text(source.require(path)), project)]
    if os.environ.get("LLMFUN_SYSTEM_CONFIG"):
        raise ConfigError(
            f"LLMFUN_SYSTEM_CONFIG names {path}, which does not exist. "
            "Create it with `llmfun config init`, or unset the variable."
        )
    return []


def _named_layers(
    config_file: Path | None, project: Path | None, source: InstructionSource = ON_DISK
) -> list[Layer]:
    if config_file is None:
        return []
    path = typed_path(config_file)
    layer = file_layer("--config", path, read_text(source.require(path)), project)
    return [
        without_user_only_keys(layer, user_config_file()) if project and lies_in(project, path) else layer
    ]


def _project_layer(
    project: Path, flagged: bool, record: TrustRecord | None, source: InstructionSource, replaced: bool
) -> tuple[Layer, bool]:
    """Returns the project's layer, and True if its skills are trusted. An untrusted file is never parsed."""
    path, nothing = project / PROJECT_FILE, Layer("project", {})
    advice = source.how_to_trust
    if flagged:
        text = None if replaced else read_project_file(project, source)
        return nothing if text is None else _trusted_layer(project, text), True
    if record is None:
        skipped = f"{path} was skipped, as the project is not trusted. {advice}"
        return replace(nothing, warnings=(skipped,) if os.path.lexists(source.locate(path)) else ()), False
    try:
        text = read_project_file(project, source)
    except ConfigError as error:
        return replace(nothing, warnings=(str(error),)), False
    if changed := record.first_change(text, source):
        changed += source.label and f" in {source.label}"
        skipped = f"{path} was skipped, as {changed} has changed since you trusted it. {advice}"
        return replace(nothing, warnings=() if text is None else (skipped,)), False
    layer = nothing if text is None or replaced else _trusted_layer(project, text)
    return layer, all(pin.holds(source) for pin in record.skills if pin.role != MCP_ROLE)


def _trusted_layer(project: Path, text: str) -> Layer:
    layer = file_layer("project", project / PROJECT_FILE, text, project)
    layer = without_user_only_keys(layer, user_config_file())
    if layer.paths.get(("workArea",), project) == project:
        return layer
    warning = f"{layer.source(('workArea',))}: workArea has no effect in a project's own file. Use -w."
    return replace(layer, settings=layer.settings | {"workArea": None}, warnings=(*layer.warnings, warning))


def write_starter(path: Path) -> None:
    """Copies the example to a new file. The file is private, as it may come to hold a key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise UsageError(f"{path} exists, and was left as it is. Edit it, or move it away first.") from None
    with open(descriptor, "wb") as file:
        file.write(EXAMPLE.read_bytes())
