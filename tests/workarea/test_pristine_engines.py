"""Pristine copies on other engines, and under `kill -9`."""

import subprocess
import sys
from dataclasses import replace

import pytest

from llmfun.environments.environment import ContainerOptions
from llmfun.workarea import pristine
from tests.support.daemons import BASE_IMAGE
from tests.support.projects import commit, git, open_changes, open_workarea, step
from tests.support.sandboxes import BASE, owned_by
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

TREE = {f"src/{number}": b"%d\n" % number for number in range(50)}
# It counts the files, the layers, and the files in those. `ls` fails under older versions of gVisor.
PROBE = """git status -s; cat src/1; echo src/* | wc -w
    grep -c /.llmfun-.*/0 /proc/mounts; cat /.llmfun-*/0/src/1 | wc -l"""


@pytest.fixture
def checkout(root, monkeypatch):
    monkeypatch.setattr(pristine, "MIN_FILES", 10)
    git(root, "init")
    commit(root, TREE)
    return root


def copies_on(daemon):
    return daemon.docker("volume", "ls", "-q", "--filter", "label=llmfun.kind=pristine").stdout.split()


@pytest.mark.xdist_group("engines")
@pytest.mark.parametrize("kind", ["runsc", "podman"])
async def test_each_chat_session_gets_the_project_and_nothing_of_the_last(
    checkout, data_dir, monkeypatch, request, kind
):
    daemon = request.getfixturevalue("tls_engine" if kind == "runsc" else "podman")
    environment = replace(BASE, options=ContainerOptions(runtime="runsc" if kind == "runsc" else None))
    count, seen = int(kind != "podman"), set()
    daemon.take_over(monkeypatch)
    for name in ("one", "two"):
        changes = open_changes(checkout, data_dir, name, sandbox_config={"base_image": BASE_IMAGE})
        async with open_workarea(changes, environment, name=name) as workarea:
            assert await step(workarea, PROBE) == f"1\n{len(TREE)}\n{count}\n0\n"
            await step(workarea, "echo edited > src/1; git mv src moved")
        seen.update(copies_on(daemon))
    assert len(seen) == count


FILLER = """
import asyncio, os, pathlib, sys
from llmfun.workarea import pristine, pristine_copy
from tests.support.projects import open_changes, open_workarea
from tests.support.sandboxes import BASE

def half(delta, *rest, records=pristine_copy.delta_records):
    yield from records(dict(list(delta.items())[: len(delta) // 2]), *rest)
    os.kill(os.getpid(), 9)

async def main():
    async with open_workarea(open_changes(*map(pathlib.Path, sys.argv[1:])), BASE) as workarea:
        await workarea.sandbox()

pristine.MIN_FILES, pristine_copy.delta_records = 10, half
asyncio.run(main())
"""


@pytest.mark.usefixtures("no_leftovers")
async def test_a_copy_whose_filler_was_killed_is_never_used_and_is_removed(checkout, data_dir, pytestconfig):
    def copies():
        return [name for name in owned_by(data_dir)[1] if name.endswith("-pristine")]

    command = [sys.executable, "-c", FILLER, checkout, data_dir]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -9
    await eventually(lambda: not owned_by(data_dir)[0])
    (unfinished,) = copies()

    async with open_workarea(open_changes(checkout, data_dir), BASE) as workarea:
        assert await step(workarea, PROBE) == f"1\n{len(TREE)}\n1\n0\n"

    (finished,) = copies()
    assert finished != unfinished
