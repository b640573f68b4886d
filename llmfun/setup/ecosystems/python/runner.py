"""Finds the command that runs a Python project's tests, and the plugins that pytest's settings rely on."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import dropwhile, takewhile

from llmfun.project.data import Data
from llmfun.setup.ecosystems.folders import entering
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import Sourced
from llmfun.setup.shell import simple_commands

MAX_SCANNED_TESTS = 300
Words = tuple[str, ...]
_TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_tests?|tests?)\.py$")
_ELSEWHERE = re.compile(r"(?:^|/)(?:\.[^/]*|docs?|examples?|node_modules|site-packages|third_party|vendor)/")
_MAYBE_SOURCE = re.compile(r"(?!(?:.*/)?test(?:s|ing)?/)(.+)/tests?\.py")
_HAS_TESTS = re.compile(r"\bdef test|TestCase\b|\bload_tests\b|import \*|^assert\b", re.M)
_PYTHON = re.compile(r"python[0-9.]*|\$[({]PYTHON[)}]")
_LAUNCHERS = ("uv", "poetry", "pdm", "pipenv", "hatch", "rye")
_RUNNERS = ("pytest", "py.test", "coverage", "django-admin", "nose2", "trial", "stestr")
_MODULES = ("pytest", "unittest", "nose2", "twisted.trial", "stestr")
_SCRIPT = re.compile(r"(?:.*/)?(?:run_?)?tests?\.py")
_ASSIGNMENT = re.compile(r"[A-Z_][A-Z0-9_]*=")
# Without these, the tests cannot import the project. The shell takes such a value with no quotes.
_KEPT_ASSIGNMENT = re.compile(r"(?:PYTHONPATH|DJANGO_SETTINGS_MODULE)=[\w./:-]+", re.ASCII)
# Coverage slows the tests, and its threshold says nothing of whether they pass. Reports would enter the diff.
_DROPPED = re.compile(r"--(?:cov(?:-report|-config|-fail-under|-context)?|junit-?xml|basetemp|testrunner)")
_DROPPED_FLAGS = ("--cov-append", "--cov-branch", "--no-cov-on-fail", "--verbose", "-v", "-vv", "-vvv")
_NETWORK_VARIABLES = {
    r"HTTPS?_PROXY|https?_proxy": (
        "http_proxy",
        "https_proxy",
        "no_proxy",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "NO_PROXY",
    ),
    r"_CA_BUNDLE|SSL_CERT_FILE|import trustme": ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
}
_ONLINE_MARK = re.compile(r"(?m)^((?:needs_|requires_)?(?:network|internet)|online)[ \t]*(?::|$)")
_PLUGINS = {
    "pytest-cov": r"--(?:no-)?cov\b",
    "pytest-xdist": r"(?:^|\s)(?:-n\s*(?:auto|logical|[0-9])|--numprocesses|--dist\b)",
    "pytest-timeout": r"--timeout\b|^timeout$",
    "pytest-asyncio": r"--asyncio-mode|^asyncio_",
    "pytest-django": r"--ds\b|--reuse-db|^django_settings_module$",
    "pytest-benchmark": r"--benchmark-",
    "pytest-rerunfailures": r"--reruns\b",
    "pytest-socket": r"--disable-socket",
}


def test_files(files: ProjectFiles) -> list[str]:
    named = sorted(path for path in files.paths if _TEST_FILE.search(path) and not _ELSEWHERE.search(path))
    return [path for path in named if not _is_source(files, path)]


def _is_source(files: ProjectFiles, path: str) -> bool:
    """Returns True for a package's `test.py` that has no tests, such as a fake for the package's users."""
    module = _MAYBE_SOURCE.fullmatch(path)
    return bool(module and f"{module[1]}/__init__.py" in files and not _HAS_TESTS.search(files.text(path)))


def scanned_tests(files: ProjectFiles) -> list[str]:
    """Returns the files of the tests that detection looks into."""
    return [*files.glob("conftest.py", "test*/conftest.py"), *test_files(files)][:MAX_SCANNED_TESTS]


def first_test_command(files: ProjectFiles, commands: Iterable[Sequence[str]], folder: str = "") -> Words:
    """Returns the first command that is a known test runner, without its wrappers. Empty if there is none."""
    for command in commands:
        words = _without_reports(_unwrapped(list(command)))
        if _is_runner(files, words, folder) and not any("$" in word or "`" in word for word in words):
            kept = filter(_KEPT_ASSIGNMENT.fullmatch, takewhile(_ASSIGNMENT.match, command))
            return (*kept, *(word for word in words if not re.match(r"[0-9]?>", word)))
    return ()


def makefile_command(files: ProjectFiles) -> Words:
    recipe = re.search(r"(?m)^tests?[ \t]*:.*\n((?:\t.*\n)+)", files.text("Makefile") + "\n")
    script = re.sub(r"(?m)^\t[@-]*", "", recipe[1]) if recipe else ""
    return () if re.search(r"\bcd\b", script) else first_test_command(files, simple_commands(script))


def default_command(files: ProjectFiles, *, uses_pytest: bool) -> Sourced[Words] | None:
    """Returns the command that the project's layout calls for, or None if it has no tests."""
    settings, tests = pytest_settings(files), test_files(files)
    if not (uses_pytest or settings):
        if script := files.first("runtests.py", "tests/runtests.py", "run_tests.py"):
            return Sourced(("python", script), script)
        if "django" in files.text("manage.py") and tests:
            return Sourced(("python", "manage.py", "test"), "manage.py")
    command = ("python", "-m", "pytest")
    if settings and (settings.value["testpaths"] or settings.value["python_files"] or not tests):
        return Sourced(command, settings.source)
    if not tests:
        return None
    # Left to itself, pytest would also collect examples and benchmarks, and would miss a `tests.py`.
    folders = [name for name in ("tests", "test", "testing") if any(p.startswith(f"{name}/") for p in tests)]
    collected = [path for path in tests if re.search(r"(?:^|/)test_[^/]*$|_test\.py$", path)]
    targets = folders[:1] if collected else [f"./{path}" for path in tests[:50]]
    source = next((path for path in tests if path.startswith(tuple(targets))), tests[0])
    return Sourced((*command, *targets), settings.source if settings else source)


