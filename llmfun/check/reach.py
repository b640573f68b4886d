"""Follows a check's command through the project's scripts, to learn which programs and files it uses.

It reads base only, and expands nothing but a Makefile's plain variables.
"""

import json
import posixpath
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import pairwise, takewhile

from llmfun.check.build_files import make_recipes
from llmfun.check.reader import SnapshotReader
from llmfun.project.data import Data
from llmfun.project.manifests import LINTERS, Uses
from llmfun.setup.shell import simple_commands

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")  # In make's order.
_MAX_SCRIPTS = 200
_MAX_SCRIPT_CHARACTERS = 50_000
_MAX_READ_CHARACTERS = 2 << 20  # In all. A file counts for each command that reads it.
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_WRAPPER = re.compile(
    r"env|exec|time|timeout|nice|command|export|if|!|\{|xvfb-run|npx|bunx|uvx|cross-env|c8|nyc|\d+[smh]?|-.*"
)
_LAUNCHERS = ("uv", "poetry", "pdm", "pipenv", "hatch", "coverage")
_LAUNCHER_OPTIONS = ("-u", "--with", "--extra", "--group", "--python", "--package")  # Each takes a value.
_SHELLS = ("sh", "bash", "dash", "zsh", "source", ".")
_INTERPRETER = re.compile(r"python[\d.]*|node|tsx|ts-node|ruby|perl|php|bun|deno")
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all", "turbo", "lerna")
_NOT_NODE = {"pytest", "unittest", "cargo", "go", "ctest"}
_MAY_START_NODE = (*_PACKAGE_MANAGERS, "node", "just", "task", "rake", "tox", "nox")
_BUILD_SCRIPT = re.compile(r"(?:pre|post)?(?:build|compile|clean|bundle|generate)\b.*")
_RUNNERS = frozenset(
    {"pytest", "py.test", "unittest", "nose2", "tox", "nox", "jest", "vitest", "mocha", "ava", "tap", "ctest"}
)
_SETTINGS_OPTIONS = ("-c", "--config", "--config-file", "--rcfile", "-r", "--require", "--import", "--loader")
_FOR_TESTS = re.compile(r"(?:^|/)\.?ci/|(?:^|[/_.-])(?:run)?(?:tests?|specs?)(?:[/_.-]|$)", re.IGNORECASE)
# Given something to work on, a program of such a name may well be the one under test.
_CHECKS = re.compile(
    r"(?:^|/)(?:run[_-]?)?(?:checks?|verify|validate|ci|lint|smoke|e2e)(?:[_-]all)?(?:\.\w+)?$", re.IGNORECASE
)
_EXPECTED = re.compile(r"(?:^|[/_.-])(?:expected|golden)(?:[/_.-]|$)")


