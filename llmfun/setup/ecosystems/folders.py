"""Finds the folders that hold an ecosystem's projects, and turns a folder's plan into one for the top."""

import posixpath
import shlex
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from llmfun.environments.environment import WORKAREA
from llmfun.project.paths import is_under
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import SetupPlan, Sourced

MAX_FOLDERS = 8
_BUILD_FILES = (
    *("pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "go.work", "pom.xml"),
    *("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"),
    *("CMakeLists.txt", "meson.build", "configure.ac"),
)
SIDE_FOLDERS = frozenset(
    {"doc", "docs", "example", "examples", "scripts", "tools", "test", "tests", "ci", "benchmarks", "website"}
)


def project_folders(files: ProjectFiles, *markers: str) -> list[str]:
    """Returns the top, as "", if it has a marker. With no build file at all there, looks one level down."""
    if files.first(*markers):
        return [""]
    if files.first(*_BUILD_FILES):
        return []
    found = {path.partition("/")[0] for path in files.glob(*(f"[!.]*/{name}" for name in markers))}
    return sorted(found - SIDE_FOLDERS)[:MAX_FOLDERS]


def in_each(
    files: ProjectFiles, markers: tuple[str, ...], plan: Callable[[ProjectFiles], SetupPlan]
) -> SetupPlan:
    """Returns the sum of the plans for each of the ecosystem's projects."""
    folders = project_folders(files, *markers)
    return sum(
        (moved(plan(files.within(each)), each) if each else plan(files) for each in folders), SetupPlan()
    )


def entering(folder: str, line: str) -> str:
    return f"cd {shlex.quote(f'./{folder}')} && {line}" if folder else line


def moved(plan: SetupPlan, folder: str) -> SetupPlan:
    """Turns the plan for a folder into one for the top of the project."""

    def move(kind: str, item: Any) -> Any:
        if not isinstance(item, Sourced):
            return posixpath.join(folder, item)
        value = item.value
        if kind in ("install", "build", "tests"):
            value = entering(folder, value)
        elif kind == "programs" and is_under(value, WORKAREA):
            value = f"{WORKAREA}/{folder}{value.removeprefix(WORKAREA)}"
        return replace(item, value=value, source=posixpath.join(folder, item.source))

    kinds = [part.name for part in fields(plan)]
    return SetupPlan(**{kind: tuple(move(kind, item) for item in getattr(plan, kind)) for kind in kinds})
