"""The base class and the types of list and command that all groups of settings share."""

import re
import shlex
from itertools import pairwise, starmap
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel


class Section(BaseModel):
    """A frozen group of settings. Its keys are camelCase in files and snake_case in code."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        frozen=True,
        coerce_numbers_to_str=True,
        defer_build=True,
        protected_namespaces=(),
    )


class Strict(Section):
    """Refuses unknown keys, since a misspelt one could switch a check or a limit off."""

    model_config = ConfigDict(extra="forbid")


class StackedLines(str):
    """Unquoted lines, one below the other. YAML joins them with spaces, but a list may have been meant."""

    lines: tuple[str, ...] = ()


def lines_of(text: str) -> list[str]:
    return list(text.lines) if isinstance(text, StackedLines) else text.splitlines()


def split_items(text: str) -> list[str]:
    """Splits a text that stands for a list, at line ends and at each comma with a space after it."""
    items = (item.strip() for line in lines_of(text) for item in re.split(r",(?:\s|$)", line))
    return [item.removeprefix("- ") for item in items if item]


def _listed(value: object) -> object:
    _refuse_stacked(value, "Start each item with `- `")
    return [value] if isinstance(value, str | Path | int | float) else value


def _items(value: object) -> object:
    if isinstance(value, list):  # An item of a real list is whole, unless the next one lacks its dash.
        return [part for item in value for part in (item.lines if isinstance(item, StackedLines) else [item])]
    return split_items(value) if isinstance(value, str) else _listed(value)


def _words(value: object) -> object:
    items = [value] if isinstance(value, str | int | float) else value
    if not isinstance(items, list | tuple):
        return value
    return [word for item in items for word in (_WORD.findall(item) if isinstance(item, str) else [item])]


def _arguments(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else _listed(value)


def _assignments(value: object) -> object:
    if not isinstance(value, list):
        return value
    if not all(isinstance(item, str) and "=" in item for item in value):
        raise ValueError("write each item as NAME=VALUE")
    return dict(item.split("=", 1) for item in value)


def _refuse_stacked(value: object, advice: str) -> None:
    if isinstance(value, StackedLines) and not all(starmap(_continues, pairwise(value.lines))):
        raise ValueError(f"YAML joins these lines into one. {advice}, or write `>` before them to join them")


def _continues(above: str, line: str) -> bool:
    """Returns True if an operator or an option shows that two lines are one command."""
    return above.endswith(("&&", "|")) or line.startswith(("&&", "|", "--"))


def _can_fail(script: object) -> object:
    _refuse_stacked(script, "Put `&&` between the commands, on one line")
    if not isinstance(script, str) or "$?" in script:  # Such a script decides for itself.
        return script
    lines = map(str.strip, _CONTINUATION.sub(r"\1 ", script).splitlines())
    for line in [line for line in lines if not _NO_COMMAND.fullmatch(line)][:-1]:
        if line.startswith("! ") and "||" not in line:
            raise ValueError(
                f"`{line}` cannot fail, as sh goes on after a line that starts with !. "
                "End it with `|| exit 1`"
            )
    return script


# Nothing is split inside a regular expression's `{1,3}` or `[^, ]`, or beside its `|`.
_WORD = re.compile(r"(?:\{[^{}]*\}|\[[^\[\]]*\]|\|\s*|[^\s,]\s+(?=\|)|[^\s,])+")
_CONTINUATION = re.compile(r"(?:\\|(&&|\|))\n")
_NO_COMMAND = re.compile(r"(#.*|fi|esac|[)}])?")

# Each of these lists can also be written as one text.
Strings = Annotated[tuple[str, ...], BeforeValidator(_listed)]  # The text is one item, such as a command.
Items = Annotated[tuple[str, ...], BeforeValidator(_items)]  # `a b, c` is two.
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]  # `a b, c` is three.
Arguments = Annotated[tuple[str, ...], BeforeValidator(_arguments)]  # It is split as a shell would.
Paths = Annotated[tuple[Path, ...], BeforeValidator(_listed)]
Variables = Annotated[dict[str, str], BeforeValidator(_assignments)]  # A map, or a list of `NAME=VALUE`.

# A command whose failure matters. Spellings that would lose a failure are refused.
CheckCommand = Annotated[str, BeforeValidator(_can_fail)]
CheckCommands = Annotated[tuple[CheckCommand, ...], BeforeValidator(_listed)]
