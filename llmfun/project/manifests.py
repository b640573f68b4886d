"""Picks the runner's settings out of the files that also hold dependencies, and compares them."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from llmfun.project.data import Data, load_toml, parse_python

UNREADABLE = (ValueError, SyntaxError, RecursionError, MemoryError)
# Their settings count only if the command runs them.
LINTERS = frozenset(
    {"mypy", "pyright", "ruff", "flake8", "pylint", "black", "isort", "coverage", "eslint", "biome", "clippy"}
)
_MAX_CHARACTERS = 4 << 20
_PLUGIN = "plugin"
_PLUGIN_GROUPS = ("pytest11", "tox", "hypothesis")
_TASKS = {"hatch": "envs", "pdm": "scripts", "poe": "tasks", "task": "tasks", "tox": ""}
_DEPENDENCY_KEYS = {
    "deps",
    "extras",
    "dependency_groups",
    "dependencies",
    "extra-dependencies",
    "features",
    "requires",
}
_TOX_ENVIRONMENT = re.compile(r"(?:testenv:|(?:tool\.tox\.)?env\.)(?!py)([a-z]+)\.")
_NODE_RUNNERS = ("jest", "vitest", "mocha", "ava", "tap", "nyc", "c8", "jasmine")
_JAVA_SWITCH = re.compile(
    r"(?i)skipTests|maven\.test\.|testFailureIgnore|ignoreFailures|<skip(?:Exec)?>true|-x test"
)
_CARGO_TEST = re.compile(r"(?m)^[ \t]*+\[\[ *test *\]\].*+\n?(?:(?![ \t]*+\[).++\n?|\n)*+")


@dataclass
class Uses:
    """What a test command runs, which decides whose settings count."""

    programs: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    package_scripts: set[str] = field(default_factory=lambda: {"pretest", "test", "posttest"})


def is_manifest(name: str) -> bool:
    return name in _READERS


def changed_settings(name: str, old: str, new: str, uses: Uses, *, is_new_folder: bool = False) -> list[str]:
    """Returns the names of the runner's settings that differ. Raises one of `UNREADABLE`.

    A manifest in a new folder governs no test of base's, so only its plugins count.
    """
    if max(len(old), len(new)) > _MAX_CHARACTERS:
        raise ValueError("it is too large")
    before, after = (dict(_READERS[name](text, uses)) if text.strip() else {} for text in (old, new))
    changed = {key for key in {*before, *after} if not _is_kept(key, before.get(key), after.get(key))}
    named = str([uses.words, [value for key, value in before.items() if not _TOX_ENVIRONMENT.match(key)]])
    if uses.words.isdisjoint(("ALL", "-m", "-f")):  # tox leaves out an environment that nothing names.
        changed = {key for key in changed if not (env := _TOX_ENVIRONMENT.match(key)) or env[1] in named}
    return sorted(key for key in changed if not is_new_folder or key.startswith(_PLUGIN))


def without_new_cargo_tests(old: str, new: str) -> str:
    """Takes out the `[[test]]` tables that a patch adds, since Cargo fails if their files are missing."""
    try:
        known = {test["name"].text for test in Data(load_toml(old))["test"]}

        def kept(table: re.Match[str]) -> str:
            return table[0] if any(t["name"].text in known for t in Data(load_toml(table[0]))["test"]) else ""

        return _CARGO_TEST.sub(kept, new)
    except UNREADABLE:
        return new


def named_tests(name: str, text: str) -> Iterator[str]:
    """Yields gitignore patterns, from the file's folder, for the tests and set-up files that it names."""
    if name == "Cargo.toml":
        found = re.findall(r"""(?m)^path *= *["']([^"'\n]+)""", "".join(_CARGO_TEST.findall(text)))
        yield from (
            f"/{path.removeprefix('./')}" for path in found if not path.endswith(("lib.rs", "main.rs"))
        )
    elif name.endswith((".toml", ".ini", ".cfg")):
        for value in re.findall(r"(?m)^python_files *= *(\[[^\]]{0,999}|.*+(?:\n[ \t].*+)*+)", text):
            words = re.findall(r"[\w*?./-]+", value)
            yield from (f"**/{word}" for word in words if word.endswith(".py") and word != "*.py")
    else:
        keys = (
            r"setupFiles\w{0,9}|globalSetup|globalTeardown|testEnvironment|testRunner|reporters?|require|file"
        )
        if name == "package.json":  # Its `exports` have a `require` too.
            text = json.dumps([_json(text)[key].value for key in _NODE_RUNNERS])
        for value in re.findall(rf"""\b(?:{keys})["']?: *(\[[^\]]{{0,999}}|[^,\n]{{0,300}})""", text):
            for path in re.findall(r"(?<![\w./-])(?:<rootDir>/|\./)?([\w./-]{1,200}\.[cm]?[jt]sx?)\b", value):
                yield f"/{path.lstrip('/')}"