def pytest_settings(files: ProjectFiles) -> Sourced[Data] | None:
    table = files.toml("pyproject.toml")["tool"]["pytest"]
    places = {
        "pytest.toml": files.toml("pytest.toml")["pytest"],
        "pytest.ini": files.ini("pytest.ini")["pytest"],
        "pyproject.toml": table["ini_options"] or table,
        "tox.ini": files.ini("tox.ini")["pytest"],
        "setup.cfg": files.ini("setup.cfg")["tool:pytest"],
    }
    return next((Sourced(found, path) for path, found in places.items() if found), None)


def runner_requirements(files: ProjectFiles, command: Words) -> list[str]:
    """Returns what the command needs in order to start, whether or not the project declares it."""
    if "pytest" not in _program(command):
        return [name for name in ("nose2", "stestr") if name in _program(command)]
    settings = found.value if (found := pytest_settings(files)) else Data()
    options = " ".join([*command, *settings["addopts"].texts])
    text = "\n".join([options, *(name.lower() for name in settings.names)])
    required = " ".join(settings["required_plugins"].texts).split()
    return ["pytest", *required, *(name for name, sign in _PLUGINS.items() if re.search(sign, text, re.M))]


def offline(files: ProjectFiles, command: Words) -> Words:
    """Leaves out the tests that the project marks as needing the internet, unless it uses `-m` itself."""
    settings = found.value if (found := pytest_settings(files)) else Data()
    marks = dict.fromkeys(_ONLINE_MARK.findall("\n".join(settings["markers"].texts)))
    if not marks or "pytest" not in _program(command):
        return command
    options = " ".join([*command[command.index("pytest") :], *settings["addopts"].texts])
    return command if re.search(r"(?:^|\s)-m", options) else (*command, "-m", f"not ({' or '.join(marks)})")


def examined_variables(files: ProjectFiles) -> list[str]:
    """Returns the sandbox's variables that would upset the tests, as these test proxies or TLS themselves."""
    text = "\n".join(map(files.text, scanned_tests(files)))
    return [name for sign, names in _NETWORK_VARIABLES.items() if re.search(sign, text) for name in names]


def shell_line(command: Words, folder: str, unset: list[str]) -> str:
    line = " ".join(
        word if re.fullmatch(r"\w[\w./-]*\*[\w./*-]*", word) else shlex.quote(word) for word in command
    )
    is_pattern = any(flag in command for flag in ("-p", "--pattern", "-k"))
    line = shlex.join(command) if is_pattern else line
    line = f"env -u {' -u '.join(unset)} {line}" if unset else line
    return entering(folder, line)


def _program(command: Words) -> Words:
    """Returns the words that can name the runner, as in `python -m pytest`."""
    return tuple(dropwhile(_ASSIGNMENT.match, command))[:3]


def _unwrapped(words: list[str]) -> list[str]:
    """Takes off variables, `uv run` and `coverage run`, and calls the interpreter `python`."""
    words = list(dropwhile(_ASSIGNMENT.match, words))
    if len(words) > 2 and words[0] in _LAUNCHERS and words[1] == "run":
        starts = (i for i, word in enumerate(words) if word in _RUNNERS or _PYTHON.fullmatch(word))
        words = words[next((i for i in starts if words[i - 1] not in ("--with", "--group")), len(words)) :]
    if words and _PYTHON.fullmatch(words[0]):
        words = ["python", *_after_options(words[1:], valued=("-W", "-X"))]
    if words[:3] == ["python", "-m", "coverage"]:
        words = words[2:]
    if words[:2] == ["coverage", "run"]:
        valued = ("--source", "--rcfile", "--include", "--omit", "--context", "--concurrency", "--data-file")
        words = ["python", *_after_options(words[2:], valued)]
    if words and words[0].endswith(".py"):
        words = ["python", *words]
    return ["pytest" if word == "py.test" else word for word in words]


def _after_options(words: list[str], valued: tuple[str, ...]) -> list[str]:
    while words and words[0].startswith("-"):
        if re.fullmatch(r"-[a-zA-Z]*m|--module", words[0]):
            return ["-m", *words[1:]]
        words = words[2 if words[0] in valued else 1 :]
    return words


def _without_reports(words: list[str]) -> list[str]:
    kept: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        is_value = not word.startswith("-") and (
            _DROPPED.fullmatch(before) or (before == "-v" and word.isdigit())
        )
        if not (is_value or word in _DROPPED_FLAGS or _DROPPED.fullmatch(word.partition("=")[0])):
            kept.append(word)
    return kept


def _is_runner(files: ProjectFiles, words: list[str], folder: str) -> bool:
    if any(word in ("--version", "--help", "--collect-only", "--co") for word in words):
        return False
    match words:
        case ["pytest" | "nose2" | "trial", *_] | ["stestr", "run", *_] | ["django-admin", "test", *_]:
            return True
        case ["python", "-m", module, *rest]:
            return module in _MODULES or (module, rest[:1]) == ("django", ["test"])
        case ["python", script, *rest] if posixpath.normpath(posixpath.join(folder, script)) in files:
            return bool(_SCRIPT.fullmatch(script)) or (script.endswith("manage.py") and rest[:1] == ["test"])
    return False
