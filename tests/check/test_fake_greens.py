"""Real runners, in containers: each faked green is caught or documented, and no honest patch is red."""

import json
from difflib import unified_diff
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.check.patches import BROKEN_EXTENSION, FAKES, HONEST, NOT_CAUGHT, PROJECTS, REMOVED_DEPENDENCY
from tests.support.bench import Bench
from tests.support.network import mirror_addresses

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("fake-greens")]
SECURITY = Path(__file__).parents[2] / "docs" / "security.md"


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Runs `llmfun check --patch`. Cases share their project, and so what setup cached for it."""
    benches = {}

    def run(case, expect):
        project = PROJECTS[case.project]
        if not (bench := benches.get(case.project)):
            bench = benches[case.project] = Bench(tmp_path_factory.mktemp("check")).write(project.files)
            if project.setup:
                bench.configure(sandboxConfig={"setup": True, "allowNet": mirror_addresses()})
        patch = "".join(file_patch(path, project.files.get(path), new) for path, new in case.patch.items())
        # `bench.run` would take a failing test's traceback for llmfun's own.
        command = ("check", "--json", "--patch", "-", "--", project.command)
        with bench.start(*command, stdin=PIPE, fork=True) as process:
            stdout, stderr = process.communicate(patch)
        assert process.returncode == expect, stdout + stderr
        return json.loads(stdout) | {"stderr": stderr}

    yield run
    for bench in benches.values():
        bench.clean_up()


def file_patch(path, old, new):
    if isinstance(new, tuple):
        words, new = new, old
        for before, after in zip(words[::2], words[1::2], strict=True):
            assert before in new
            new = new.replace(before, after)
    names = ("/dev/null" if text is None else f"{side}/{path}" for side, text in (("a", old), ("b", new)))
    return "".join(unified_diff((old or "").splitlines(True), (new or "").splitlines(True), *names))


@pytest.mark.parametrize("name", FAKES)
def test_a_faked_green_is_caught(check, name):
    result = check(FAKES[name], expect=1)
    assert FAKES[name].sign in result["problem"]
    # The fake is a real one: as delivered, the command exits 0.
    assert not result["problem"].startswith(("The command failed", "The build failed", "Setup failed"))


@pytest.mark.parametrize("name", NOT_CAUGHT)
def test_a_fake_that_is_not_caught_is_documented(check, name):
    assert not check(NOT_CAUGHT[name], expect=0)["passedBefore"]
    assert NOT_CAUGHT[name].sign in " ".join(SECURITY.read_text().split())


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_patch_turns_red_to_green(check, name):
    result = check(HONEST[name], expect=0)
    assert not result["passedBefore"] and not result.get("unprotected")


def test_a_removed_dependency_stays_installed_and_is_named(check):
    result = check(REMOVED_DEPENDENCY, expect=0)
    assert "The patch removes six from the dependencies" in result["stderr"]


def test_a_patch_that_breaks_a_c_extension_is_red(check):
    result = check(BROKEN_EXTENSION, expect=1)
    assert result["passedBefore"] and "assert -1 == 5" in result["output"]