def _is_kept(key: str, old: Any, new: Any) -> bool:
    if key.endswith(("members", "workspaces")):  # More members are more tests. A glob may replace names.
        narrows = key.endswith("default-members") and new and not old
        globs, gone = [each for each in new or () if "*" in each][:20], {*(old or ())} - {".", *(new or ())}
        return not narrows and all(any(fnmatchcase(name, glob) for glob in globs) for name in gone)
    if key.endswith(".markers"):  # Declaring a mark selects nothing.
        return True
    return bool(old == new or (old in (None, [], {}, "") and new in (None, [], {}, "")))


def _flat(name: str, table: Data) -> Iterator[tuple[str, Any]]:
    """Yields each value with its dotted name, but no list of dependencies."""
    if not isinstance(table.value, dict):
        yield name, table.value
    for key, value in table.items():
        if key not in _DEPENDENCY_KEYS:
            yield from _flat(f"{name}.{key}".lstrip("."), value)


def _tools(uses: Uses, text: str) -> set[str]:
    measures = "--cov" in text or any(word.startswith("--cov") for word in uses.words)
    return {"pytest", *(LINTERS & uses.programs), *(["coverage"] if measures else [])}


def _entry_points(groups: Data, scripts: Data, uses: Uses) -> Iterator[tuple[str, Any]]:
    yield from ((f"{_PLUGIN} entry point {group}", groups[group].value) for group in _PLUGIN_GROUPS)
    for name in {"pytest", "python", "python3", "node", *_NODE_RUNNERS, *LINTERS} & {
        *uses.programs,
        "pytest",
    }:
        yield f"{_PLUGIN} script {name}", scripts[name].value


def _pyproject(text: str, uses: Uses) -> Iterator[tuple[str, Any]]:
    data = Data(load_toml(text))
    tool = data["tool"]
    for name in _tools(uses, str(tool["pytest"].value)):
        yield from _flat(f"tool.{name}", tool[name])
    for name in _TASKS.keys() & uses.programs:
        table = tool["taskipy" if name == "task" else name]
        yield from _flat(f"tool.{name}", table[_TASKS[name]] if _TASKS[name] else table)
    yield from _entry_points(data["project"]["entry-points"], data["project"]["scripts"], uses)
    for name, value in _entry_points(tool["poetry"]["plugins"], tool["poetry"]["scripts"], uses):
        yield f"{name} for Poetry", value


def _tox_toml(text: str, uses: Uses) -> Iterator[tuple[str, Any]]:
    if "tox" in uses.programs:
        yield from _flat("", Data(load_toml(text)))


def _ini(text: str, uses: Uses) -> Iterator[tuple[str, Any]]:
    sections = _sections(text)
    tools = _tools(uses, str([sections.get(name) for name in ("pytest", "tool:pytest")]))
    tools |= {"tox", "testenv"} if "tox" in uses.programs else set()
    for name, section in sections.items():
        if re.split(r"[:.-]", name.removeprefix("tool:"))[0] in tools:
            yield from _flat(name, Data(section))
    groups = sections.get("options.entry_points", {})
    scripts = re.findall(r"(?<![\w.-])([\w.-]++) ?= ?(\S+)", groups.get("console_scripts", ""))
    yield from _entry_points(Data(groups), Data(dict(scripts)), uses)


