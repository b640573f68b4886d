"""Reads tox's settings, in INI or TOML form, for the environments that would run the tests."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from llmfun.project.data import Data
from llmfun.setup.files import ProjectFiles, load_ini
from llmfun.setup.shell import simple_commands

MAX_NAMES = 500
MAX_CANDIDATES = 20
_MAX_VALUE = 20_000
_MAX_DEPTH = 5
_CONDITION = re.compile(r"([\w{}!.,\s-]{1,200}):(?:\s+(.*))?")
_SUBSTITUTION = re.compile(r"\{([^{}]*)\}")
_REFERENCE = re.compile(r"\{\[([^\]]{1,200})\]([\w-]{1,100})\}")
_PYTHON_FACTOR = re.compile(r"(?:py|cpython)?(3)\.?([0-9]{1,2})")
_OTHER_PYTHON = re.compile(r"(?:pypy|graalpy|jython|py2|py3\.?[0-9]|[23]\.[0-9]).*")
# An environment with such a factor tests an unusual combination, or needs a server or a git host.
_UNUSUAL = re.compile(
    r"main|master|dev|devel|head|tip|latest|next|pre|nightly|min|minimum|minimal|lowest|oldest|no.+|mypy"
    r"|.+(?:main|master|dev)|typ(?:e|es|ing)|lint|docs?|integration|win.*|mysql.*|maria.*|postgres.*|pg.*|oracle"
)
_PLACES = {
    **dict.fromkeys(("toxinidir", "toxroot"), "."),
    **dict.fromkeys(("envpython", "basepython"), "python"),
    **dict.fromkeys(("envtmpdir", "envlogdir", "tempdir", "toxworkdir", "workdir"), "/tmp/tox"),
    "/": "/",
    ":": ":",
}


@dataclass(frozen=True)
class ToxEnvironment:
    """A substitution that only tox could make is left as `$_`."""

    source: str
    deps: tuple[str, ...]
    extras: tuple[str, ...]
    groups: tuple[str, ...]
    commands: tuple[tuple[str, ...], ...]
    variables: tuple[tuple[str, str], ...]
    folder: str


class Tox:
    def __init__(self, files: ProjectFiles) -> None:
        self.source, self._ini, self._toml = _settings(files)
        core = self._ini["tox"] or self._ini["tox:tox"]
        listed = core["envlist"].text or core["env_list"].text
        lines = [*_uncommented(listed[:_MAX_VALUE]), *(self._toml["env_list"] or self._toml["envlist"]).texts]
        self._names = list(islice((name for line in lines for name in _expand(line)), MAX_NAMES))
        sections = [name for name in self._ini.names if name.startswith("testenv:")][:MAX_NAMES]
        self._sections = {
            name: section for section in sections for name in _expand(section.removeprefix("testenv:"))
        }

    @property
    def pythons(self) -> list[str]:
        """The series that the environments are named for."""
        factors = (_PYTHON_FACTOR.fullmatch(factor) for name in self._names for factor in name.split("-"))
        return [f"{found[1]}.{found[2]}" for found in factors if found]

    def environments(self, python: str) -> Iterator[ToxEnvironment]:
        """Yields the environments that can run under a series of Python, the plainest first."""
        own = f"py{python.replace('.', '')}"
        names = [name for name in self._names if _suits(name, python)]
        # Where no environment is listed for this series, another one's still tells what the tests need.
        others = [name for name in reversed(self._names) if _PYTHON_FACTOR.match(name)]
        named = [
            name for name in ("test", "tests", "unit") if name in (*self._sections, *self._toml["env"].names)
        ]
        ordered = sorted(names, key=lambda name: (_oddness(name), not _PYTHON_FACTOR.search(name)))
        choices = [*ordered[:MAX_CANDIDATES], *sorted(others, key=_oddness)[:3], own, *named]
        for name in dict.fromkeys(choices) if self.source else ():
            yield self._from_toml(name) if self._toml else self._from_ini(name)

    def _from_ini(self, name: str) -> ToxEnvironment:
        sections = (self._ini[self._sections.get(name, "")], self._ini["testenv"])

        def lines(*keys: str) -> tuple[str, ...]:
            text = next((section[key].text for section in sections for key in keys if key in section), "")
            return tuple(_substitute(line, name) for line in self._lines(text, name, _MAX_DEPTH))

        def names(key: str) -> tuple[str, ...]:
            return tuple(re.findall(r"[\w.-]+", " ".join(lines(key))))

        assignments = (line.partition("=") for line in lines("setenv", "set_env"))
        return ToxEnvironment(
            self.source,
            deps=lines("deps"),
            extras=names("extras"),
            groups=names("dependency_groups"),
            commands=tuple(simple_commands("\n".join(lines("commands")))),
            variables=tuple((key.strip(), value.strip()) for key, _, value in assignments),
            folder="".join(lines("changedir", "change_dir")[:1]),
        )

    def _lines(self, text: str, name: str, depth: int) -> list[str]:
        """Returns the lines whose conditions hold, with references to other sections filled in."""
        kept, room = [], _MAX_VALUE
        for line in _uncommented(text[:_MAX_VALUE].replace("\\\n", " ")):
            if condition := _CONDITION.fullmatch(line):
                line = (condition[2] or "") if _holds(condition[1], name) else ""
            kept.append(line)

        def referred(reference: re.Match[str]) -> str:
            nonlocal room
            value = self._ini[reference[1]][reference[2].lower()].text
            room -= len(value) + 100
            return value if room > 0 else "$_"

        joined = "\n".join(filter(None, kept))
        if not depth or not _REFERENCE.search(joined):
            return joined.splitlines()
        return self._lines(_REFERENCE.sub(referred, joined), name, depth - 1)

    def _from_toml(self, name: str) -> ToxEnvironment:
        tables = (self._toml["env"][name], self._toml["env_run_base"])

        def value(key: str) -> Data:
            return next((table[key] for table in tables if key in table), Data())

        def words(items: Data) -> tuple[str, ...]:
            found = []
            for item in items:
                if item["replace"].text == "posargs":
                    found += [_substitute(text, name) for text in item["default"].texts]
                elif item["replace"].text == "ref":
                    found += self._referred(item["of"].texts).texts
                elif item.text.startswith("{posargs"):
                    found += _substitute(item.text, name).split()
                else:
                    found.append(_substitute(item.text or "$_", name))
            return tuple(found)

        variables = value("set_env").items()
        return ToxEnvironment(
            self.source,
            deps=words(value("deps")),
            extras=words(value("extras")),
            groups=words(value("dependency_groups")),
            commands=tuple(map(words, value("commands"))),
            variables=tuple((key, _substitute(item.text or "$_", name)) for key, item in variables),
            folder=_substitute(value("change_dir").text, name),
        )

    def _referred(self, keys: list[str]) -> Data:
        found = self._toml
        for key in keys[2:] if keys[:2] == ["tool", "tox"] else keys:
            found = found[key]
        return found


def _settings(files: ProjectFiles) -> tuple[str, Data, Data]:
    table = files.toml("pyproject.toml")["tool"]["tox"]
    for path in ("tox.ini", "setup.cfg"):
        if any(name.partition(":")[0] == "testenv" for name in files.ini(path).names):
            return path, files.ini(path), Data()
    if text := table["legacy_tox_ini"].text:
        return "pyproject.toml", files.parse("pyproject.toml", "tox's INI", lambda _: load_ini(text)), Data()
    if table:
        return "pyproject.toml", Data(), table
    return files.first("tox.toml"), Data(), files.toml("tox.toml")


def _uncommented(text: str) -> list[str]:
    return [re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip() for line in text.splitlines()]


def _expand(text: str) -> Iterator[str]:
    """Expands `py3{9,10}-a, lint` and `3.1{0-3}` into names."""
    for item in re.findall(r"(?:\{[^{}]*\}|[^,{}])+", text[:1000]):
        parts = _SUBSTITUTION.split("".join(item.split()))
        choices = [_choices(part) if index % 2 else [part] for index, part in enumerate(parts)]
        yield from filter(None, map("".join, islice(product(*choices), MAX_NAMES // 5)))


def _choices(text: str) -> list[str]:
    found: list[str] = []
    for choice in text.split(","):
        span = re.fullmatch(r"([0-9]{1,2})-([0-9]{1,2})", choice)
        found += map(str, range(int(span[1]), int(span[2]) + 1)) if span else [choice]
    return found


def _holds(condition: str, name: str) -> bool:
    factors = {*name.split("-"), "linux"}
    return any(
        all((factor.removeprefix("!") in factors) != factor.startswith("!") for factor in choice.split("-"))
        for choice in _expand(condition)
    )


def _suits(name: str, python: str) -> bool:
    own = {python, f"py{python}", f"py{python.replace('.', '')}"}
    return not any(_OTHER_PYTHON.fullmatch(factor) and factor not in own for factor in name.split("-"))


def _oddness(name: str) -> int:
    return sum(bool(_UNUSUAL.fullmatch(factor)) for factor in name.split("-"))


def _substitute(text: str, name: str) -> str:
    def replacement(found: re.Match[str]) -> str:
        key, _, rest = found[1].partition(":")
        if key == "posargs":
            return rest
        if key in ("env", "tty"):  # Only the default counts: no variable of the host is ever read.
            return rest.partition(":")[2] if ":" in rest or key == "tty" else "$_"
        key = found[1].replace("_", "")
        return shlex.quote(name) if key == "envname" else _PLACES.get(key, "$_")

    text = re.sub(r"\{env_?bin_?dir\}(?:/|\{/\})", "", text).replace(" []", "")
    for _ in range(_MAX_DEPTH):
        text = _SUBSTITUTION.sub(replacement, text[:_MAX_VALUE])
    return text
