"""Tells a project's tests, and its runner's settings, plugins and start-up hooks, from its source."""

import posixpath
import re
import sys
from collections.abc import Callable, Collection, Iterable
from functools import cache, cached_property
from typing import Literal

from llmfun.project.paths import folder_of, folders_of, parents
from llmfun.project.patterns import Patterns
from llmfun.project.rust_tests import test_only_paths

Role = Literal["test", "runner"]
_SCRIPT = r"[cm]?[jt]sx?"
_NATIVE = r"(?:c|cc|cpp|cxx|h|hpp)"
_TEST_NAME = re.compile(
    rf"test_.*\.(?:py|rb|sh|{_NATIVE})|.*_test\.(?:py|go|rb|sh|exs|dart|{_NATIVE})|.*_unittest\.{_NATIVE}"
    rf"|.*(?:[._-]test|\.spec)\.{_SCRIPT}|test-.*\.(?:{_SCRIPT}|sh|{_NATIVE})|.*\.test-d\.ts|.*_spec\.rb"
    rf"|.*_tests\.{_NATIVE}|tests?\.(?:sh|{_NATIVE})|.*\.(?:snap|snapshot|ambr|golden|bats)",
    re.DOTALL,
)
# A library may have a module of such a name, so the contents decide.
_MAYBE_TEST_NAME = re.compile(
    rf"test.*\.py|.*_tests\.py|(?:tests?|.*[_-]spec)\.{_SCRIPT}|.*Tests?\.(?:java|kt)", re.DOTALL
)
_DEFINES_TESTS = re.compile(
    rb"\bdef test\w{0,200}+\((?:self\b|\))|^(?:import|from) pytest\b|^assert\b|@Test\b"
    rb"|\bnode:(?:test|assert)\b|^(?:describe|it|test)\(|require\(.assert",
    re.MULTILINE,
)
_MENTIONS_TESTS = re.compile(
    rb"\bdef test|\bclass Test|\bload_tests\b|import \*|^(?:assert|test)", re.MULTILINE
)
_SUFFIX = re.compile(r"[._](?:test|spec)(?=\.\w+$)")
_TEST_FOLDERS = {"tests", "testdata", "__tests__", "__mocks__", "__snapshots__", "__fixtures__"} | {
    f"test{dash}{name}" for dash in "_-" for name in ("data", "fixtures")
}
_MAYBE_TEST_FOLDER = re.compile(
    r"(?:unit|integration|e2e|functional)?[-_]?test(?:s|ing|suite)?|specs?|e2e|t", re.I
)
_DEPENDENCY_LIST = re.compile(r"(?:^|/)tests?/(?:[^/]*requirements[^/]*\.(?:txt|in)|Cargo\.toml)$")
_RUNNER_FILES = Patterns(
    """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml noxfile.py toxfile.py unittest.cfg nose2.cfg
    .stestr.conf sitecustomize usercustomize sitecustomize.* usercustomize.* *.dist-info *.egg-info *.egg-link
    *.pyc __pycache__ .cargo nextest.toml jest.config.* jest.setup.* jest-preset.* vitest.config.*
    vitest.setup.* vitest.workspace.* vitest.projects.* setupTests.* .mocharc* ava.config.* karma.conf.*
    playwright.config.* .taprc .nycrc* .c8rc* node.config.json bunfig.toml .npmrc .yarnrc .yarnrc.yml
    .pnpmfile.cjs **/node_modules/.bin .mvn mvnw gradlew CTestCustom.cmake CTestConfig.cmake .rspec
    .coveragerc phpunit.xml* /runtests.* /run_tests.* /run-tests.*
    """.split()  # noqa: SIM905
)
_MODULE = re.compile(r"(\w+)(?:\.py|(?:\.[\w-]+)?\.so|/__init__\.(?:py|(?:[\w-]+\.)?so))?")
# Python imports these before any test, and looks in the project first.
_RUNNER_MODULES = frozenset(
    """
    pytest _pytest py pluggy iniconfig packaging pygments exceptiongroup tomli typing_extensions attr colorama
    coverage xdist execnet hypothesis mock anyio nose2 tox nox virtualenv setuptools pip
    """.split()  # noqa: SIM905
) | (sys.stdlib_module_names - {"statistics", "graphlib", "sched", "wave", "turtle", "colorsys", "chunk"})
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_WEIGHTS = (b"PK\x03\x04", b"\x80")  # PyTorch also names its files `.pth`.


