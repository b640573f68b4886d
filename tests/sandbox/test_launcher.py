"""The launcher reaches a backend only through its type, and waits for no file lock on the event loop."""

import asyncio
import subprocess
import sys
import threading
from dataclasses import replace
from typing import get_args

import pytest

from llmfun.config.schema import Config
from llmfun.environments.environment import BackendName
from llmfun.errors import UsageError
from llmfun.safefs import locked
from llmfun.sandbox.backend import Backend, WorkerFactory
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.launcher import BACKENDS, Backends
from llmfun.sandbox.local import start_on_host
from tests.support.sandboxes import BASE, HOST, eventually, open_launcher, output_of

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

    def remove(self, owner, environment, workarea):
        self.calls.append("remove")

    def sweep(self, owner, expiry_days):
        self.calls.append("sweep")
        return {}

    def close(self):
        self.calls.append("close")


async def test_a_new_backend_needs_only_a_row_in_the_table(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKENDS, "third", f"{__name__}:ThirdBackend")
    environment, events = replace(BASE, backend="third"), []
    async with open_launcher(tmp_path, events.append) as launcher:
        first, second = [await launcher.open(environment, MAIN) for _ in range(2)]
        assert (first.image_id, await output_of(first, "pwd")) == ("its image", f"{tmp_path}\n")
        assert (await output_of(second, "echo $https_proxy")).startswith("http://127.0.0.1:")
        await eventually(lambda: launcher.backends["third"].calls)
        await launcher.remove(MAIN, environment)
    assert launcher.backends["third"].calls == ["sweep", "remove", "release", "release", "close"]
    assert [event.text for event in events] == ["Mind this one."]


def test_every_type_that_a_file_can_name_has_a_backend():
    backends = Backends(Config(), print)
    assert all(isinstance(backends[name], Backend) for name in get_args(BackendName))
    with pytest.raises(UsageError, match="host has no image"):
        backends[HOST.backend].ensure_image(HOST)


def test_dockers_sdk_is_not_loaded_until_it_is_wanted():
    code = "import sys, llmfun.app, llmfun.sandbox.local; sys.exit('docker' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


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
            await launcher.remove(MAIN, HOST)
        threading.Thread(target=hold).start()
        held.wait()
        opening = asyncio.create_task(launcher.open(HOST, MAIN))
        done, _ = await asyncio.wait([opening], timeout=0.3)
        loop_ran.set()
        await opening
    assert (done, outcome) == (set(), [True])
