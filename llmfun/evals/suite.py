"""Reads what a skill is evaluated on: its own prompt cases, the standard evals.json, and trigger sets."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from llmfun.config.problems import explain
from llmfun.config.prompts import Prompts
from llmfun.config.schema import Config
from llmfun.config.shapes import fold, nearest
from llmfun.errors import ConfigError, UsageError
from llmfun.project.paths import flaw, is_under, listed
from llmfun.skills.cases import Case, LoadedCase, load_case, written_files
from llmfun.skills.files import SkillFile, case_files, read_part
from llmfun.skills.skill import Skill, is_skill_file, read_skill_text
from llmfun.text import RepeatedKey, paste_advice, shorten, without_repeats

EVALS_FILE = "evals/evals.json"
MAX_ITEMS = 1000
_TRIGGER_NAME = re.compile(r"trigger|queries|eval.set", re.IGNORECASE)
_STATEMENT_KEYS = ("text", "description", "assertion", "expectation", "criterion", "check")
_KNOWN_KEYS = (
    "id name evalname description prompt task expectedoutput files expectations assertions "
    "setup check timeout"
)


@dataclass(frozen=True)
class Query:
    text: str
    should_trigger: bool


@dataclass
class Suite:
    cases: list[LoadedCase] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def trigger_files(skill: Skill) -> list[Path]:
    """Returns the trigger sets in the skill's folder. The standard gives them no fixed name."""
    if not skill.folder:
        return []
    named = [path for path in skill.folder.glob("evals/*.json") if _TRIGGER_NAME.search(path.stem)]
    return sorted([*named, *skill.folder.glob("eval_queries.json")])


def read_cases(skill: Skill, config: Config, suite: Suite) -> None:
    own = [load_case(skill, file, config) for file in case_files(skill)]
    suite.cases += [case for case in own if case.spec.prompt]
    if scripts := [case.name for case in own if case.spec.script]:
        suite.notes.append(
            f"These cases run a script and no model, so only `skills test` runs them: {listed(scripts)}."
        )
    if skill.folder and (file := skill.folder / EVALS_FILE).exists():
        files, unknown = read_part(skill, skill.folder, config), set[str]()
        for where, item in _items(file, skill.project or skill.folder, "evals"):
            suite.cases.append(_case(item, where, files, Prompts(config.prompt_dir), len(suite.cases) + 1))
            unknown |= {key for key in item if fold(key) not in _KNOWN_KEYS.split()}
        if unknown:
            suite.notes.append(f"These keys of {EVALS_FILE} have no effect: {listed(sorted(unknown))}.")
    for name, count in Counter(case.name for case in suite.cases).items():
        if count > 1:
            raise ConfigError(
                f"{count} cases of {skill.name} are named {name}. Give each its own id or name."
            )
    if leaky := [case.name for case in suite.cases if any(map(is_skill_file, case.inputs))]:
        suite.notes.append(f"The baseline can read SKILL.md too, as it is an input of {listed(leaky)}.")


def read_queries(files: Sequence[Path], boundary: Path | None, suite: Suite) -> None:
    wanted = {query.text: query.should_trigger for query in suite.queries}
    for where, item in (
        each for file in files for each in _items(file, boundary, "queries", "evals", "cases")
    ):
        fields = _folded(item, where)
        text, answer = (
            fields.get("query", fields.get("prompt")),
            str(fields.get("shouldtrigger")).strip().lower(),
        )
        if not isinstance(text, str) or not text.strip():
            raise ConfigError(
                f'{where} has no query. Write it as {{"query": "...", "should_trigger": true}}.'
            )
        if answer not in ("true", "false"):
            raise ConfigError(f"{where}: should_trigger must be true or false.")
        if wanted.setdefault(text, answer == "true") != (answer == "true"):
            raise ConfigError(f"{where} repeats a query with the opposite should_trigger. Remove one.")
    suite.queries = [Query(*each) for each in wanted.items()]


def choose(suite: Suite, names: Sequence[str]) -> None:
    known = [case.name for case in suite.cases]
    if unknown := [name for name in names if name not in known]:
        guess = f" Did you mean {close}?" if (close := nearest(unknown[0], known)) else ""
        raise UsageError(
            f"There is no prompt case {unknown[0]}.{guess} There are: {listed(known, 20) or 'none'}."
        )
    suite.cases = [case for case in suite.cases if case.name in names]


