"""llmfun's own image as a CI job: in a container, on the outer engine, with a checkout that only it has."""

import io
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import certifi
import pytest
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.image import DockerImage

from llmfun.sandbox.docker.engine import Engine
from tests.install.job import DONE, FIX, JOB, REPOSITORY, assert_fixes, events_in, tool_results
from tests.support.model_server import MODEL, ModelServer, call, fail
from tests.support.sandboxes import base_image, owned_by

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.xdist_group("image")]

_TRUSTING_BASE = """
ARG PARENT
FROM ${PARENT}
LABEL test=%s
COPY ca.pem /etc/host-ca.pem
ENV PIP_CERT=/etc/host-ca.pem PIP_COMPILE=0
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Built on the sandbox's base image, which needs no registry, with the host's index and certificates."""
    context, name = tmp_path_factory.mktemp("base"), f"llmfun-test-{secrets.token_hex(4)}"
    (context / "Dockerfile").write_text(_TRUSTING_BASE % name)
    trusted = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile or certifi.where()
    shutil.copy(trusted, context / "ca.pem")
    with closing(Engine()) as engine:
        parent = {"PARENT": base_image(engine)}
        arguments = {"BASE": f"{name}:base", "PIP_INDEX_URL": _host_index()}
        try:
            with (
                DockerImage(context, tag=f"{name}:base", buildargs=parent, clean_up=False),
                DockerImage(REPOSITORY, tag=f"{name}:latest", buildargs=arguments, forcerm=True) as built,
            ):
                yield str(built)
        finally:  # The label is inherited, so it finds the untagged build stage too.
            engine.client.images.prune({"label": f"test={name}", "dangling": False})


def _host_index():
    command = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    configured = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return os.environ.get("PIP_INDEX_URL", configured)


class Job:
    """Runs as a user whom the image does not know. The checkout is copied in, and not mounted."""

    FOLDER = f"/builds/{secrets.token_hex(4)}"
    USER = 4242

    def __init__(self, container, bench):
        self._container, self._bench = container, bench
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            tar.add(bench.root, self.FOLDER, filter=lambda each: each.replace(uid=self.USER, deep=False))
        container.put_archive("/", archive.getvalue())

    def run(self, *command, expect=0, **variables):
        code, (stdout, stderr) = self._container.exec_run(
            list(command), workdir=self.FOLDER, environment=variables, demux=True
        )
        assert code == expect, (stdout, stderr)
        return stdout or b""

    def events(self, script, *flags, expect=0):
        with ModelServer(script) as server:
            model = {"LLMFUN_BASE_URL": server.url, "LLMFUN_MODEL": MODEL}
            events = events_in(self.run("llmfun", *JOB, *flags, expect=expect, **model))
        assert events[-1]["exitCode"] == expect
        return events

    def leftovers(self):
        return owned_by(self._bench.data_dir)

    def share_scope(self):
        """So that the bench finds what the job makes on the engine, and removes it if the test fails."""
        folder = self._bench.data_dir / "sandboxes"
        folder.mkdir(parents=True)
        (folder / "scope").write_text(scope := secrets.token_hex(8))
        script = 'mkdir -p "$0" && printf %s "$1" > "$0/scope"'
        self.run("sh", "-c", script, "/var/lib/llmfun/data/llmfun/sandboxes", scope)


@pytest.fixture
def job(image, checkout, monkeypatch):
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)  # Its image would need a registry.
    socket = Path(Engine().endpoint.removeprefix("unix://"))
    container = (
        DockerContainer(image, command="infinity")
        .with_volume_mapping(str(socket), "/var/run/docker.sock", "rw")
        .with_env("LLMFUN_AGENT__TITLES", "false")
        .with_env("PYTHONPYCACHEPREFIX", "/tmp/bytecode")  # The test's build compiles none, to save time.
        .with_kwargs(entrypoint="sleep", user=f"{Job.USER}:{socket.stat().st_gid}", network_mode="host")
    )
    with container:
        made = Job(container.get_wrapped_container(), checkout)
        made.share_scope()
        yield made


def test_a_job_in_the_image_yields_a_patch_and_truthful_exit_codes(job, checkout):
    look = call("executeCommand", command="git log --format=%s; ls /var/run/docker.sock /builds")
    events = job.events([look, FIX, DONE])
    assert (events[-1]["status"], events[-1]["verify"]["passed"]) == ("finished", True)
    seen = tool_results(events)[0]
    assert "Second" in seen and seen.count("No such file") == 2
    patch = job.run("cat", "fix.patch")
    assert b"a - b" in job.run("cat", "calc.py")
    assert_fixes(patch, checkout.root)

    false_claim = job.events(lambda _: DONE, "--new", expect=1)[-1]
    assert (false_claim["status"], false_claim["verify"]["passed"]) == ("failed", False)
    assert job.run("cat", "fix.patch") == b""

    job.events([FIX, fail(401)], "--new", expect=3)
    assert job.run("cat", "fix.patch") == patch

    # A bind mount would have given an empty folder, since the daemon resolves its path on its own host.
    assert "--in-place" in job.events(lambda _: look, "--new", "--in-place", expect=4)[-1]["error"]
    assert not Path(Job.FOLDER).exists()

    containers, volumes = job.leftovers()
    assert volumes and not containers
    job.run("llmfun", "prune", "--all", PYTHONPYCACHEPREFIX="")  # As shipped, it can keep no bytecode.
    assert job.leftovers() == ([], [])


def test_the_image_has_the_programs_that_the_gitlab_recipes_run(job):
    for program in ("bash", "curl", "git", "jq"):
        assert program.encode() in job.run(program, "--version")
