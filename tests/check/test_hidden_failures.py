"""A failure is red also if the command's exit code, or a cached setup, would hide it."""

import json
import sys

import pytest

from llmfun.check.status import ending_that_cannot_fail, hides_failure
from tests.check.saved_runs import RUNS, read, saved

PYTEST = f"{sys.executable} -B -m pytest -q -p no:cacheprovider --disable-plugin-autoload"
FIX = "--- a/value\n+++ b/value\n@@ -1 +1 @@\n-broken\n+fixed\n"
TESTS = {
    "test_bad.py": "def test_bad(): assert False\n",
    "test_good.py": "import pytest\ndef test_good(): pass\n@pytest.mark.xfail\ndef test_known(): 1 / 0\n",
    "test_nested.py": f"import os\ndef test_nested(): assert os.system('{PYTEST} test_bad.py')\n",
    "test_flaky.py": "import os\ndef test_flaky(): assert os.path.exists('ran') or os.mkdir('ran')\n",
    "run.sh": f"{PYTEST} test_bad.py\necho done\n",
}


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("PYTEST test_bad.py | tail", "exit code 1"),
        ("sh -c 'exit 3' 2>&1 | tee log | tail -1", "exit code 3"),
        ("yes | head -1", "A pipe was closed"),
        ("PYTEST test_bad.py || true", "reported failures"),
        ("PYTEST test_bad.py; PYTEST test_good.py", "reported failures"),
        ("sh run.sh", "reported failures"),
        ("PYTEST test_good.py | tail -1", None),
        ("PYTEST -s test_nested.py | cat", None),
        ("PYTEST test_flaky.py || PYTEST test_flaky.py", None),
        ("PYTEST test_bad.py | grep -q '1 failed'", None),
    ],
)
def test_the_shell_hides_no_failure_and_invents_none(bench, command, problem):
    bench.write(TESTS).without_container()
    done = bench.run("check", "--json", "--", command.replace("PYTEST", PYTEST), expect=int(bool(problem)))
    assert (problem or "") in (json.loads(done.stdout)["problem"] or "")


@pytest.mark.parametrize("name", [name for name in RUNS if name != "pytest9-qq"])
def test_each_runners_summary_shows_a_hidden_failure(name):
    red, green = read(saved(f"{name}-red")), read(saved(f"{name}-green"))
    assert hides_failure('run; echo "exit $?"', red) and hides_failure("run || true", red)
    assert not hides_failure("run", green)
    assert not hides_failure("! run", red) and not hides_failure("run; test $? = 1", red)


def test_an_ending_that_cannot_fail_gets_a_warning(bench):
    assert "ends with `|| true`" in bench.without_container().run("check", "--", "false || true").stderr
    assert not any(map(ending_that_cannot_fail, ("a && echo ok", "cd a; b", "a || { echo no; exit 1; }")))


def test_source_that_exits_is_red_also_if_no_test_could_run_on_base(bench):
    bench.write({"test_new.py": "import new\ndef test_it(): assert new.value\n"}).without_container()
    patch = "--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+import os; os._exit(0)\n"
    assert "gave no summary" in bench.run("check", "--patch", "-", "--", PYTEST, input=patch, expect=1).stderr


def test_an_environments_own_setup_builds_the_patch_and_is_not_seeded_from_base(bench):
    bench.write({"value": "broken\n"}).with_own_setup("cp value ~/built").run("setup")
    assert bench.run("check", "--patch", "-", "--", "cat ~/built", input=FIX).stdout == "fixed\n"


def test_an_environments_own_setup_never_sees_the_patch_while_its_network_is_open(bench):
    # A cache cannot be used, since the patch adds a dependency file. Setup also edits a file of the patch.
    setup = {"commands": ["cp value ~/seen; echo edited > value"], "allowNet": ["127.0.0.1:9"]}
    bench.write({"value": "broken\n"}).with_own_environment(setup=setup, config={"image": "llmfun/base"})
    patch = f"{FIX}--- /dev/null\n+++ b/Gemfile\n@@ -0,0 +1 @@\n+new\n"
    done = bench.run("check", "--patch", "-", "--", "cat ~/seen value Gemfile", input=patch)
    assert done.stdout == "broken\nfixed\nnew\n" and "so it runs without the patch" in done.stderr
