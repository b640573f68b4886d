"""`type: host` needs consent and no Docker, says what it gives up, and tidies up after itself."""

import os
from pathlib import Path

import pytest

from llmfun.errors import UsageError
from llmfun.sandbox.base import WorkareaId
from tests.support.sandboxes import HOST, eventually, open_launcher, output_of, sweep_all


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
