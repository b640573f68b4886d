"""One setting as it is typed for `config set`: what its key and value mean, and saving it to a file."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, get_origin

from pydantic import TypeAdapter, ValidationError

from llmfun.config.display import masked
from llmfun.config.guards import CHECK, why_no_command
from llmfun.config.layers import MergedLayers, file_layer
from llmfun.config.normalise import Normaliser
from llmfun.config.problems import holds_secret
from llmfun.config.resources import user_data_dir
from llmfun.config.schema import Config
from llmfun.config.shapes import (
    Step,
    alternatives,
    dotted,
    fields_of,
    fold,
    homes_of,
    item_type,
    models_in,
    nearest,
    step_into,
    value_type,
)
from llmfun.config.upstream import CONFIG_VERSION
from llmfun.config.yamledit import value_at, with_value
from llmfun.config.yamlfile import parse_yaml
from llmfun.config.yamltree import KeyPath, plain_value
from llmfun.errors import ConfigError, UsageError
from llmfun.safefs import locked, read_regular, write_atomically
from llmfun.text import decode_document

_HOW_TO_LIST = "`llmfun config show` lists the settings."


@dataclass(frozen=True)
class Saved:
    replaced: Any  # The value that the file had, if any.
    made_private: bool


@dataclass(frozen=True)
class Assignment:
    steps: tuple[Step, ...]
    value: Any  # None stands for the default.

    @property
    def path(self) -> KeyPath:
        return tuple(step.key for step in self.steps)

    @classmethod
    def parse(cls, key: str, words: Sequence[str]) -> Self:
        """Reads a key such as `codeModels[0].modelName`, and the words by the type that it takes."""
        steps = _steps(key)
        path, kind = tuple(step.key for step in steps), steps[-1].annotation
        value = _value(dotted(path), kind, words)
        if dotted(path) == CHECK and value and (problem := why_no_command(value)):
            raise UsageError(f"{CHECK} {problem}")
        if path == ("model",) and value and value.lower().endswith(".gguf") and os.path.exists(value):
            value = _from_here(value, path)
        normaliser = Normaliser(_from_here)
        value = normaliser.normalise(value, kind, path)
        for unknown in normaliser.unknown:
            raise _no_setting(unknown.path, unknown.suggestion)
        return cls(tuple(steps), value)

    def shown(self, value: Any) -> Any:
        """Returns a value of this setting with its secrets masked."""
        return masked(value, any(map(holds_secret, self.path)))

    def save(self, file: Path) -> Saved:
        """Writes the value if the file is valid with it. Through a link, it writes the link's target."""
        target = Path(os.path.realpath(file))
        with locked(user_data_dir() / "config.lock"):
            if status := target.stat() if os.path.lexists(target) else None:
                old, mode = read_regular(target), stat.S_IMODE(status.st_mode)
            else:
                old, mode = f"configVersion: {CONFIG_VERSION}\n".encode(), 0o600
            if status and not (mode & stat.S_IWUSR and os.access(target, os.W_OK)):
                raise UsageError(f"{target} is read-only. Make it writable, or edit what it is made from.")
            try:
                new = with_value(old, str(file), self.steps, self.value)
                MergedLayers([file_layer("user", file, decode_document(new), None)]).validate()
            except ConfigError as error:
                raise ConfigError(f"{error}\nNothing was written.") from None
            replaced = value_at(parse_yaml(decode_document(old), str(file)).data, self.steps)
            self._refuse_to_drop_keys(replaced)
            made_private = bool(mode & 0o077) and self.shown(self.value) != self.value
            write_atomically(target, new)
            if status:
                with suppress(PermissionError):  # Only root can give a file away.
                    os.chown(target, status.st_uid, status.st_gid)
            target.chmod(mode & 0o700 if made_private else mode)
        return Saved(replaced, made_private)

    def _refuse_to_drop_keys(self, replaced: Any) -> None:
        """Layers merge key by key, so nobody expects a typed map to remove the file's other keys."""
        if dropped := next(_missing_keys(replaced, self.value, self.path), None):
            raise UsageError(
                f"This would remove {dotted(dropped)}. Set one key at a time, or first empty the section: "
                f"llmfun config set {shlex.quote(dotted(self.path))} ''"
            )


def _missing_keys(old: Any, new: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(old, dict) and isinstance(new, dict):
        given = {fold(key): value for key, value in new.items()}
        for key, value in old.items():
            if fold(key) in given:
                yield from _missing_keys(value, given[fold(key)], (*path, key))
            elif value is not None:
                yield (*path, key)


def _steps(key: str) -> list[Step]:
    steps: list[Step] = []
    for word in re.sub(r"\[(\d+)\]", r".\1", key).split("."):
        kind = steps[-1].annotation if steps else Config
        if not (step := step_into(kind, word)):
            path = (*(step.key for step in steps), word)
            if item_type(kind):
                raise UsageError(f"{dotted(path[:-1])} is a list. Set it whole, or name an item, as in [0].")
            raise _no_setting(path, nearest(word, [key for one in models_in(kind) for key in fields_of(one)]))
        steps.append(step)
    return steps


def _no_setting(path: KeyPath, close: str | None) -> UsageError:
    word = str(path[-1])
    meant = [dotted((*home, key)) for home, key in homes_of(Config, word)]
    meant = meant or ([dotted((*path[:-1], close))] if close else [])
    advice = f"Did you mean {' or '.join(meant)}?" if meant else _HOW_TO_LIST
    return UsageError(f"{dotted(path) or 'An empty key'} is not a setting. {advice}")


def _value(key: str, kind: Any, words: Sequence[str]) -> Any:
    item, text = item_type(kind), words[0]
    if len(words) > 1:
        if not item:
            raise UsageError(f"{key} takes one value. Put it in quotes, and any flags before the key.")
        if any(word.startswith("-") for word in words):
            raise UsageError("Put flags before the key. Write a list of options in brackets: '[-e, CI=1]'.")
        return [_scalar(word, item) for word in words]
    if not text.strip():
        return None
    if text.lstrip()[0] in "[{" and not _is_text(kind):
        return parse_yaml(text, f"The value of {key}").data
    if item and not re.search(r"[\s,]", text):  # Otherwise, the setting's own rule splits it.
        return [_scalar(text, item)]
    return text if item or value_type(kind) else _scalar(text, kind)


def _is_text(kind: Any) -> bool:
    return all(one in (str, Path, type(None)) or get_origin(one) is Literal for one in alternatives(kind))


def _scalar(text: str, kind: Any) -> object:
    if bool in alternatives(kind):
        with suppress(ValidationError):
            return TypeAdapter(bool).validate_python(text)
    return text if _is_text(kind) else plain_value(text)


def _from_here(path: str, _: KeyPath) -> str:
    """Makes a typed path absolute, since in the file it would start from the file's folder."""
    return path if path.startswith(("~", "@{")) else os.path.abspath(path)
