"""Prepares settings for display: as plain data, with every key and password masked."""

import re
from typing import Any

import yaml

from llmfun.config.problems import holds_secret, is_secret
from llmfun.config.schema import Config

MASK = "********"

_URL_USER = re.compile(r"(?<=://)[^/\s]+(?=@)")
_ASSIGNMENT = re.compile(r"""([\w-]{1,100})(=|"\s*:\s*")[^&\s"]+""")


def shown_settings(config: Config) -> dict[str, Any]:
    settings: dict[str, Any] = masked(config.model_dump(mode="json", by_alias=True))
    return settings


def masked(value: Any, secret: bool = False) -> Any:
    """Masks secret values, also inside text: `user:password@` in a URL, and `-e TOKEN=...` in an option."""
    if isinstance(value, dict):
        return {key: masked(item, secret or holds_secret(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, secret) for item in value]
    if not isinstance(value, str) or not value:
        return value
    return MASK if secret else _ASSIGNMENT.sub(_mask_assignment, _URL_USER.sub(MASK, value))


def _mask_assignment(match: re.Match[str]) -> str:
    name, sign = match.groups()
    if is_secret(name):
        return f"{name}{sign}{MASK}"
    option, _, inner = match[0].partition("=")  # `--env=TOKEN=...`
    return f"{option}={_ASSIGNMENT.sub(_mask_assignment, inner, 1)}" if option == "--env" else match[0]


def as_yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True).rstrip()
