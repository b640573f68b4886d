"""Hosted models' limits and list prices, from config/models.json, which scripts/refresh_models.py writes."""

import json
import re
from functools import cache
from typing import Any

from llmfun.config.resources import RESOURCES
from llmfun.config.section import Section
from llmfun.models.prices import ListPrice

MODELS_FILE = RESOURCES / "config" / "models.json"
_SNAPSHOT = re.compile(r"(-\d{4}-?\d\d-?\d\d|@\w+)$")


class KnownModel(Section):
    context_size: int | None = None
    max_output: int | None = None
    reasoning: bool = False
    efforts: tuple[str, ...] = ()  # The levels that it takes, lowest first.
    default_effort: str | None = None  # The level to ask for if the user names none.
    price: ListPrice | None = None
    date: str = ""  # The day of these figures: the entry's own, or else its provider's.


def look_up(catalog: str, model_name: str) -> KnownModel | None:
    """Returns a model from one of models.dev's providers. A name also matches its dated snapshots."""
    listed = _catalogs().get(catalog, {"models": {}})
    undated = _SNAPSHOT.sub("", model_name)
    for name in (model_name, undated, f"{undated}@default"):
        if entry := listed["models"].get(name):
            return KnownModel.model_validate({"date": listed["date"], **entry})
    return None


@cache
def _catalogs() -> Any:
    """Only the entry that is asked for is validated, as all of them would slow each start."""
    return json.loads(MODELS_FILE.read_bytes())
