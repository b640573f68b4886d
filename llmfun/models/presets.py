"""The providers that `--model PROVIDER:NAME` knows, read from config/providers.yaml on first use."""

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

import yaml

from llmfun.config.resources import RESOURCES
from llmfun.config.section import Section
from llmfun.config.sections.models import ServerConfig
from llmfun.errors import UsageError
from llmfun.models.known import KnownModel, look_up

_PLACE = re.compile(r"\{(\w+)\}")
_PART_OF_A_NAME = r"\w[\w.:-]*"


class AddressPart(Section):
    """A piece of a provider's address that differs by account, and the variables that hold it."""

    variables: tuple[str, ...]
    example: str
    default: str = ""
    pattern: str = _PART_OF_A_NAME  # Its first group, if it has one, is the piece.

    def value(self, provider: str) -> str:
        name = next((name for name in self.variables if os.environ.get(name, "").strip()), self.variables[0])
        text = os.environ.get(name, "").strip() or self.default
        if match := re.fullmatch(self.pattern, text, re.ASCII):
            return match[match.re.groups and 1]
        fault = "is not set" if not text else "cannot be part of an address"
        raise UsageError(f"{provider} needs {name}, which {fault}. Export it, as in {name}={self.example}.")


class Route(Section):
    """How a provider serves the models whose names match a pattern."""

    match: str = ""
    server: Mapping[str, Any] = {}  # It is laid over the provider's.
    key_variables: tuple[str, ...] = ()  # They are tried before the provider's.
    prefix: str = ""  # The server wants this before a name.
    maker: str = ""  # The preset that knows these models, where this provider's catalog does not.


class Preset(Section):
    name: str
    server: ServerConfig
    other_key_variables: tuple[str, ...] = ()
    context_size: int | None = None
    catalog: str = ""
    effort: str | None = None
    routes: tuple[Route, ...] = ()
    parts: Mapping[str, AddressPart] = {}
    hosts: tuple[str, ...] = ()
    renamed_hosts: Mapping[str, str] = {}

    def key_variable(self, model_name: str = "") -> str:
        """Returns the first of the provider's key variables that is set, or else its usual one."""
        names = (*self._route(model_name).key_variables, self.server.api_key_env, *self.other_key_variables)
        return next((name for name in names if os.environ.get(name)), names[0])

    def key_variables(self) -> Iterator[str]:
        yield from (self.server.api_key_env, *self.other_key_variables)
        for route in self.routes:
            yield from route.key_variables

    def served_name(self, model_name: str) -> str:
        prefix = self._route(model_name).prefix
        return prefix + model_name.removeprefix(prefix)

    def server_for(self, model_name: str) -> ServerConfig:
        """Returns the model's server. Its `url` may still have places for `address` to fill."""
        given = self.server.model_dump(by_alias=True, exclude_unset=True) | {**self._route(model_name).server}
        server = ServerConfig.model_validate(given | {"apiKeyEnv": self.key_variable(model_name)})
        changes = {"chat_url": server.chat_url.replace("{model}", quote(model_name, safe="@"))}
        if os.environ.get(server.api_key_env, "").strip():
            changes["api_key_command"] = ""
        return server.model_copy(update=changes)

    def address(self, url: str) -> str:
        """Fills in the account's part of a URL. Raises `UsageError` if a variable is unset or wrong."""
        parts = urlsplit(_PLACE.sub(lambda place: self.parts[place[1]].value(self.name), url))
        return parts._replace(netloc=self.renamed_hosts.get(parts.netloc, parts.netloc)).geturl()

    def has_account(self, model_name: str) -> bool:
        """Returns True if the variables that make up the model's address are set."""
        try:
            return bool(self.address(self.server_for(model_name).url))
        except UsageError:
            return False

    def owns(self, url: str) -> bool:
        """Returns True if the URL is that of any account at this provider. That never earns it a key."""
        return any(fnmatchcase(urlsplit(url).hostname or "", pattern) for pattern in self.hosts)

    def known(self, model_name: str) -> KnownModel:
        route = self._route(model_name)
        maker = presets()[route.maker] if route.maker else self
        name = model_name.removeprefix(route.prefix)
        model = look_up(self.catalog, model_name) or look_up(self.catalog, name)
        if model is None and route.maker:
            model = maker.known(name)
        model = model or KnownModel(context_size=self.context_size)
        # Only a model that can be told not to think needs to be told to.
        effort = maker.effort if {"none", maker.effort} <= set(model.efforts) else None
        return model.model_copy(update={"default_effort": effort})

    def _route(self, model_name: str) -> Route:
        return next((route for route in self.routes if re.match(route.match, model_name)), Route())


@cache
def presets() -> Mapping[str, Preset]:
    text = (RESOURCES / "config" / "providers.yaml").read_text(encoding="utf-8")
    data = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {name: Preset.model_validate({"name": name, **preset}) for name, preset in data.items()}
