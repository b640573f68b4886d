"""Reads a JSON Lines task list leniently. Every line is checked before any task runs."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from llmfun import logs
from llmfun.batch.tasks import BatchTask
from llmfun.config.guards import CHECK, HIDE, PROTECT, VERIFY, guard_meant, guard_named, why_no_command
from llmfun.config.problems import explain
from llmfun.config.shapes import fields_of, nearest, spellings_of
from llmfun.config.shapes import fold as fold_key
from llmfun.errors import UsageError
from llmfun.safefs import fold as fold_name
from llmfun.text import decode_document, paste_advice

MAX_LIST_BYTES = 64 << 20
_MAX_REPORTED = 20
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_LISTS = ("setupCommands", "packages", "services", "expose")
_SWITCHES = ("setup", "allowTestChanges", "receipt")
_CHECK_KEYS = ("check", "protect", "allowTestChanges", "attempts", "receipt")
# Only these keys refuse a near miss. The rest are too like a data set's own, such as `model_id`.
_BASIC_KEYS = ("id", "project", "prompt", "image", "verify", "maxSteps", "maxTokens", "maxTime")
# A data set may have columns of these names, so a value of another shape is ignored. Each key has a pattern
# for the texts that it takes, and the shape in words.
_ANY_TEXT, _NO_TEXT = "(?s).+", "(?!)"
_SHAPES = {
    "attempts": (r"[1-9][0-9]*(\.0*)?", "a positive whole number"),
    "receipt": (r"true|false|yes|no|.*\.json", "true or false"),
    "setup": ("true|false|yes|no|on|off|[tfyn01]", "true or false"),
    "ref": (r"\S+", "a branch, tag or commit"),
    "model": (_ANY_TEXT, "a model's name"),
    "reasoningEffort": ("none|off|minimal|low|medium|(x.?)?high|max", "a level of --effort"),
    "environment": (r"[^\s=]+", "an environment's name"),
    "inputs": (_NO_TEXT, "an object of texts"),
    "outputSchema": (_NO_TEXT, "the schema itself, as an object"),
    **dict.fromkeys(_LISTS, (_ANY_TEXT, "a text or a list of texts")),
}
# These are the user's to give. Ignoring one on a line grants nothing.
_FLAGS_ONLY = {
    fold_key(flag): f"--{flag}"
    for flag in (
        *("allow-net", "pass-env", "in-place", "allow-host-environment", "trusted-config"),
        *("base-url", "instructions-from"),
    )
}
_RENAME = "If it is a column of your data set, rename it."
_PLURALS = {fold_key(key.removesuffix("s")): fold_key(key) for key in _LISTS}  # Flags are in the singular.
_SYNONYMS = _PLURALS | {"env": "environment", "gitref": "ref"}
_EXAMPLE = '{"id": "fix-1", "project": "repos/app", "prompt": "Fix the failing test."}'


class TaskList:
    """The tasks in a JSON Lines file. Lines that name no project use `default_project`."""

    def __init__(self, path: Path, default_project: Path | None = None) -> None:
        self.path = path
        self.tasks: list[BatchTask] = []
        self._default = {"project": os.path.abspath(default_project)} if default_project else {}
        self._lines: dict[str, int] = {}
        self._ignored_keys: dict[str, str] = {}  # Each with a hint in brackets, or "".
        is_pipe = not os.path.isfile(path) or path.is_relative_to("/dev")
        self._folder = Path.cwd() if is_pipe else path.absolute().parent
        self._parse(_read(path))

    def project_of(self, task: BatchTask) -> Path:
        """Returns the task's folder. A relative path starts from the list's folder, as in a settings file."""
        return Path(os.path.realpath(self._folder / os.path.expanduser(task.project)))

    def where(self, task: BatchTask) -> str:
        return f"{self.path}, line {self._lines[fold_name(task.id)]}"

    def _parse(self, text: str) -> None:
        problems = []
        # Not `splitlines`, which also breaks at characters that a JSON string may hold.
        for number, line in enumerate(text.split("\n"), 1):
            try:
                if (line := line.lstrip("\ufeff").strip()) and not line.startswith(("#", "//")):
                    self._add(self._task(line, f"{self.path}, line {number}"), number)
            except UsageError as error:
                problems.append(str(error))
        refuse(problems)
        if not self.tasks:
            raise UsageError(f"{self.path} holds no tasks. Write one on each line, such as {_EXAMPLE}")
        if self._ignored_keys:
            keys = ", ".join(key + hint for key, hint in sorted(self._ignored_keys.items()))
            logs.warning(f"{self.path}: these keys have no effect: {keys}.")

    def _task(self, line: str, where: str) -> BatchTask:
        pairs = _flattened(_json_object(line, where))
        values = self._default | self._known_values(pairs, where)
        if "outputSchema" in values:
            values["outputSchema"] = _schema_in(line, where)
        if "environment" in values and "image" in values:
            raise UsageError(f"{where}: environment and image cannot be used together. Remove one.")
        try:
            return BatchTask.model_validate(values)
        except ValidationError as error:
            raise explain(error, values, lambda _: where) from None

    def _known_values(self, pairs: Iterable[tuple[str, Any]], where: str) -> dict[str, Any]:
        """Returns the values of known keys, skipping blank ones such as a spreadsheet's empty cells."""
        values: dict[str, Any] = {}
        for written, value in pairs:
            folded = fold_key(written.replace(" ", ""))
            key = spellings_of(BatchTask).get(_SYNONYMS.get(folded, folded))
            if key is None:
                self._ignore(written, value, where)
            elif key in _SHAPES and not _has_our_shape(key, value):
                self._ignored_keys[written] = f" (where it is not {_SHAPES[key][1]})"
            elif key in values:
                raise UsageError(f"{where}: {key} is given twice. Remove one.")
            elif key == "check" and value is not None and (problem := why_no_command(value)):
                raise UsageError(f"{where}: check {problem} {_RENAME}")
            elif key == "inputs" and isinstance(value, _Pairs):
                values[key] = _inputs(value, where)
            elif key == "outputSchema" and isinstance(value, _Pairs):
                values[key] = dict(value)
            elif _is_switch_or_list(key, value):
                values[key] = value
            elif not isinstance(value, str | None):
                advice = _RENAME if key in _CHECK_KEYS else "Correct it or remove it."
                raise UsageError(f"{where}: {key} must be text or a number. {advice}")
            elif value and (odd := _NOT_TEXT.search(value)):
                raise UsageError(f"{where}: {key} holds {odd[0]!a}, which is not text. Remove it.")
            elif value and value.strip():
                values[key] = value if key == "prompt" else value.strip()
        return values

    def _ignore(self, key: str, value: object, where: str) -> None:
        """Ignores an unknown key, as data sets have many. Refuses a typo, which could disable a check."""
        folded = fold_key(key.replace(" ", ""))
        if folded == "maxcost" and value not in (None, ""):  # To ignore this one would overspend.
            raise UsageError(f"{where}: a line cannot set {key}. Give --max-cost for the batch. {_RENAME}")
        paths = [(key, inner) for inner, _ in value] if isinstance(value, _Pairs) else []
        guards = {guard_named(path): ".".join(path) for path in ((key,), *paths)}
        if "hide" in guards.get(HIDE, "").lower():  # A data set may well have a column named `hidden`.
            raise UsageError(f"{where}: a task cannot hide files. Set {HIDE} in the settings instead.")
        inside = value if isinstance(value, _Pairs) and fold_key(key) in ("agent", "settings") else ()
        for name, given in ((key, value), *inside):
            if given not in (None, "") and (meant := guard_meant([name], given)) in (CHECK, PROTECT):
                meant = meant.partition(".")[2]
                raise UsageError(f"{where}: {key} is not a known key. Did you mean {meant}? {_RENAME}")
        if meant := "verify" if VERIFY in guards else nearest(key, _BASIC_KEYS, cutoff=0.75):
            raise UsageError(f"{where}: {key} is not a known key. Did you mean {meant}?")
        if key not in self._ignored_keys:
            self._ignored_keys[key] = _hint(folded)

    def _add(self, task: BatchTask, number: int) -> None:
        if (first := self._lines.setdefault(fold_name(task.id), number)) != number:
            raise UsageError(
                f"{self.path}, line {number}: the id {task.id} is a duplicate of the one on line {first}. "
                "Ids name folders, so they must differ in more than letter case."
            )
        if not os.path.isdir(self.project_of(task)):
            raise UsageError(
                f"{self.where(task)}: the project {task.project} is not a folder. "
                f"A relative path starts from {self._folder}."
            )
        self.tasks.append(task)


