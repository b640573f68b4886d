"""`type: host` needs consent and no Docker, says what it gives up, and tidies up after itself."""

import os
import sys
from pathlib import Path

import pytest

from llmfun.errors import UsageError
from llmfun.sandbox import local
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.sandbox.client.bundle import PYTHON_ARGUMENTS
from tests.support.sandboxes import HOST, host_sandbox, open_launcher, output_of, sweep_all
from tests.support.waiting import eventually


def is_running(pid):
    try:
        return ") Z" not in Path(f"/proc/{int(pid)}/stat").read_text()
    except OSError:
        return False


async def test_it_is_refused_without_the_flag(tmp_path):
    async with open_launcher(tmp_path) as launcher:
        with pytest.raises(UsageError, match="--allow-host-environment"):
            await launcher.open(HOST, WorkareaId("project", "main"))


async def test_it_works_on_a_folder_of_its_own_with_no_docker_and_no_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/missing.sock")
    monkeypatch.setenv("SOME_API_KEY", "canary")
    events, workarea = [], WorkareaId("project", "main")
    async with open_launcher(tmp_path / "data", events.append, allow_host_environment=True) as launcher:
        sandbox = await launcher.open(HOST, workarea)
        assert "canary" not in await output_of(sandbox, "env; mkdir -p locked/in; chmod 500 locked")
        root = (await output_of(sandbox, "pwd")).strip()
        assert root.startswith(str(tmp_path / "data"))
        sweep_all(launcher, HOST, tmp_path / "data")
        await sandbox.close()
        assert os.listdir(root) == ["locked"]
        sweep_all(launcher, HOST, tmp_path / "data")
        assert not os.path.exists(root)
    assert [event.level for event in events] == ["warning"]


async def test_closing_ends_even_a_process_that_made_itself_a_daemon(tmp_path):
    async with open_launcher(tmp_path, allow_host_environment=True) as launcher:
        sandbox = await launcher.open(HOST, WorkareaId("project", "main", throwaway=True))
        child = await output_of(sandbox, "setsid sh -c 'sleep 999 >/dev/null 2>&1 & echo $!'")
        assert is_running(child)
    await eventually(lambda: not is_running(child))
    assert not list((tmp_path / "sandboxes" / "host").iterdir())


async def test_commands_lead_their_sessions_under_a_python_that_cannot_spawn_one(tmp_path, monkeypatch):
    """conda-forge's Python refuses `setsid` in this way."""
    refusal = "import os\ndef refuse(*_, **__): raise NotImplementedError\nos.posix_spawn = refuse\n"
    monkeypatch.setattr(local, "PYTHON_ARGUMENTS", (*PYTHON_ARGUMENTS[:-1], refusal + PYTHON_ARGUMENTS[-1]))
    async with host_sandbox(tmp_path) as sandbox:
        leads = f"exec {sys.executable} -c 'import os; print(os.getsid(0) == os.getpid()); exit(3)'"
        result = await sandbox.run(Command(leads))
    assert (result.stdout, result.exit_code) == ("True\n", 3)
