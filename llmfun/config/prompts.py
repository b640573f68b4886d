"""Prompt files: the user's `promptDir` first, then the shipped ones."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from llmfun import logs
from llmfun.config.resources import RESOURCES
from llmfun.config.upstream import PROMPT_NAMES
from llmfun.errors import ConfigError
from llmfun.safefs import read_regular
from llmfun.text import decode_text

_SHIPPED = RESOURCES / "config" / "prompts"


class Prompts:
    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = (*folders, _SHIPPED)

    def render(self, name: str, /, **values: object) -> str:
        """Returns the text of the file `name`, such as `SYSTEM.md`, with each `$value` filled in."""
        for folder in self._folders:
            if (folder / name).is_file():
                data = read_regular(path := (folder / name).resolve())
                text = data.decode() if path.is_relative_to(_SHIPPED) else decode_text(data)
                return Template(text).safe_substitute(values).strip()
        if ours := PROMPT_NAMES.get(Path(name).name):
            logs.warning_once(
                f"Upstream llmfun's prompt file {name} was not found, so {ours} is used. "
                "Remove that setting, or put the file in promptDir."
            )
            return self.render(ours, **values)
        searched = ", ".join(map(str, self._folders))
        raise ConfigError(f"The prompt file {name} is not in {searched}. Create it, or correct promptDir.")
