"""Reads the runners' output that is saved in `runner_output`, and says what each run holds."""

from pathlib import Path

from llmfun.check.report import ReportReader

OUTPUT = Path(__file__).with_name("runner_output")
PYTEST_NAMES = {"t/test_a.py::test_bad[a - b]", "t/test_a.py::test_setup", "t/test_a.py::test_teardown"}
WITH_SUBTESTS = PYTEST_NAMES | {"t/test_a.py::test_sub", "t/test_a.py::T::test_unit"}
UNITTEST_NAMES = {"test_u.T.test_bad", "test_u.T.test_sub"}
NODE_NAMES = {"bad one", "group", "child", "parent"}
RUNS = {
    "pytest9-q": (5, 6, WITH_SUBTESTS),
    "pytest9-v": (5, 6, WITH_SUBTESTS),
    "pytest9-s": (5, 6, WITH_SUBTESTS),
    "pytest9-qq": (None, None, WITH_SUBTESTS),
    "pytest9-rN": (5, 6, {"test_bad[a - b]"}),
    "pytest9-xdist": (2, 6, WITH_SUBTESTS),
    "pytest8-subtests": (5, 6, WITH_SUBTESTS),
    "unittest": (4, 4, UNITTEST_NAMES),
    "unittest-v": (4, 4, UNITTEST_NAMES),
    "django": (4, 4, UNITTEST_NAMES),
    "cargo": (2, 4, {"tests::bad"}),
    "cargo-q": (4, 4, {"tests::bad", "src/lib.rs - fixed (line 1)"}),
    "nextest": (3, 3, {"calc tests::bad"}),
    "node-tap": (5, 6, {"/workarea/i.test.js", *NODE_NAMES}),
    "node-spec": (5, 6, {"i.test.js", *NODE_NAMES}),
    "jest": (4, 4, {"./j.spec.js > group › bad one", "./j.spec.js"}),
    "mocha": (4, 4, {"group bad one", 'hooked "after all" hook for "first"'}),
    "go": (2, 2, {"TestBad", "TestBad/sub_one"}),
    "go-v": (5, 5, {"TestBad", "TestBad/sub_one"}),
    "ctest": (2, 2, {"bad"}),
    "meson": (3, 3, {"unit - x:bad one"}),
    "gradle": (None, None, {"CalcTest > bad"}),
}


def read(text, piece=1 << 16):
    reader = ReportReader()
    for stream, data in zip(("stdout", "stderr"), text.encode().split(b"<<stderr>>\n"), strict=False):
        for start in range(0, len(data), piece):
            reader.feed(stream, data[start : start + piece])
    return reader.report()


def saved(name):
    return (OUTPUT / f"{name}.txt").read_text()
