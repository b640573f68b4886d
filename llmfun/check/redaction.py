"""Keeps keys, passed variables, URLs' credentials and this machine's paths out of a receipt."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel

from llmfun.config.display import masked
from llmfun.config.schema import Config
from llmfun.config.sections.models import ServerConfig
from llmfun.environments.environment import HOME
from llmfun.models.presets import presets
from llmfun.models.remote.credentials import secrets_of
from llmfun.models.remote.keys import issued_keys
from llmfun.models.select import BASE_URL_KEY
from llmfun.sandbox.commands import PassedVariables

_MIN_KEY_LENGTH = 8  # A shorter key is a placeholder, such as `ollama`, which any text may hold.
_URL = re.compile(r"://(?!git@)\S+")


class Redactor:
    def __init__(self, config: Config, root: Path) -> None:
        self._keys = list(_keys(config))
        self._passed = PassedVariables(config.sandbox_config.pass_env).labels
        self._learn_keys()
        # A path of one part, such as /app or /root, says nothing of a machine, and images have them too.
        folders = {str(Path.home()): "~", str(config.data_dir): "[dataDir]", str(root): "."}
        self._folders = {
            re.compile(rf"(?<![\w.-]){re.escape(folder)}(?![\w-])"): folders[folder]
            for folder in sorted(folders, key=len, reverse=True)
            if folder.count("/") > 1 and folder != HOME
        }

    def _learn_keys(self) -> None:
        issued = list(issued_keys)
        keys = map(str.strip, (*self._keys, *issued))
        self._labels = {key: "[masked:key]" for key in keys if len(key) >= _MIN_KEY_LENGTH} | self._passed
        longest_first = sorted(self._labels, key=len, reverse=True)
        self._masks = [(re.compile(re.escape(each), re.I), self._labels[each]) for each in longest_first]
        self._issued = len(issued)

    def _catch_up(self) -> None:
        """A key's command may have run since this was made."""
        if self._issued != len(issued_keys):
            self._learn_keys()

    def secret_in(self, data: bytes) -> str | None:
        """Names a secret that the bytes hold, or returns None."""
        self._catch_up()
        for value, label in self._labels.items():
            if os.fsencode(value) in data or value.encode("utf-16-le", "replace")[:-1] in data:
                name = label.removeprefix("[masked:").removesuffix("]")
                return "a model's key" if name == "key" else f"the value of {name}"
        return None

    def private_in(self, command: str) -> str | None:
        """As `secret_in`, and also for what a project's own files may hold but a command may not."""
        if any(masked(url) != url for url in _URL.findall(command)):
            return "a URL with credentials"
        if any(folder.search(command) for folder in self._folders):
            return "a path of this machine"
        return self.secret_in(os.fsencode(command))

    def without_secrets(self, text: str) -> str:
        """Masks keys and passed variables, and leaves the rest of the text as it is."""
        self._catch_up()
        for secret, label in self._masks:
            text = secret.sub(label, text)
        return text

    def redacted(self, value: Any) -> Any:
        """Masks all of those in JSON data. Case is ignored, as a host name has lost it."""
        if isinstance(value, dict):
            return {key: self.redacted(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redacted(item) for item in value]
        if not isinstance(value, str):
            return value
        value = self.without_secrets(value)
        for folder, label in self._folders.items():
            value = folder.sub(label, value)
        return masked(value)


def _keys(config: Config) -> Iterator[str]:
    """Yields the key of every server that the run could have used."""
    servers = list(_servers(config))
    variables = [BASE_URL_KEY, *(name for preset in presets().values() for name in preset.key_variables())]
    yield from (os.environ.get(name, "") for name in variables)
    yield from (secret for each in servers for secret in secrets_of(each))
    urls = [config.base_url or "", *(each.url for each in servers)]
    yield from (unquote(urlsplit(url).password or "") for url in urls)


def _servers(value: object) -> Iterator[ServerConfig]:
    if isinstance(value, ServerConfig):
        yield value
    elif isinstance(value, BaseModel | tuple | list):
        for item in vars(value).values() if isinstance(value, BaseModel) else value:
            yield from _servers(item)
