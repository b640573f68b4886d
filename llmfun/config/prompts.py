"""Prompt files: the user's `promptDir` first, then the shipped ones."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from llmfun.config.resources import RESOURCES
from llmfun.errors import ConfigError
from llmfun.safefs import read_regular
from llmfun.text import decode_text


class Prompts:
    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = (*folders, RESOURCES / "config" / "prompts")

    def render(self, name: str, /, **values: object) -> str:
        """The text of the file `name`, such as `SYSTEM.md`, with each `$value` filled in."""
        for folder in self._folders:
            if (folder / name).is_file():
                text = decode_text(read_regular((folder / name).resolve()))
                return Template(text).safe_substitute(values).strip()
        searched = ", ".join(map(str, self._folders))
        raise ConfigError(f"The prompt file {name} is not in {searched}. Create it, or correct promptDir.")
