"""Migrates settings from older versions and from upstream llmfun, and names keys that do nothing here."""

from collections.abc import Callable
from typing import Any

from llmfun.config.shapes import fold
from llmfun.config.yamlfile import Document
from llmfun.config.yamltree import KeyPath
from llmfun.errors import ConfigError

Settings = dict[str, Any]
_MODEL_SECTIONS = {"codemodels", "summarymodel", "visionmodel", "embedconfig"}

# Upstream's prompt files that have another name here.
PROMPT_NAMES = {"AGENT.md": "SYSTEM.md"}

# The `workArea` of upstream's example settings, which its `--local-setup` makes.
WORKAREA_FOLDERS = ("llmfun", "workarea")

# Keyed by the end of a key's path.
NO_EFFECT = {
    "chatDir": "chat sessions are kept under dataDir; `llmfun sessions import` takes upstream's",
    "dialogueDir": "dialogue indexes are kept under dataDir",
    "server.promptUrl": "every request is a chat request",
    "toolLimits.editFileMaxLines": "an edit may be of any length",
    "toolLimits.filesystem": "tools reach only the workarea; use workareaConfig.hide",
    "toolBroker.groups": "tools have fixed tags",
    "toolBroker.hiddenTags": "use toolFilter",
    "toolBroker.alwaysOn": "use toolBroker.neverHideTools",
    "codeModels.toolBroker": "the top-level toolBroker applies to every model",
    "toolLimits.maxSummaryLength": "the list of memory topics shows each first line at a fixed length",
    "nudges": "to reword one, put a file of its name in nudges/ under promptDir",
    "agentsMd": "AGENTS.md joins the prompt whole or summarised, by its size",
}


def _rename_model_names(settings: Settings) -> Settings:
    """Renames a model's `name` to `modelName`. Version 1, which is upstream's layout, allowed both."""

    def rename(model: Any) -> Any:
        if isinstance(model, list):
            return [rename(item) for item in model]
        if not isinstance(model, dict):
            return model
        if "modelname" in map(fold, model):
            return {key: value for key, value in model.items() if fold(key) != "name"}
        return {"modelName" if fold(key) == "name" else key: value for key, value in model.items()}

    return {key: rename(value) if fold(key) in _MODEL_SECTIONS else value for key, value in settings.items()}


# Append only. The first one takes version 1 to version 2.
_MIGRATIONS: tuple[Callable[[Settings], Settings], ...] = (_rename_model_names,)
CONFIG_VERSION = len(_MIGRATIONS) + 1


def migrate(document: Document) -> Settings:
    """Returns the file's settings in the current layout. A file with no version counts as version 1."""
    if not isinstance(document.data, dict):
        raise ConfigError(f"{document.where(())}: settings are `key: value` lines, such as `model: NAME`.")
    settings = {key: value for key, value in document.data.items() if fold(key) != "configversion"}
    for migration in _MIGRATIONS[max(_version(document), 1) - 1 :]:
        settings = migration(settings)
    return settings


def _version(document: Document) -> int:
    given = next((value for key, value in document.data.items() if fold(key) == "configversion"), None)
    text, where = str(given or 1).removesuffix(".0"), document.where(["configVersion"])
    if not (text.isdecimal() and len(text) < 10):
        raise ConfigError(f"{where}: configVersion must be a whole number, such as {CONFIG_VERSION}.")
    if int(text) > CONFIG_VERSION:
        raise ConfigError(
            f"{where}: configVersion {text} is newer than the {CONFIG_VERSION} that this llmfun reads. "
            "Upgrade llmfun."
        )
    return int(text)


def why_no_effect(path: KeyPath) -> str | None:
    """Returns why one of upstream's keys has no effect here, or None if it is not such a key."""
    words = [fold(part) for part in path if isinstance(part, str)]
    for key, reason in NO_EFFECT.items():
        ending = [fold(word) for word in key.split(".")]
        if words[-len(ending) :] == ending:
            return reason
    return None
