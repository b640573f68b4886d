import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.recipes import github_runner, gitlab_runner
from tests.recipes.project import KEY, SOURCE
from tests.support.model_server import MODEL, ModelServer
from tests.support.projects import commit, git
from tests.support.sandboxes import remove_leftovers

PRICE = "{input: 1, output: 1}"


@pytest.fixture
def origin(tmp_path):
    folder = commit(tmp_path / "origin", SOURCE)
    git(folder, "branch", "--move", "main")
    return folder


@pytest.fixture
def settings(tmp_path):
    """The variables of every job."""
    model = {"server": {"backoffMs": 0}}
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps({"agent": {"titles": False}, "memoryAgents": False, "modelDefaults": model}))
    return {"LLMFUN_SYSTEM_CONFIG": str(path)}


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """What the action's own step installs. A job that finds it there installs nothing, which saves time."""
    temp = tmp_path_factory.mktemp("runner temp")
    step = [sys.executable, "-I", github_runner.REPOSITORY / "actions/steps.py", "install"]
    subprocess.run(
        step, cwd=temp, env={**os.environ, "RUNNER_TEMP": str(temp), "PIP_COMPILE": "0"}, check=True
    )
    return temp / "llmfun" / "venv"


@pytest.fixture
def github(tmp_path, origin, settings, installed):
    def link(runner):
        (runner.temp / "llmfun").mkdir()
        (runner.temp / "llmfun" / "venv").symlink_to(installed)

    runner = github_runner.Runner(tmp_path / "github", origin, settings, link)
    yield runner
    remove_leftovers(runner.temp / "llmfun" / "data")


@pytest.fixture
def gitlab(tmp_path, origin, settings):
    runner = gitlab_runner.Runner(tmp_path / "gitlab", origin, settings)
    yield runner
    remove_leftovers(runner.build / "llmfun-data")


@pytest.fixture
def model():
    """Starts a scripted model, and sets a runner's variables for it as the manual says."""
    with ExitStack() as stack:

        def start(runner, script):
            server = stack.enter_context(ModelServer(script))
            names, secret = {"LLMFUN_MODEL": MODEL, "LLMFUN_BASE_URL": server.url}, {"LLMFUN_API_KEY": KEY}
            if isinstance(runner, github_runner.Runner):
                runner.contexts["vars"] |= names | {"LLMFUN_PRICE": PRICE}
                runner.contexts["secrets"] |= secret
            else:
                price = {"LLMFUN_MODEL_DEFAULTS__PRICE": PRICE}
                runner.scoped.setdefault("llmfun/agent", {}).update(names | secret | price)
            return server

        yield start
