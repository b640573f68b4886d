"""The `@{...}` words in container options. An unknown or misplaced one raises `ValueError`."""

import re
from collections.abc import Mapping

from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES
from llmfun.environments.environment import WORKAREA

_IN_CONTAINER = {"llmfun_workarea": WORKAREA, "llmfun": str(RESOURCES)}
# A host environment's commands start in the workarea, whose path is not known until it is made.
ON_HOST = {"llmfun": str(RESOURCES)}
_WORD = re.compile(r"@\{([^}]*)\}")
_SOURCES = {"@{llmfun_workarea}": "workarea", "@{llmfun}": "resources"}


def substitute(text: str, words: Mapping[str, str] = _IN_CONTAINER) -> str:
    """In one pass, so that a word inside a replacement stays as it is."""

    def replace(match: re.Match[str]) -> str:
        if match[1] not in words:
            known = " and ".join(f"@{{{word}}}" for word in words)
            raise ValueError(f"{match[0]} is not a magic word here; use {known}")
        return words[match[1]]

    return _WORD.sub(replace, text)


def mount_source(text: str) -> tuple[str, str]:
    """A `Mount`'s source and subpath."""
    word, _, rest = text.partition("/")
    parts = [part for part in rest.split("/") if part not in ("", ".")]
    if word not in _SOURCES:
        if substitute(text) != text or not text.startswith("/"):
            raise ValueError("a source must start with a magic word, or be an absolute path")
        return text, ""
    if ".." in parts or _WORD.search(rest):
        raise ValueError(f"the source must stay inside {word}")
    if _SOURCES[word] == "workarea" and parts:
        raise ValueError("only the whole workarea can be mounted, as a folder in it could be a link")
    if parts and (parts[0] not in RESOURCE_FOLDERS or not RESOURCES.joinpath(*parts).is_dir()):
        raise ValueError(f"{word} holds only the folders {', '.join(RESOURCE_FOLDERS)} and those in them")
    return _SOURCES[word], "/".join(parts)
