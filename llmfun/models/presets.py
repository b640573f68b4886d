"""The providers that `--model PROVIDER:NAME` knows, read from config/providers.yaml on first use."""

import os
import re
from collections.abc import Mapping
from functools import cache

import yaml

from llmfun.config.resources import RESOURCES
from llmfun.config.section import Section
from llmfun.config.sections.models import Price, ServerConfig

_SNAPSHOT_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")


class KnownModel(Section):
    context_size: int | None = None
    price: Price | None = None


class Preset(Section):
    server: ServerConfig
    other_key_variables: tuple[str, ...] = ()
    context_size: int | None = None
    models: Mapping[str, KnownModel] = {}

    def key_variable(self) -> str:
        """Returns the first of the provider's key variables that is set, or else its usual one."""
        names = (self.server.api_key_env, *self.other_key_variables)
        return next((name for name in names if os.environ.get(name)), names[0])

    def known(self, model_name: str) -> KnownModel:
        listed = self.models.get(_SNAPSHOT_DATE.sub("", model_name), KnownModel())
        return KnownModel(context_size=listed.context_size or self.context_size, price=listed.price)


@cache
def presets() -> Mapping[str, Preset]:
    text = (RESOURCES / "config" / "providers.yaml").read_text(encoding="utf-8")
    data = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {name: Preset.model_validate(preset) for name, preset in data.items()}
