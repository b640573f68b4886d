"""A wheel, installed with its declared dependencies alone, away from the checkout."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.install.job import DONE, FIX, JOB, REPOSITORY, assert_fixes, events_in, tool_results
from tests.support.model_server import ModelServer, call

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, expect=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "with space"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder.parent, REPOSITORY)
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/python", "-m", "pip", "install", "--no-compile", *folder.parent.glob("*.whl"))
    return folder


def test_a_wheel_does_the_main_job_with_its_own_images_skills_and_config(prefix, checkout):
    def llmfun(*arguments, expect=0):
        variables = {**os.environ, "LLMFUN_SYSTEM_CONFIG": str(checkout.config_file)}
        return run(prefix / "bin/llmfun", *arguments, expect=expect, cwd=checkout.root, env=variables)

    (resources,) = prefix.glob("lib/*/site-packages/llmfun/resources")
    shipped = run("git", "ls-files", "config", "images", "skills", cwd=REPOSITORY).stdout.splitlines()
    assert shipped and [name for name in shipped if not (resources / name).is_file()] == []

    advice = llmfun("-p", "Go", expect=2).stderr
    assert f"{shlex.join([str(prefix / 'bin/python'), '-m', 'pip', 'install'])} 'llmfun[local]" in advice

    script = call("runSkillScript", skillName="code-analysis", script="scripts/survey.py")
    with ModelServer([script, FIX, DONE]) as server:
        checkout.use(server).configure(toolBroker={"enabled": False})
        events = events_in(llmfun(*JOB).stdout)
    assert "calc.py" in tool_results(events)[0]
    assert "code-review" in server.requests[0]["messages"][0]["content"]
    assert_fixes((checkout.root / "fix.patch").read_bytes(), checkout.root)
