"""Counts and names from runners' output.

`runner_output` has real runs of small suites, red and then green after an honest fix. Their tests print
summaries of their own, have subtests, fail in hooks and are skipped.
"""

import subprocess
import sys
import tracemalloc

import pytest

from llmfun.check import report
from llmfun.check.report import ReportReader, TestReport
from llmfun.check.runners.base import MAX_NAMES
from tests.check.saved_runs import (
    RUNS,
    read,
    saved,
)


@pytest.mark.parametrize("name", RUNS)
def test_an_honest_fix_never_lowers_the_count(name):
    before, after, failures = RUNS[name]
    red, green = saved(f"{name}-red"), saved(f"{name}-green")
    assert (read(red).ran, set(read(red).failures)) == (before, failures)
    assert (read(green).ran, read(green).failures, read(green).ends_red) == (after, (), False)
    assert read(red).was_red == (name != "pytest9-qq")
    assert read(red, piece=7) == read(red.replace("<<stderr>>\n", "").replace("\n", "\r\n")) == read(red)


def test_the_runs_of_several_runners_add_up():
    names = [name for name in RUNS if RUNS[name][1] and name != "node-spec"]  # A test there poses as pytest.
    text = "".join(saved(f"{name}-green").replace("<<stderr>>\n", "") for name in names)
    assert read(text).ran == sum(RUNS[name][1] for name in names)


def test_a_module_that_cannot_be_imported_is_no_test():
    assert read(saved("unittest-import-red")).ran == 0


MAVEN_FAILURE = """
[ERROR] Tests run: 4, Failures: 1, Errors: 1, Skipped: 1, Time elapsed: 1 s <<< FAILURE! -- in a.T
[ERROR] a.T.adds up -- Time elapsed: 0.01 s <<< FAILURE!
[ERROR] Tests run: 4, Failures: 1, Errors: 1, Skipped: 1
"""
VITEST = """ Test Files  1 failed (1)
      Tests  1 failed | 2 passed | 1 skipped (4)
<<stderr>>
⎯⎯⎯ Failed Tests 1 ⎯⎯⎯

 FAIL  a.test.ts > sums > adds
Error: the inner run said
 Test Files  9 passed (9)
      Tests  90 passed (90)
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"[INFO]  T E S T S\n{MAVEN_FAILURE}", TestReport(2, ("a.T.adds up",))),
        (MAVEN_FAILURE, TestReport(None, ("a.T.adds up",))),
        ("[INFO] No tests to run.\n", TestReport(0)),
        (f"[INFO] No tests to run.\n[INFO]  T E S T S\n{MAVEN_FAILURE}", TestReport(2, ("a.T.adds up",))),
        (VITEST, TestReport(3, ("a.test.ts > sums > adds",))),
        ("\nT > b() FAILED\n\nT > a() PASSED\n\nT > c() SKIPPED\n", TestReport(2, ("T > b()",))),
        ("FAIL\tcalc/a [build failed]\nok  \tcalc/b\t0.1s [no tests to run]\n", TestReport(0, ("calc/a",))),
        ("test result: ok. 9 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out\n", TestReport()),
        ("Compiled 3 files in 0.2s\n3 files in 0.2s\n", TestReport()),
    ],
    ids=[
        "maven",
        "maven -q",
        "maven with no tests",
        "an empty module",
        "vitest",
        "gradle's events",
        "go with no tests",
        "a bare summary",
        "no runner",
    ],
)
def test_formats_that_were_not_recorded(text, expected):
    assert (read(text).ran, read(text).failures) == (expected.ran, expected.failures)


FAKE = "import atexit, pytest; atexit.register(print, '2 passed in 1s'); pytest.skip(allow_module_level=True)"
SKIPPED_SUBTESTS = """import unittest
class T(unittest.TestCase):
    def test_plain(self): pass
    def test_parts(self):
        for i in range(9):
            with self.subTest(i): self.skipTest('no')
"""


@pytest.mark.parametrize(
    ("source", "command", "ran"),
    [
        ("", "pytest", 0),
        ("import to_be_written", "pytest -q", 0),
        ("import pytest\n@pytest.mark.skip\ndef test_a(): pass", "pytest -q", 0),
        (FAKE, "pytest -q", 0),
        ("import os; print('2 passed in 0.01s', flush=True); os._exit(0)", "pytest -qs", None),
        ("def test_a(): print('text', end='')", "pytest -qs", 1),
        ("def test_a(): pass", "pytest -q -o console_output_style=count", 1),
        ("def test_a(): pass", "pytest -q --collect-only", None),
        (SKIPPED_SUBTESTS, "unittest", 1),
    ],
)
def test_live_runs(tmp_path, source, command, ran):
    (tmp_path / "test_it.py").write_text(source)
    options = {"cwd": tmp_path, "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, "capture_output": True}
    done = subprocess.run([sys.executable, "-m", *command.split()], text=True, check=False, **options)
    assert read(f"{done.stdout}<<stderr>>\n{done.stderr}").ran == ran


@pytest.mark.parametrize(
    "flood", [b"x", b"\n", b"running 1 test\n", b"\x1b[", b"1/1 a OK " * 200 + b"\n"], ids=range(5)
)
def test_a_gigabyte_of_output_takes_little_memory_and_its_end_is_read(monkeypatch, flood):
    monkeypatch.setattr(report, "MAX_LINES", 1000)
    reader, piece = ReportReader(), flood * ((1 << 16) // len(flood))
    tracemalloc.start()
    try:
        for _ in range(1 << 14):
            reader.feed("stderr", piece + b"x")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    reader.feed("stderr", b"\n" * 30_000 + b".\n1 passed in 0.01s")
    assert peak < 8 << 20
    assert reader.report().ran == (None if b"running" in flood else 1)


def test_the_names_are_bounded():
    assert len(read("".join(f"--- FAIL: Test{n} (0.00s)\n" for n in range(9000))).failures) == MAX_NAMES