class Reach(Uses):
    """What a command uses. All paths start at the project."""

    def __init__(self, command: str, base: SnapshotReader) -> None:
        super().__init__()
        self.runner_paths: set[str] = set()  # Scripts, settings, tests and expected output.
        self.run_sources: set[str] = set()  # Files that are run, and may be what is tested.
        self.import_roots: set[str] = set()
        self.make_goals: dict[str, set[str]] = {}  # By Makefile.
        self._base, self._waiting = base, deque([(command, "")])
        self._left, self._followed = _MAX_READ_CHARACTERS, set[tuple[str, ...]]()
        seen: set[tuple[str, str]] = set()
        while self._waiting and len(seen) < _MAX_SCRIPTS:
            if (script := self._waiting.popleft()) not in seen:
                seen.add(script)
                self._follow(*script)
        if self.programs & _NOT_NODE and self.programs.isdisjoint(_MAY_START_NODE):
            self.package_scripts.clear()

    def _text(self, path: str) -> str:
        text = self._base.text(path)[: self._left] if self._left else ""
        self._left -= len(text)
        return text

    def _follow(self, script: str, folder: str) -> None:
        script = re.sub(
            r'"?\$\(dirname [^()]{0,40}\)"?|\$\{?PWD\}?|\$\(pwd\)', ".", script[:_MAX_SCRIPT_CHARACTERS]
        )
        folders = {folder}  # A `cd` may be undone, by a subshell or by the end of a recipe's line.
        for command in simple_commands(script):
            words = [word.strip("()") or word for word in command if word not in ("(", ")")]
            self.words.update(words)
            if words[:1] == ["cd"] and words[1:]:
                folder = _join(folder, words[1])
                folders = {*sorted(folders)[:8], folder}
                self.import_roots.add(folder)
            elif words := self._unwrapped(words, folder):
                for each in folders:
                    if (key := (each, *words)) not in self._followed:
                        self._followed.add(key)
                        self._command(words, each)

    def _unwrapped(self, words: list[str], folder: str) -> list[str]:
        while words:
            if assignment := _ASSIGNMENT.fullmatch(words[0]):
                if assignment[1] == "PYTHONPATH":
                    self.import_roots.update(_join(folder, each) for each in assignment[2].split(":"))
            elif words[0] in _LAUNCHERS and words[1:2] == ["run"]:
                self.programs.add(words[0])
                words = words[1:]
            elif words[0] in _LAUNCHER_OPTIONS or (_INTERPRETER.fullmatch(words[0]) and "-m" in words[1:4]):
                words = words[words.index("-m") if "-m" in words[1:4] and words[0][0] != "-" else 1 :]
            elif not _WRAPPER.fullmatch(words[0]):
                break
            words = words[1:]
        return words

    def _command(self, words: list[str], folder: str) -> None:
        program, arguments = posixpath.basename(words[0]), words[1:]
        self.programs.add(program)
        paths = [_join(folder, word.rpartition("=")[2].lstrip("<").partition("::")[0]) for word in arguments]
        self.runner_paths.update(filter(_EXPECTED.search, paths))
        if program in _SHELLS and arguments[1:] and re.fullmatch(r"-\w*c", arguments[0]):
            self._waiting.append((arguments[1], folder))
        elif program in ("make", "gmake"):
            self._make(arguments, folder)
        elif program in _PACKAGE_MANAGERS or (program == "node" and "--run" in arguments):
            self._package_scripts(arguments, folder)
        elif program in _RUNNERS or "--test" in arguments:
            self.runner_paths.update(path for path in paths if re.search(r"(?:^|/)checks?[_./]", f"{path}/"))
            self.runner_paths.update(filter(_FOR_TESTS.search, paths), filter(_CHECKS.search, paths))
            self.runner_paths.update(_values(arguments, folder))
        elif program in _SHELLS or _INTERPRETER.fullmatch(program):
            options = _values(arguments, folder) if program == "node" else []
            self.runner_paths.update(options)
            if script := next((path for path in paths if path in self._base and path not in options), ""):
                self._script(script, arguments[paths.index(script) + 1 :], folder)
        elif "/" in words[0] or words[0].endswith(".py"):
            self._script(_join(folder, words[0]), arguments, folder)

    def _script(self, path: str, arguments: list[str], folder: str) -> None:
        text = self._text(path)[:_MAX_SCRIPT_CHARACTERS]
        is_shell = path.endswith((".sh", ".bash")) or bool(re.match(r"#!.{0,40}sh\b", text))
        words = set(re.findall(r"[\w.-]+", re.sub(r"(?m)^[ \t]*+#.*", "", text))) if is_shell else set()
        starts_tests = words & (_RUNNERS | LINTERS) or re.search(
            r"\b(?:cargo|go|npm|make|node) (?:--)?test\b", text * is_shell
        )
        if path in self._base:
            has_input = any(word[:1] != "-" for word in takewhile(lambda word: ">" not in word, arguments))
            is_check = starts_tests or _FOR_TESTS.search(path) or (_CHECKS.search(path) and not has_input)
            (self.runner_paths if is_check else self.run_sources).add(path)
            self.import_roots.add(posixpath.dirname(path))
        if is_shell:
            self._waiting += [(text, folder), (text, posixpath.dirname(path))]

    def _make(self, arguments: list[str], folder: str) -> None:
        folder = next(iter(_values(arguments, folder, ("-C", "--directory"))), folder)
        usual = (path for name in MAKEFILES if (path := _join(folder, name)) in self._base)
        values = {word for flag, word in pairwise(arguments) if flag in ("-C", "-f")}
        goals = {word for word in arguments if re.fullmatch(r"[A-Za-z][\w./-]*", word)} - values
        if path := next(iter(_values(arguments, folder, ("-f", "--file")) or usual), ""):
            self.make_goals.setdefault(path, set()).update(goals)
            self._waiting.append((make_recipes(self._text(path), goals), folder))

    def _package_scripts(self, arguments: list[str], folder: str) -> None:
        folder = next(iter(_values(arguments, folder, ("--prefix", "-C", "--cwd", "--dir"))), folder)
        scripts = Data()
        with suppress(ValueError, RecursionError):
            scripts = Data(json.loads(self._text(_join(folder, "package.json"))))["scripts"]
        wanted = ["test" if word == "t" else word for word in arguments[:20]]
        names = {name for name in scripts.names if any(fnmatchcase(name, word) for word in wanted)}
        asked = {word for verb, word in pairwise(wanted) if verb == "run"}  # It may be a workspace's.
        for name in sorted(f"{when}{name}" for name in names | asked for when in ("pre", "", "post")):
            if not _BUILD_SCRIPT.fullmatch(name):
                self.package_scripts.add(name)
                self._waiting.append((scripts[name].text, folder))
        if not names and (rest := [word for word in arguments if word not in ("exec", "run", "--")]):
            self.programs.add(rest[0])  # As in `yarn jest`.


def _values(arguments: list[str], folder: str, options: Sequence[str] = _SETTINGS_OPTIONS) -> list[str]:
    """Returns the paths that follow any of the options."""
    words = [part for word in arguments for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    return [_join(folder, value) for option, value in pairwise(words) if option in options]


def _join(folder: str, path: str) -> str:
    path = posixpath.normpath(re.sub(r"^/workarea(?:/|$)", "", posixpath.join(folder, path)))
    return "" if path == "." else path
