"""Setup commands, their own hosts, and the cache that seeds new workareas."""

import asyncio
import errno
import io
import os
import secrets
import tarfile
from dataclasses import replace

import pytest

from llmfun.environments.environment import Setup
from llmfun.events import Notice
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.setup import cache
from llmfun.setup.prepare import is_lock_file, prepare
from llmfun_worker.protocol import CachePackRequest, CacheUnpackRequest
from llmfun_worker.tree.write import delete
from tests.support.loopback import serving_folder
from tests.support.network import PUBLIC, StubNetwork, forget_host_settings
from tests.support.sandboxes import BASE, docker_sandbox, host_sandbox, open_launcher, output_of

# Each run leaves its own stamp, which tells a seeded workarea from one that ran the commands.
STAMP = "mkdir -p .venv ~/.local/bin && od -An -N8 -tx8 /dev/urandom > .venv/stamp"
INSTALL = (
    STAMP,
    "curl -sSf http://example.org/tool > ~/.local/bin/tool && chmod +x ~/.local/bin/tool",
    r"ln -s stamp .venv/link && touch .venv/$(printf '\377')",
    "echo generated > made.txt && echo edit >> source",
)


class Project:
    def __init__(self, folder):
        self.folder, self.events = folder, []

    @property
    def warnings(self):
        return " ".join(event.text for event in self.events if isinstance(event, Notice))

    @property
    def blobs(self):
        return sorted((self.folder / "cache").glob("*.blob"))

    async def prepare(self, sandbox, egress, lock="1"):
        await prepare(sandbox, egress, self.folder / "cache", lock, self.events.append)
        return (await sandbox.run(Command("cat .venv/stamp"))).stdout


@pytest.fixture
def project(tmp_path, monkeypatch):
    forget_host_settings(monkeypatch)
    return Project(tmp_path)


@pytest.fixture
async def launcher(tmp_path):
    async with open_launcher(tmp_path / "data") as launcher:
        yield launcher


@pytest.fixture
def prepared(project, launcher):
    """Prepares a new workarea on a worker that needs no container, and returns its stamp."""

    async def prepared(lock="1", commands=(STAMP,), image_id="one"):
        (folder := project.folder / secrets.token_hex(4)).mkdir()
        async with host_sandbox(folder, replace(BASE, setup=Setup(commands))) as sandbox:
            sandbox.image_id = image_id
            return await project.prepare(sandbox, launcher.egress, lock)

    return prepared


async def test_setup_alone_reaches_its_hosts_and_seeds_the_next_workarea(project, launcher, tmp_path):
    (tmp_path / "tool").write_text("echo installed")
    environment = replace(BASE, setup=Setup(INSTALL, ("example.org",)))
    workareas = [WorkareaId("test", name, throwaway=True) for name in ("first", "second")]
    first, second = await asyncio.gather(*(launcher.open(environment, each) for each in workareas))
    await first.run(Command("echo old > source"))
    await second.run(Command("echo new > source; echo mine > made.txt"))
    with serving_folder(tmp_path) as port:
        network = StubNetwork({"example.org": [PUBLIC]}, {(PUBLIC, 80): port})
        launcher.egress.dialer = network.dialer
        stamp = await project.prepare(first, launcher.egress)
        assert await project.prepare(second, launcher.egress) == stamp != ""
        assert await project.prepare(first, launcher.egress) == stamp
        later = await first.run(Command("curl -sf http://example.org/tool"))
    assert (len(network.dialled), project.warnings) == (1, "")
    assert later.exit_code and later.notes[0].endswith("--allow-net example.org")
    seen = await second.run(Command("tool; readlink .venv/link; ls .venv | wc -l; cat source made.txt"))
    assert seen.stdout.split() == ["installed", "stamp", "3", "new", "mine"]


async def test_the_cache_is_keyed_by_lock_files_image_and_commands_and_stays_small(project, prepared):
    stamp = await prepared()
    assert await prepared() == stamp
    others = [
        await prepared(lock="2"),
        await prepared(image_id="two"),
        await prepared(commands=(STAMP, "true")),
    ]
    assert len({stamp, *others}) == 4
    assert len(project.blobs) == cache.KEPT_BLOBS


async def test_workareas_that_start_together_run_setup_once(prepared):
    assert len(set(await asyncio.gather(prepared(), prepared(), prepared()))) == 1


async def test_a_damaged_cache_is_dropped_and_setup_runs(project, prepared):
    stamp = await prepared()
    project.blobs[0].write_bytes(project.blobs[0].read_bytes()[:1024])
    assert await prepared() not in (stamp, "")
    assert "was damaged" in project.warnings and project.blobs == []


async def test_a_result_past_the_size_limit_works_but_is_not_kept(project, prepared, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1000)
    assert await prepared(commands=(STAMP, "head -c 300000 /dev/zero > .venv/big"))
    assert "was not cached" in project.warnings
    assert [path.suffix for path in (project.folder / "cache").iterdir()] == [".lock"]


async def test_a_failed_setup_is_reported_tried_again_and_never_cached_in_part(project, launcher):
    (folder := project.folder / "workarea").mkdir()
    setup = Setup((STAMP, "cat ready", "touch finished"))
    async with host_sandbox(folder, replace(BASE, setup=setup)) as sandbox:
        await project.prepare(sandbox, launcher.egress)
        assert (
            "failed at `cat ready` (exit code 1)" in project.warnings and "No such file" in project.warnings
        )
        assert not (folder / "finished").exists()
        (folder / "ready").touch()
        await project.prepare(sandbox, launcher.egress)
    assert (folder / "finished").exists() and project.blobs == []


async def test_packing_can_be_confined_to_one_folder(tmp_path):
    async with host_sandbox(tmp_path) as sandbox:
        await sandbox.run(Command("mkdir -p ~/a/b ~/a/bc; touch other ~/a/b/file"))
        async with sandbox.open(CachePackRequest(whole=["home/a/b"], added=False)) as channel:
            blob = b"".join([data async for data in channel])
    with tarfile.open(fileobj=io.BytesIO(blob)) as archive:
        assert archive.getnames() == ["home/a", "home/a/b", "home/a/b/file"]


def test_lock_files_are_those_that_name_dependencies():
    locks = ["requirements-dev.txt", "requirements/test.txt", "web/package-lock.json", "uv.lock", "go.sum"]
    assert list(filter(is_lock_file, [*locks, "src/lock.py", "notes.txt", "mypackage.json"])) == locks


async def test_unpacking_replaces_a_folder_that_cannot_be_read(tmp_path):
    saved = cache.SetupCache(tmp_path, "key")
    async with docker_sandbox() as sandbox:
        await output_of(sandbox, "mkdir -p deps/a && touch deps/a/kept")
        await saved.save(sandbox, CachePackRequest(whole=["workarea/deps"], added=False))
        await output_of(sandbox, "mkdir -p deps/a/locked/inner && chmod 0 deps/a/locked")
        await saved.restore(sandbox, CacheUnpackRequest(replacing=["workarea/deps"]))
        assert (await output_of(sandbox, "ls deps/a")).split() == ["kept"]


def test_a_folder_is_replaced_where_an_overlay_refuses_to_move_its_inner_ones(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    (tmp_path / "deps/a/b").mkdir(parents=True)
    (tmp_path / "deps/a/b/file").touch()
    with monkeypatch.context() as patched:
        patched.setattr(os, "rename", refuse)
        delete(str(tmp_path / "deps"))
    assert not (tmp_path / "deps").exists()
