"""Reads groups of `docker run` arguments. An option is used or refused, never dropped."""

import difflib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from llmfun.environments.environment import ContainerOptions
from llmfun.environments.option_table import ALIASES, REFUSED, SWITCHES, VALUED
from llmfun.errors import ConfigError

Groups = Mapping[str, Sequence[str]]
_ENTRYPOINT = "entrypoint_"
_SHELL = ("sh", "-c")


def translate(groups: Groups, *, allow_unsafe: bool) -> ContainerOptions:
    """Parses and judges every option. Raises `ConfigError` for the first that cannot be used."""
    options = ContainerOptions()
    for key, words in argument_groups(groups):
        for name, value in _options(key, words):
            options = _apply(options, key, name, value, allow_unsafe)
    return options


def argument_groups(groups: Groups) -> Iterator[tuple[str, list[str]]]:
    """Yields each group but the entrypoints, in the order of the keys, split into words."""
    for key in sorted(groups):
        if re.match(r"\d\d_", key):
            yield key, [word for item in groups[key] for word in _split_if_several(key, item)]
        elif not key.startswith(_ENTRYPOINT):
            raise ConfigError(f"The option group {key} must be named like 10_{key}, or entrypoint_shell.")


def shell_of(groups: Groups) -> tuple[str, ...]:
    """Returns the words that go before each command: those of the last `entrypoint_` group that has any."""
    keys = sorted(key for key in groups if key.startswith(_ENTRYPOINT) and groups[key])
    if not keys:
        return _SHELL
    words = groups[keys[-1]]
    return tuple(_split(keys[-1], words[0]) if len(words) == 1 else words) or _SHELL


def _split_if_several(key: str, item: str) -> list[str]:
    """Splits an item such as `--memory 256m`. A value, even one with spaces, is left whole."""
    return _split(key, item) if re.match(r"(-[\w-]+|-[\w-]+=\S+(?=\s+-)|run(?=\s+-))\s", item) else [item]


def _split(key: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"The option group {key} cannot be split into words: {error}.") from None


def _options(key: str, words: list[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words[1:] if words[:1] == ["run"] else words)
    for word in rest:
        written, value = _name_and_value(word)
        name = ALIASES.get(written, written)
        if name in REFUSED:
            raise ConfigError(f"The option {written} in {key} is refused: {REFUSED[name]}. Remove it.")
        if name not in SWITCHES and name not in VALUED:
            raise ConfigError(f"The option {written} in {key} is not one that llmfun knows. {_advice(name)}")
        if value is None:
            value = "true" if name in SWITCHES else next(rest, "")
        if not value or (value.startswith("-") and not value[1:].isdigit()):
            raise ConfigError(f"The option {written} in {key} needs a value. Add one after it.")
        yield written, value


def _name_and_value(word: str) -> tuple[str, str | None]:
    if len(word) > 2 and ALIASES.get(word[:2]) in VALUED:
        return word[:2], word[2:].removeprefix("=")
    name, equals, value = word.partition("=")
    return name, value if equals else None


def _apply(
    options: ContainerOptions, key: str, written: str, text: str, allow_unsafe: bool
) -> ContainerOptions:
    name = ALIASES.get(written, written)
    rule, shown = SWITCHES.get(name) or VALUED[name], written if text == "true" else f"{written} {text}"
    try:
        if (value := rule.parse(text)) is None:
            return options
    except ValueError as error:
        raise ConfigError(f"The option {shown} in {key} cannot be used: {error}.") from None
    held = getattr(options, rule.field)
    joined = held | value if isinstance(held, dict) else held + value if isinstance(held, tuple) else value
    options = replace(options, **{rule.field: joined})
    if rule.is_safe(value):
        return options
    if not allow_unsafe:
        instead = " For network access, use --allow-net." if name == "--network" else ""
        raise ConfigError(
            f"The option {shown} in {key} would weaken the sandbox. Remove it, or set "
            f"sandboxConfig.allowUnsafeOptions in your own settings.{instead}"
        )
    return replace(options, unsafe=(*options.unsafe, shown))


def _advice(name: str) -> str:
    close = difflib.get_close_matches(name, [*SWITCHES, *VALUED], n=1, cutoff=0.8)
    return f"Did you mean {close[0]}?" if close else "Remove it; docs/environments.md lists the known ones."
