"""The launcher reaches a backend only through its type, and waits for no file lock on the event loop."""

import asyncio
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import llmfun
from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES
from llmfun.config.schema import Config
from llmfun.environments.environment import BACKEND_NAMES
from llmfun.errors import UsageError
from llmfun.safefs import locked
from llmfun.sandbox.backend import Backend, WorkerFactory
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.launcher import BACKENDS, Backends
from llmfun.sandbox.local import start_on_host
from tests.support.sandboxes import BASE, HOST, open_launcher, output_of
from tests.support.waiting import eventually

MAIN = WorkareaId("project", "main")


class ThirdBackend(Backend):
    def __init__(self, config, emit):
        super().__init__(config, emit)
        self.calls = []

    def prepare(self, owner, environment, workarea):
        async def release():
            self.calls.append("release")

        folder = str(self.config.data_dir)
        return WorkerFactory(folder, folder, start_on_host, release, "its image", "Mind this one.")

    def sweep(self, owner, expiry_days):
        self.calls.append("sweep")
        return {}

    def close(self):
        self.calls.append("close")


async def test_the_launcher_asks_no_more_of_a_backend_than_its_type_offers(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKENDS, "third", f"{__name__}:ThirdBackend")
    environment, events = replace(BASE, backend="third"), []
    async with open_launcher(tmp_path, events.append) as launcher:
        first, second = [await launcher.open(environment, MAIN) for _ in range(2)]
        assert (first.image_id, await output_of(first, "pwd")) == ("its image", f"{tmp_path}\n")
        assert (await output_of(second, "echo $https_proxy")).startswith("http://127.0.0.1:")
        await eventually(lambda: launcher.backends["third"].calls)
    assert launcher.backends["third"].calls == ["sweep", "release", "release", "close"]
    assert [event.text for event in events] == ["Mind this one."]


NEW_BACKEND = """
from llmfun.sandbox.backend import Backend

class ThirdBackend(Backend):
    prepare = None

    def sweep(self, owner, expiry_days):
        return {}

    def ensure_image(self, environment):
        return f"has {environment.image}"
"""


def test_a_new_backend_is_one_folder_and_nothing_else(tmp_path):
    package = shutil.copytree(Path(llmfun.__file__).parent, tmp_path / "copy" / "llmfun")
    for name in RESOURCE_FOLDERS:
        (package.parent / name).symlink_to(RESOURCES / name)
    (package / "sandbox" / "third").mkdir()
    (package / "sandbox" / "third" / "backend.py").write_text(NEW_BACKEND)
    entries = tmp_path / "entries.yaml"
    entries.write_text("environments: [{tag: mine, config: {type: third, image: llmfun/base}}]")
    (settings := tmp_path / "own.yaml").write_text(
        f"sandboxConfig: {{userExecutionEnvironmentsFile: {entries}}}"
    )
    command = [sys.executable, "-m", "llmfun", "images", "build", "mine", "--config", settings]
    assert subprocess.check_output(command, cwd=package.parent, text=True) == "mine has llmfun/base\n"


def test_every_type_that_a_file_can_name_has_a_backend():
    backends = Backends(Config(), print)
    assert all(isinstance(backends[name], Backend) for name in BACKEND_NAMES)
    with pytest.raises(UsageError, match="host has no image"):
        backends[HOST.backend].ensure_image(HOST)


async def test_a_host_sandbox_gets_no_proxy(tmp_path):
    async with open_launcher(tmp_path, allow_host_environment=True) as launcher:
        assert await output_of(await launcher.open(HOST, MAIN), "echo $https_proxy") == "\n"


@pytest.mark.parametrize("is_registered", [False, True])
async def test_the_event_loop_runs_while_another_run_holds_the_data_folder(tmp_path, is_registered):
    held, loop_ran, outcome = threading.Event(), threading.Event(), []

    def hold():
        with locked(tmp_path / "sandboxes" / "lock"):
            held.set()
            outcome.append(loop_ran.wait(30))

    async with open_launcher(tmp_path, allow_host_environment=True) as launcher:
        if is_registered:  # Then it is the claim on the workarea that waits.
            await launcher.open(HOST, replace(MAIN, name="first"))
        threading.Thread(target=hold).start()
        held.wait()
        opening = asyncio.create_task(launcher.open(HOST, MAIN))
        done, _ = await asyncio.wait([opening], timeout=0.3)
        loop_ran.set()
        await opening
    assert (done, outcome) == (set(), [True])
