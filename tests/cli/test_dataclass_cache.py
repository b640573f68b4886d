"""The cached bytecode of dataclasses' methods must save the compiling, and change nothing else."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from dataclasses import dataclass, replace
from llmfun.cli.dataclass_cache import cache_dataclass_methods

cache_dataclass_methods()
compiled = []
sys.addaudithook(lambda event, arguments: event == "compile" and compiled.append(arguments))

@dataclass(frozen=True, order=True)
class Point:
    x: int
    y: int = int(sys.argv[1])

print(bool(compiled), Point(1), Point(1) < replace(Point(1), x=2), len({Point(1), Point(1)}))
"""


@pytest.fixture
def run(tmp_path):
    def run(default, *options):
        variables = {**os.environ, "PYTHONPYCACHEPREFIX": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}
        line = [sys.executable, *options, "-c", PROGRAM, str(default)]
        done = subprocess.run(line, env=variables, capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    return run


def test_a_second_start_compiles_nothing_and_has_its_own_defaults(run):
    assert run(5) == "True Point(x=1, y=5) True 1\n"
    assert run(6) == "False Point(x=1, y=6) True 1\n"


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"", lambda data: b"N"])
def test_a_damaged_cache_is_made_again(run, tmp_path, damage):
    run(5)
    (file,) = tmp_path.rglob("*.methods.pyc")
    file.write_bytes(damage(file.read_bytes()))
    assert [run(5), run(5)] == ["True Point(x=1, y=5) True 1\n", "False Point(x=1, y=5) True 1\n"]


def test_nothing_is_written_where_python_writes_no_bytecode(run, tmp_path):
    assert run(5, "-B") == "True Point(x=1, y=5) True 1\n"
    assert not list(tmp_path.iterdir())