class TestPaths:
    """Gives each path its role. The files that the project had before a change decide, so no change can."""

    __test__ = False  # pytest would collect it, by its name.

    def __init__(self, base: Collection[str], read: Callable[[str], bytes]) -> None:
        """`read` returns a file as it was before the change, or as it is if it is new, or else nothing."""
        self._base, self._read = base, read
        self.is_test_folder = cache(self._is_test_folder)
        self._is_runner_folder = cache(_RUNNER_FILES.covers)
        self._test_only = cache(lambda path: test_only_paths(read(path), path) if path in base else set())
        self._test_only_above = cache(self._declared_above)

    def role(self, path: str) -> Role | None:
        """Returns None for source, and for a manifest, which can hold both dependencies and settings."""
        if _RUNNER_FILES.verdict(path) or self._is_runner_folder(folder_of(path)):
            return "runner"
        if path.endswith(".pth") and not self._read(path).startswith(_WEIGHTS):
            return "runner"
        if self.is_test_file(path) or self._is_rust_test(path):
            return "test"
        if any(map(self.is_test_folder, parents(path))):
            return None if _DEPENDENCY_LIST.search(path) else "test"
        return "runner" if path not in self._base and self._is_new_hook(path) else None

    def is_test_file(self, path: str) -> bool:
        """Returns True if the file is a test wherever it lies."""
        name = posixpath.basename(path)
        if "src/main/" in path or not (_TEST_NAME.fullmatch(name) or _MAYBE_TEST_NAME.fullmatch(name)):
            return False
        if name.endswith(".py") and path in self._base and self._holds_source(posixpath.dirname(path)):
            # A package may offer a `test_utils` to its users.
            pattern = _MENTIONS_TESTS if _TEST_NAME.fullmatch(name) else _DEFINES_TESTS
            return bool(pattern.search(self._read(path)))
        if _TEST_NAME.fullmatch(name) or re.fullmatch(r"tests?\.\w+", path):
            return True
        return bool(_DEFINES_TESTS.search(self._read(path)))

    def shadows(
        self, added: Collection[str], links: Collection[str], import_roots: Iterable[str]
    ) -> set[str]:
        """Returns the new files that Python would import in place of the runner, or of a module it uses."""
        manifests = (path for path in self._base if path.endswith(_PYTHON_MANIFESTS))
        projects = {"", *map(posixpath.dirname, manifests)}
        roots = {*projects, *(posixpath.join(each, name) for each in projects for name in ("src", "lib"))}
        roots = {root for root in roots if f"{root}/__init__.py" not in self._base} | {*import_roots}
        found = set()
        for path in added:
            for root in roots.intersection([*parents(path), ""][:2]):
                module = _MODULE.fullmatch(path[len(root) :].lstrip("/"))
                if module and ("." in module[0] or path in links) and self._shadows(root, module[1]):
                    found |= {path, posixpath.join(root, module[1])}
        return {path for path in added if not found.isdisjoint((path, *parents(path)))}

    def is_new_folder(self, folder: str) -> bool:
        return bool(folder) and folder not in self._folders

    def _shadows(self, root: str, name: str) -> bool:
        stem = posixpath.join(root, name)
        is_own = f"{stem}.py" in self._base or f"{stem}/__init__.py" in self._base
        return not is_own and (name in _RUNNER_MODULES or name.startswith("pytest_"))

    def _is_new_hook(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        if name == "build.rs":
            return posixpath.join(folder, "Cargo.toml") in self._base
        if "node_modules" in path.split("/"):
            return "node_modules" not in self._folders
        return path == "__init__.py" or name in ("assert.h", "cassert")

    def _is_rust_test(self, path: str) -> bool:
        """Returns True for a file that a module above it declares with `#[cfg(test)] mod name;`."""
        if not path.endswith(".rs"):
            return False
        declared = [*self._test_only_above(posixpath.dirname(path)), self._test_only(path)]
        return any(not each.isdisjoint((path, *parents(path))) for each in declared if each)

    def _declared_above(self, folder: str) -> list[set[str]]:
        names = (".rs", "/mod.rs", "/lib.rs", "/main.rs")
        files = (f"{each}{name}".lstrip("/") for each in (folder, *parents(folder), "") for name in names)
        return [found for path in files if path in self._base and (found := self._test_only(path))]

    def _is_test_folder(self, folder: str) -> bool:
        above, name = posixpath.split(folder)
        if "src/main/" in folder:  # A Java package.
            return False
        if name in _TEST_FOLDERS or (name == "test" and not self._holds_source(above)):
            return True
        return bool(_MAYBE_TEST_FOLDER.fullmatch(name)) and folder in self._folders_with_tests

    def _holds_source(self, folder: str) -> bool:
        """Returns True for a Python package or a Rust module, whose `test` may be a library for testing."""
        return any(f"{folder}/{name}" in self._base for name in ("__init__.py", "lib.rs", "mod.rs"))

    @cached_property
    def _folders(self) -> set[str]:
        return folders_of(self._base)

    @cached_property
    def _folders_with_tests(self) -> set[str]:
        """For each test, the nearest folder above it with a name for tests. So `numpy/testing` has none."""
        tests = (path for path in self._base if _TEST_NAME.fullmatch(posixpath.basename(path)))
        # A test beside the module that it is named after, as in Go, says nothing about its folder.
        apart = (path for path in tests if (own := _SUFFIX.sub("", path)) == path or own not in self._base)
        return {_nearest_for_tests(folder) for folder in set(map(posixpath.dirname, apart))}


def _nearest_for_tests(folder: str) -> str:
    named = (
        each for each in (folder, *parents(folder)) if _MAYBE_TEST_FOLDER.fullmatch(posixpath.basename(each))
    )
    return next(named, "")