def _items(file: Path, boundary: Path | None, *keys: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the objects of a file's list, each with its place. The list may stand alone, or under a key."""
    data = _parse(file, read_skill_text(file, boundary))
    if isinstance(data, dict):
        fields = _folded(data, str(file))
        data = next((fields[key] for key in keys if key in fields), None)
    if not isinstance(data, list):
        raise ConfigError(f'{file} has no list of {keys[0]}. Write it as {{"{keys[0]}": [...]}}.')
    if len(data) > MAX_ITEMS:
        raise ConfigError(f"{file} passes the limit of {MAX_ITEMS:,} items. Shorten it.")
    for number, item in enumerate(data, 1):
        if not isinstance(item, dict):
            raise ConfigError(f"{file}, item {number} is not an object. Write it between {{ and }}.")
        yield f"{file}, item {number}", item


def _parse(file: Path, text: str) -> Any:
    if not text.strip("\ufeff \n"):
        raise ConfigError(f"{file} is empty. Fill it in, or remove it.")
    try:
        return json.loads(text.lstrip("\ufeff"), object_pairs_hook=without_repeats, strict=False)
    except RepeatedKey as error:
        key = shorten(error.key, 60)
        raise ConfigError(f"{file} has the key {key} twice in one object. Remove one.") from None
    except json.JSONDecodeError as error:
        advice = (
            paste_advice(text)
            or " JSON needs straight double quotes, and has no comments or trailing commas."
        )
        raise ConfigError(
            f"{file}, line {error.lineno}: this is not valid JSON ({error.msg}).{advice}"
        ) from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{file} nests too deeply, or has too long a number. Simplify it.") from None


def _folded(item: dict[str, Any], where: str) -> dict[str, Any]:
    if len({fold(key) for key in item}) < len(item):
        raise ConfigError(f"{where} gives a key in two spellings. Remove one.")
    return {fold(key): value for key, value in item.items() if value is not None}


def _case(
    item: dict[str, Any], where: str, files: dict[str, SkillFile], prompts: Prompts, number: int
) -> LoadedCase:
    fields = _folded(item, where)
    prompt, expected = (
        fields.get("prompt", fields.get("task")),
        "\n".join(_statements(fields.get("expectedoutput"), where)),
    )
    if not isinstance(prompt, str) or not prompt.strip():
        raise ConfigError(f"{where} has no prompt. Give it the task, as one text.")
    statements = [
        *_statements(fields.get("expectations"), where),
        *_statements(fields.get("assertions"), where),
    ]
    if not (statements or fields.get("check")):
        if not expected:
            raise ConfigError(f"{where} cannot be graded. Give it assertions, an expected_output or a check.")
        statements, expected = [expected], ""
    texts, inputs = _inputs(fields.get("files", []), files, where)
    if unnamed := [path for path in (*texts, *inputs) if path not in prompt]:
        prompt += "\n\n" + prompts.render("eval/FILES.md", files=listed(unnamed, 20))
    data: dict[str, Any] = {key: fields[key] for key in ("setup", "check", "timeout") if key in fields}
    data |= {"prompt": prompt, "files": texts, "expectations": list(dict.fromkeys(statements))}
    try:
        spec = Case.model_validate(data)
    except ValidationError as error:
        raise explain(error, data, lambda _: where) from None
    name = next((str(fields[key]).strip() for key in ("name", "evalname", "id") if key in fields), "")
    return LoadedCase(shorten(name, 100) or str(number), spec, inputs | written_files(spec), expected)


def _statements(value: Any, where: str) -> list[str]:
    """Reads texts, or objects that hold one, which is how many published files give each an id."""
    texts = []
    for item in value if isinstance(value, list) else [] if value is None else [value]:
        if isinstance(item, dict):
            fields = _folded(item, where)
            item = next((fields[key] for key in _STATEMENT_KEYS if isinstance(fields.get(key), str)), item)
        if not isinstance(item, str):
            raise ConfigError(
                f"{where}: {shorten(json.dumps(item), 80)} is not a statement. Write a sentence for the "
                "judge, or give the case a `check`, which is a shell command."
            )
        texts += [item.strip()] if item.strip() else []
    return texts


def _inputs(
    value: Any, files: dict[str, SkillFile], where: str
) -> tuple[dict[str, Any], dict[str, SkillFile]]:
    """Returns the files whose text is given in place, and those that are named, at the paths as written."""
    if isinstance(value, dict):
        return value, {}
    texts, inputs = {}, dict[str, SkillFile]()
    for item in value if isinstance(value, list) else [value]:
        fields = _folded(item, where) if isinstance(item, dict) else {"path": item}
        if not isinstance(path := fields.get("path", fields.get("name")), str):
            raise ConfigError(f"{where}: each of files must be a path in the skill's folder.")
        if "content" in fields:
            texts[path] = fields["content"]
        else:
            inputs |= _named(posixpath.normpath(path.strip().replace("\\", "/")), files, where)
    return texts, inputs


def _named(path: str, files: dict[str, SkillFile], where: str) -> dict[str, SkillFile]:
    if problem := flaw(path):
        raise ConfigError(f"{where}: the file {path} cannot be used, as {problem}. Put it in evals/files.")
    for base in ("", "evals/", "evals/files/"):
        if is_under(EVALS_FILE, base + path):
            raise ConfigError(
                f"{where}: {path} would show the agent the answers. Name the input files alone."
            )
        if found := {
            name.removeprefix(base): file for name, file in files.items() if is_under(name, base + path)
        }:
            return found
    raise ConfigError(f"{where}: the skill's folder has no file {path}. Add it, or correct the path.")
