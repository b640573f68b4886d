"""Keeps every test away from the real home folder and from the user's own settings, and CI's."""

import gc
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from llmfun.cli.log_guard import CI_VARIABLES
from llmfun.models.remote.keys import issued_keys

_CLEARED = ("LLMFUN_", "CI_", "GITHUB_", "GH_", "GITLAB_", "GITEA_", "FORGEJO_")

# Downloaded and converted models are too slow to fetch for each test, so that one cache is shared.
os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
os.environ.setdefault("DOCKER_CONFIG", str(Path.home() / ".docker"))

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")


def pytest_collection_finish():
    gc.freeze()  # Spares each later garbage collection a walk through thousands of tests and their modules.


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def home(homes, monkeypatch):
    folder = Path(tempfile.mkdtemp(dir=homes))  # `mktemp` would list every folder that it has made.
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "data"))
    for name in list(os.environ):
        if name in CI_VARIABLES or name.startswith(_CLEARED) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    return folder


@pytest.fixture(autouse=True)
def no_key_of_an_earlier_test_is_masked():
    issued_keys.clear()


@pytest.fixture
def bench(tmp_path):
    """A project whose commands run in real containers, which are removed afterwards with their volumes."""
    from tests.support.bench import Bench

    made = Bench(tmp_path)
    yield made
    made.clean_up()


@pytest.fixture
def serve(bench):
    """Points the project at a scripted model. No test may send it a history that it rejects."""
    from tests.support.model_server import ModelServer

    servers = []
    with ExitStack() as stack:

        def start(script, **options):
            servers.append(stack.enter_context(ModelServer(script, **options)))
            bench.use(servers[-1])
            return servers[-1]

        yield start
    assert [fault for server in servers for fault in server.rejections] == []


@pytest.fixture(autouse=True)
def no_lock_is_waited_for_on_the_event_loop(monkeypatch):
    from tests.support.loop_guard import watch

    offences = []
    watch(monkeypatch.setattr, offences.append)
    yield
    assert offences[:1] == [], offences[0]


# Loading an image into an engine is slow, so the tests of these two are in the xdist group "engines".
@pytest.fixture(scope="session")
def tls_engine():
    """A Docker engine behind TLS, with gVisor as a further runtime, and no image but `BASE_IMAGE`."""
    from tests.support.daemons import own_daemon

    runsc = {"path": shutil.which("runsc"), "runtimeArgs": ["--network=none"]}
    with own_daemon(tls=True, runtimes={"runsc": runsc}) as daemon:
        daemon.load_base_image()
        yield daemon


@pytest.fixture(scope="session")
def podman():
    """Podman's service, with no image but `BASE_IMAGE`."""
    from tests.support.daemons import own_podman

    with own_podman() as daemon:
        daemon.load_base_image()
        yield daemon


@pytest.fixture(scope="session")
def gitea():
    """One real Gitea for all tests, each of which makes a repository of its own."""
    from tests.support.gitea import own_gitea

    with own_gitea() as server:
        yield server
