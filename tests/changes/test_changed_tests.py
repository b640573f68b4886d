"""`diff` calls out deleted and changed tests in any run, and that never stops `--apply`."""

from contextlib import closing

import pytest

from llmfun.changes.blobs import BlobStore
from llmfun.changes.reviewing.changed_tests import changed_tests
from llmfun.changes.reviewing.render import diff_lines
from llmfun.changes.reviewing.review import Diff
from llmfun.changes.snapshot import FILE, Edit, TreeEntry
from llmfun.changes.state import ChangeState
from tests.support.model_server import ModelServer, call, say

PROJECT = {
    "calc.py": "",
    "lib.rs": "#[test]\nfn a() { assert!(false) }\n",
    "tests/test_a.py": "assert False\n",
    "tests/test_b.py": "assert False\n",
    "tests/test_c.py": "assert False\n" * 30,
}
WORK = (
    "sed -i s/alse/ine/ lib.rs tests/test_a.py; rm tests/test_b.py; mv tests/test_c.py c.txt; "
    "echo 1 | tee calc.py conftest.py tests/test_new.py"
)


def run_agent(bench, *flags):
    with ModelServer([call("executeCommand", command=WORK), say("Done.")]) as server:
        bench.write(PROJECT).without_container().use(server).run("-p", "Go", *flags)


def test_diff_names_each_test_that_is_changed_or_gone_but_no_new_one(bench):
    run_agent(bench)
    shown = bench.run("diff")
    assert shown.stderr.partition("what the tests prove:\n")[2].splitlines() == [
        "  conftest.py: it adds settings or a hook of the test runner",
        "  lib.rs: it changes tests inside a source file",
        "  tests/test_a.py: it changes tests or their data",
        "  tests/test_b.py: it deletes tests or their data",
        "  tests/test_c.py: it deletes tests or their data",
    ]


def test_a_test_that_is_moved_to_where_no_runner_looks_is_called_out(tmp_path):
    blobs = BlobStore(tmp_path)
    entry = TreeEntry(FILE, blobs.add(b"assert False\n" * 30))
    state = ChangeState(base={"test_a.py": entry})
    diff = Diff.of(state, {"test_a.py": Edit(entry, None), "a.txt": Edit(None, entry)}, sorted, blobs.read)
    lines = [line.text for line in diff_lines(diff.files)]
    assert lines[:2] == ["renamed test_a.py to a.txt", "! Tests: it moves tests or their settings."]


PYPROJECT = "[project]\ndependencies = []\n[tool.pytest.ini_options]\naddopts = '-q'\n"
RUST = "fn a() { 1 }\n#[cfg(test)]\nmod tests { #[test] fn b() { 2 } }\nfn c() { 3 }\n"


@pytest.mark.parametrize(
    ("path", "text", "old", "new", "said"),
    [
        ("pyproject.toml", PYPROJECT, "-q", "--co", "settings: tool.pytest.ini_options.addopts"),
        ("pyproject.toml", PYPROJECT, "[]", "['six']", None),
        ("pyproject.toml", PYPROJECT, "[]", "[", None),
        ("package.json", '{"scripts": {"test": "jest"}}', "jest", "true", "settings: scripts.test"),
        ("a.rs", RUST, "1", "4", None),
        ("a.rs", RUST, "3", "4", None),
        ("a.rs", RUST, "2", "4", "inside a source file"),
        ("a.rs", RUST, "#[cfg", "#[cfg(any())]\n#[cfg", "inside a source file"),
    ],
    ids=lambda value: str(value)[:14],
)
def test_a_file_that_is_partly_about_tests_is_called_out_for_that_part(tmp_path, path, text, old, new, said):
    with closing(BlobStore(tmp_path)) as blobs:
        edit = Edit(*(TreeEntry(FILE, blobs.add(each.encode())) for each in (text, text.replace(old, new))))
        found = changed_tests({path: edit.old}, {path: edit}, blobs.read)
    assert found[path].endswith(said) if said else not found


def test_changed_tests_are_applied_unattended(bench):
    run_agent(bench, "--apply")
    assert not (bench.root / "tests/test_b.py").exists()