def _is_switch_or_list(key: str, value: object) -> bool:
    """Returns True if the value is a switch or a list of texts, and the key takes one."""
    if isinstance(value, list) and not isinstance(value, _Pairs) and key in (*_LISTS, "protect"):
        return all(isinstance(item, str) and not _NOT_TEXT.search(item) for item in value)
    return isinstance(value, bool) and key in _SWITCHES


def _has_our_shape(key: str, value: object) -> bool:
    """Returns True if the value is blank, or of a kind that this key of `_SHAPES` takes."""
    if isinstance(value, str):
        return not value.strip() or bool(re.fullmatch(_SHAPES[key][0], value.strip(), re.IGNORECASE))
    if isinstance(value, _Pairs):
        are_texts = all(isinstance(text, str | None) for _, text in value)
        return key == "outputSchema" or (key == "inputs" and are_texts)
    return value is None or _is_switch_or_list(key, value)


def _hint(folded: str) -> str:
    """Returns what the warning adds about an unknown key, in brackets, or ""."""
    if flag := _FLAGS_ONLY.get(folded):
        return f" (only {flag} sets that, for the whole batch)"
    meant = "reasoningEffort" if folded == "effort" else nearest(folded, fields_of(BatchTask), cutoff=0.75)
    return f" (did you mean {meant}?)" if meant else ""


