"""A command that cannot start on base is told from one that fails, by real runs in a real container."""

import json

import pytest

from llmfun.aio import in_thread_to_the_end as in_thread
from llmfun.check.run import CheckRun, run_command
from llmfun.check.startup import what_is_missing

PROJECT = {
    "requirements.txt": "PyYAML>=6\npython-dateutil\n",
    "package.json": json.dumps({"devDependencies": {"@scope/tool": "1"}}),
    "Makefile": "missing:\n\tcargo test\nfailing:\n\t-absent\n\tfalse\nproduct:\n\t./calc 1\nsource: a.c\n",
    "calls.sh": "set -e\nabsent --all\n",
    "hides.sh": "go test || exit 1\n",
    "broken.sh": "if true\n",
    "tests/test_passing.py": "def test_it(): pass\n",
    "tests/test_failing.py": "import os\ndef test_it(): assert not os.system('gcc')\n",
    "tests/test_new.py": "import to_be_written\n",
    "tests/test_yaml.py": "import yaml\n",
    "tests/test_optional.py": "import pytest; pytest.importorskip('yaml')\n",
    "tests/test_fallback.py": "try: import yaml\nexcept ImportError: import to_be_written\n",
    "tests/test_syntax.py": "def (\n",
    "with_conftest/conftest.py": "import to_be_written\n",
    "empty/notes.txt": "",
    "app.py": "import argparse; argparse.ArgumentParser().parse_args()\n",
}
TO_BE_WRITTEN = {
    "./run_tests.sh": "has no 'run_tests.sh'",
    "sh run_tests.sh": "has no 'run_tests.sh'",
    "bash run_tests.sh": "has no 'run_tests.sh'",
    "python3 check.py": "has no 'check.py'",
    "pytest tests/test_gone.py": "has no 'tests/test_gone.py'",
    "pytest tests/test_passing.py::test_gone": "has no 'tests/test_passing.py::test_gone'",
    "python3 -m unittest tests.test_gone": "has no 'tests.test_gone'",
    "python3 -m unittest discover -s gone": "has no 'gone'",
    "cd gone && pytest": "has no 'gone'",
    "make check": "has no 'check'",
    "pytest -q empty": "It finds no tests",
}
CANNOT_START = {
    "absent": "absent is not installed. Check the spelling, or get it with --setup, --package",
    "npm test": "npm is not installed. Get it with --env node or",
    "env A=1 cargo test": "cargo is not installed. Get it with --package NAME or --image rust:1.",
    "timeout 9 gcc a.c": "--env c",
    "bash -c 'mvn test'": "mvn is not installed",
    "make missing": "cargo is not installed",
    "sh calls.sh": "absent is not installed",
    "sh hides.sh": "go is not installed",
    "pytest -q tests/test_passing.py && absent": "absent is not installed",
    "python3 -S -m pytest": "The Python module pytest is not installed",
    "./calls.sh": "It must be executable",
    "pytest --cov": "unrecognized arguments: --cov",
    "python3 -m unittest --fast": "unrecognized arguments: --fast",
    "pytest 'tests": "The shell cannot read it",
    "pytest tests/test_yaml.py": "yaml, from requirements.txt, is not installed. To install",
    "python3 -c 'import dateutil'": "--setup",
}
STARTS = [
    "true",
    "false",
    "pytest tests/test_failing.py",
    "pytest tests/test_new.py",
    "pytest tests/test_new.py::test_it",
    "python3 -m unittest tests.test_new",
    "pytest tests/test_syntax.py",
    "pytest -rs tests/test_optional.py",
    "pytest tests/test_fallback.py",
    "pytest with_conftest",
    "python3 -m to_be_written",
    "python3 app.py --new-flag",
    "sh broken.sh",
    "make failing",
    "make product",
    "make source",
    "cat result.txt",
    "grep done NOTES",
]


async def judged(bench, commands):
    async with bench.write(PROJECT).app() as app, app.throwaway() as workarea:
        sandbox = await workarea.sandbox()
        runs = {command: await run_command(sandbox, command, 120) for command in commands}
        return {
            command: await in_thread(what_is_missing, run, command, workarea) for command, run in runs.items()
        }


@pytest.fixture
def bench(bench):
    return bench.configure(sandboxConfig={"defaultEnvironment": "base"})


async def test_what_cannot_start_says_what_is_missing_and_what_merely_fails_goes_on(bench):
    expected = CANNOT_START | TO_BE_WRITTEN
    found = await judged(bench, [*STARTS, *expected])
    assert {command: found[command] for command in STARTS if found[command]} == {}
    assert {command: found[command] for command in expected if expected[command] not in found[command]} == {}


@pytest.mark.slow
async def test_with_test_changes_allowed_only_tests_and_scripts_may_be_missing(bench):
    found = await judged(bench.configure(agent={"allowTestChanges": True}), [*TO_BE_WRITTEN, "absent"])
    assert [command for command, text in found.items() if text] == ["absent"]


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (CheckRun(1, "Error: Cannot find module '@scope/tool/cli'"), "@scope/tool, from package.json"),
        (CheckRun(1, "Error: Cannot find module './to_be_written'"), ""),
        (CheckRun(101, "error: linker `cc` not found"), "cc is not installed"),
        (CheckRun(101, "error[E0425]: cannot find function `add` in this scope"), ""),
        (CheckRun(1, "stat /workarea/test: directory not found"), "The project has no 'test'"),
        (CheckRun(1, "why", setup_error="Setup failed."), "Setup failed."),
        (CheckRun(1, "a.c:1: error", setup_error="Setup failed.", build_failed=True), ""),
        (
            CheckRun(127, "sh: 1: cmake: not found", setup_error="Setup failed.", build_failed=True),
            "cmake is not",
        ),
    ],
)
async def test_the_words_of_other_toolchains_and_of_setup(bench, run, expected):
    async with bench.write(PROJECT).without_container().app() as app, app.throwaway() as workarea:
        await workarea.begin_turn(0)
        text = await in_thread(what_is_missing, run, "test", workarea)
    assert text.startswith(expected) if expected else not text
