"""Finds the test command in the project's own files, so that no patch can choose it."""

import re
from collections.abc import Callable, Iterable

from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import all_of

_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
# A top-level file, a pattern it must contain, and its test command. `npm init`'s failing stub is excluded.
_BUILD_FILES = (
    ("Cargo.toml", rb"", "cargo test"),
    ("go.mod", rb"", "go test ./..."),
    ("package.json", rb'"test"\s*:\s*"(?!echo \\"Error: no test)', "npm test"),
)
_MAKE_TARGET = re.compile(rb"^(test|check)\s*:(?!=)", re.M)


def command_without_setup(files: ProjectFiles) -> str | None:
    """Returns the detected command, after the build if that needs nothing installed, or the usual one."""
    from llmfun.setup.resolve import detected_plan  # Detection is slow to import.

    plan = detected_plan(files)
    detected = all_of(plan.tests and (*(() if plan.install else plan.build), *plan.tests))
    return detected or usual_command(files.paths, lambda path: files.text(path).encode())


def usual_command(paths: Iterable[str], read: Callable[[str], bytes | None]) -> str | None:
    """Returns the customary test command for a project's build file, or None if it has none."""
    for name, pattern, command in _BUILD_FILES:
        if (data := read(name)) and re.search(pattern, data):
            return command
    if any(map(_PYTHON_TEST.search, paths)):
        return "python3 -m pytest -q"
    target = _MAKE_TARGET.search(read("Makefile") or b"")
    return f"make {target[1].decode()}" if target else None