def _inputs(value: "_Pairs", where: str) -> dict[str, str]:
    texts = dict(value)
    if len(texts) < len(value):
        raise UsageError(f"{where}: two inputs have the same name. Rename one.")
    if odd := _NOT_TEXT.search("".join(name + (text or "") for name, text in texts.items())):
        raise UsageError(f"{where}: inputs holds {odd[0]!a}, which is not text. Remove it.")
    return {name: text for name, text in texts.items() if text}


def _schema_in(line: str, where: str) -> object:
    """Parses the line again, as in a schema a number must stay a number."""
    try:
        pairs = json.loads(line).items()
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where}: outputSchema cannot be read ({error}). Correct it.") from None
    named = (value for key, value in pairs if fold_key(key.replace(" ", "")) == "outputschema")
    return next((value for value in named if isinstance(value, dict)), "")


def refuse(problems: list[str]) -> None:
    """Raises one `UsageError` for all the problems, if there are any."""
    if problems:
        rest = [f"There are {len(problems) - _MAX_REPORTED} more."] if problems[_MAX_REPORTED:] else []
        raise UsageError("\n".join([*problems[:_MAX_REPORTED], *rest, "No task was started."]))


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_LIST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"The task list {path} cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > MAX_LIST_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_LIST_BYTES >> 20} MiB. Split it.")
    text = decode_document(data)
    if text.lstrip().startswith(("[", "{\n")):
        raise UsageError(
            f"{path} is JSON, but a task list is JSON Lines: each task whole on one line, as {_EXAMPLE} "
            "`jq -c '.[]'` converts an array, and `jq -c .` indented objects."
        )
    return text


class _Pairs(list[tuple[str, Any]]):
    """A JSON object that keeps repeated keys."""


def _json_object(line: str, where: str) -> _Pairs:
    """Parses one line. Numbers stay as they were written, so that the ids 1.1 and 1.10 differ."""
    try:
        value = json.loads(
            line, object_pairs_hook=_Pairs, parse_int=str, parse_float=str, parse_constant=lambda _: None
        )
    except json.JSONDecodeError as error:
        advice = paste_advice(line[error.pos : error.pos + 3])
        raise UsageError(
            f"{where}: this is not valid JSON ({error.msg}: column {error.colno}).{advice}"
        ) from None
    except RecursionError:
        raise UsageError(
            f"{where}: this is nested too deeply. Remove the keys that are not needed."
        ) from None
    if not isinstance(value, _Pairs):
        raise UsageError(f"{where}: a task must be a JSON object, such as {_EXAMPLE}")
    return value


def _flattened(pairs: _Pairs) -> Iterable[tuple[str, Any]]:
    """Lifts the budgets out of a `budget` object, in which their `max` prefix is optional."""
    for key, value in pairs:
        if fold_key(key) in ("budget", "budgets") and isinstance(value, _Pairs):
            yield from ((f"max{fold_key(name).removeprefix('max')}", limit) for name, limit in value)
        else:
            yield key, value
