"""Languages: how to tell a project's, and where to find the toolchain for each."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from llmfun import logs


@dataclass(frozen=True)
class Toolchain:
    language: str
    environment: str  # The tag of the environment for it, if there is one.
    image: str  # A public image that has it.
    markers: str  # Files at the top of a project.
    suffixes: str
    programs: str


TOOLCHAINS = (
    Toolchain("Rust", "rust", "rust:1", "Cargo.toml", ".rs", "cargo rustc rustup"),
    Toolchain("Go", "go", "golang:1", "go.mod", ".go", "go gofmt"),
    Toolchain(
        "Python",
        "python",
        "python:3",
        "pyproject.toml setup.py setup.cfg requirements.txt Pipfile",
        ".py",
        "python python3 pip pip3",
    ),
    Toolchain(
        "JavaScript", "node", "node:lts", "package.json", ".js .mjs .cjs .jsx .ts .tsx", "node nodejs npm npx"
    ),
    Toolchain(
        "C or C++",
        "c",
        "gcc",
        "CMakeLists.txt configure.ac meson.build",
        ".c .h .cc .cpp .cxx .hpp",
        "cc c++ gcc g++ cmake ninja autoreconf pkg-config x86_64-linux-gnu-gcc aarch64-linux-gnu-gcc",
    ),
    Toolchain("Java", "java", "maven:3", "pom.xml build.gradle build.gradle.kts", ".java", "java javac mvn"),
    Toolchain("Ruby", "ruby", "ruby:3", "Gemfile", ".rb", "ruby gem bundle rake"),
    Toolchain("PHP", "php", "composer:2", "composer.json", ".php", "php composer"),
)
_BY_SUFFIX = {suffix: chain for chain in TOOLCHAINS for suffix in chain.suffixes.split()}
_BY_PROGRAM = {program: chain for chain in TOOLCHAINS for program in chain.programs.split()}
_NOT_SOURCE = {"node_modules", "vendor", "third_party", "venv", "build", "dist", "target", "docs"}
_MAX_ENTRIES = 2000  # Kept small, as the scan runs at every launch.
# Matches the "program not found" messages of dash, bash, make, env and setuptools.
_MISSING = re.compile(
    r"(?<![\w+./-])([\w+-]{1,40})['’]?(?:: (?:command )?not found|(?: failed)?: No such file or directory)"  # noqa: RUF001
)


def toolchain_of(project: Path) -> Toolchain | None:
    """Picks a project's toolchain by a build file at its top, or else by its most common source files."""
    return _pick(lambda name: os.path.lexists(project / name), lambda: _count_sources(project))


def toolchain_of_paths(paths: Collection[str]) -> Toolchain | None:
    """As `toolchain_of`, for files that are not on disk."""

    def count() -> Counter[Toolchain]:
        sources = (path for path in paths if all(map(_holds_source, path.split("/")[:-1])))
        return Counter(filter(None, (_BY_SUFFIX.get(os.path.splitext(path)[1]) for path in sources)))

    return _pick(paths.__contains__, count)


def _pick(has: Callable[[str], bool], count: Callable[[], Counter[Toolchain]]) -> Toolchain | None:
    marked = [c for c in TOOLCHAINS if any(map(has, c.markers.split()))]
    if len(marked) == 1:
        return marked[0]
    counts = count()
    return max(marked or [c for c in TOOLCHAINS if counts[c]], key=counts.__getitem__, default=None)


def missing_program(output: str) -> tuple[str, Toolchain] | None:
    """Returns the first program of a known toolchain that `output` says was not found."""
    names = (match[1] for match in _MISSING.finditer(output[-4000:]))
    return next(((name, _BY_PROGRAM[name]) for name in names if name in _BY_PROGRAM), None)


def _count_sources(project: Path) -> Counter[Toolchain]:
    counts: Counter[Toolchain] = Counter()
    folders, budget = [str(project)], _MAX_ENTRIES
    while folders and budget > 0:
        for entry in _entries(folders.pop(0), budget):
            budget -= 1
            if entry.is_dir(follow_symlinks=False):
                folders += [entry.path] if _holds_source(entry.name) else []
            elif chain := _BY_SUFFIX.get(os.path.splitext(entry.name)[1]):
                counts[chain] += 1
    return counts


def _holds_source(folder: str) -> bool:
    return folder[0] != "." and folder not in _NOT_SOURCE


def _entries(folder: str, limit: int) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(islice(entries, limit), key=lambda entry: entry.name)
    except OSError as error:
        logs.debug("a folder does not count toward the language", error=str(error))
        return []