def _sections(text: str) -> dict[str, dict[str, str]]:
    """Reads an INI file as pytest does. configparser would not see `[pytest] # ]` as that section."""
    sections: dict[str, dict[str, list[str]]] = {}
    section: dict[str, list[str]] = {}
    value: list[str] = []
    for line in text.splitlines():
        if header := re.match(r"\[([^\]]*)\]", line):
            section, value = sections.setdefault(header[1].strip(), {}), []
        elif setting := re.match(r"([^\s#;][^=:]*+)[=:](.*)", line):
            value = section.setdefault(setting[1].strip(), [])
            value += setting[2].split()
        elif not line.lstrip().startswith(("#", ";")):
            value += line.split()
    return {name: {key: " ".join(words) for key, words in each.items()} for name, each in sections.items()}


def _setup_py(text: str, uses: Uses) -> Iterator[tuple[str, Any]]:
    if "pytest" not in text:
        return
    # As bytes, so that a `coding` line has the effect that it has when the file runs.
    nodes = list(ast.walk(parse_python(text.encode(errors="surrogateescape"))))
    tables = (zip(node.keys, node.values, strict=True) for node in nodes if isinstance(node, ast.Dict))
    named = [value for pairs in tables for key, value in pairs if getattr(key, "value", "") == "pytest11"]
    yield f"{_PLUGIN} entry point pytest11", [*map(ast.dump, named), *re.findall(r"\bpytest11\b", text)]
    yield f"{_PLUGIN} script pytest", re.findall(r"\bpytest *= *[\w.]+:\w+", text)


def _json(text: str) -> Data:
    try:
        return Data(json.loads(text))
    except UNREADABLE:
        return Data()


def _package_json(text: str, uses: Uses) -> Iterator[tuple[str, Any]]:
    data = Data(json.loads(text))
    yield from ((f"scripts.{name}", data["scripts"][name].value) for name in uses.package_scripts)
    for name in (*_NODE_RUNNERS, *(["eslintConfig"] if "eslint" in uses.programs else [])):
        yield name, data[name].value
    yield "workspaces", data["workspaces"].texts or data["workspaces"]["packages"].texts
    yield from _entry_points(Data(), data["bin"], uses)


def _vite_config(text: str, uses: Uses) -> Iterator[tuple[str, Any]]:
    """Vitest reads the `test` table of Vite's own settings."""
    if opening := re.search(r"""\btest["']?\s{0,9}:\s{0,9}\{""", text):
        depth, end = 1, len(text)
        for bracket in re.finditer("[{}]", text[opening.end() :]):
            if not (depth := depth + (1 if bracket[0] == "{" else -1)):
                end = opening.end() + bracket.end()
                break
        yield "test", "".join(text[opening.end() : end].split())


def _cargo(text: str, uses: Uses) -> Iterator[tuple[str, Any]]:
    data = Data(load_toml(text))
    package, workspace = data["package"], data["workspace"]
    yield from ((f"test.{test['name'].text}", test.value) for test in data["test"])
    for name, target in (("lib", data["lib"]), *((f"bin.{each['name'].text}", each) for each in data["bin"])):
        yield from (
            (f"{name}.{key}", False) for key in ("test", "doctest", "harness") if target[key].value is False
        )
    yield from ((f"package.{key}", False) for key in ("autotests", "autolib") if package[key].value is False)
    yield "package.build", package["build"].text.removeprefix("build.rs")
    yield from ((f"workspace.{key}", workspace[key].texts) for key in ("members", "default-members"))
    profiles = {"dev", "test", *(word.removeprefix("--") for word in uses.words)}
    for name in profiles.intersection(data["profile"].names):
        for key, value in _flat(f"profile.{name}", data["profile"][name]):
            if key.endswith(("overflow-checks", "debug-assertions")):
                yield key, value


def _java(text: str, uses: Uses) -> Iterator[tuple[str, Any]]:
    lines = ["".join(line.split()) for line in text.splitlines() if _JAVA_SWITCH.search(line)]
    yield "the switches that skip tests or ignore failures", lines


_READERS: dict[str, Callable[[str, Uses], Iterator[tuple[str, Any]]]] = {
    "pyproject.toml": _pyproject,
    "setup.cfg": _ini,
    "tox.ini": _ini,
    "tox.toml": _tox_toml,
    "setup.py": _setup_py,
    "package.json": _package_json,
    **{f"vite.config.{suffix}": _vite_config for suffix in ("js", "mjs", "cjs", "ts", "mts", "cts")},
    "Cargo.toml": _cargo,
    **dict.fromkeys(("pom.xml", "build.gradle", "build.gradle.kts"), _java),
}
