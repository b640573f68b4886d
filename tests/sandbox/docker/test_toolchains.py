"""The store of toolchains on a real engine. Most tests install from a small channel on loopback."""

import asyncio
import hashlib
import io
import json
import os
import secrets
import subprocess
import sys
import tarfile
from contextlib import closing
from dataclasses import replace

import pytest

from llmfun.environments.conda import PackageSet
from llmfun.environments.environment import Environment
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.errors import SandboxError
from llmfun.events import Notice, Progress
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.volumes import remove_volume
from tests.support.loopback import serving_folder
from tests.support.sandboxes import BASE, HOST, open_launcher, output_of, remove_leftovers, sweep_all

WORKAREA = WorkareaId("test", "main", throwaway=True)
PLACEHOLDER = "/opt/placeholder"


def publish(folder, name, version, depends=()):
    record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": list(depends)}
    record |= {"subdir": "noarch", "noarch": "generic"}
    script = f"#!/bin/sh\necho {name} {version} in {PLACEHOLDER}\n"
    path = {"_path": f"bin/{name}", "path_type": "hardlink", "size_in_bytes": len(script)}
    path |= {"file_mode": "text", "prefix_placeholder": PLACEHOLDER}
    files = {
        f"bin/{name}": script,
        "info/index.json": json.dumps(record),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": [path]}),
    }
    package = folder / f"{name}-{version}-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as archive:
        for member, text in files.items():
            entry = tarfile.TarInfo(member)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    data = package.read_bytes()
    return {package.name: record | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}}


class Store:
    """One set with a name of its own, so that a test touches no volume that another run uses."""

    def __init__(self, folder, engine):
        self.data, self.channel, self.engine = folder / "data", folder / "served/conda-forge", engine
        self.packages = PackageSet(f"test{secrets.token_hex(4)}", "greet", ("1.*",))
        self.greeting = f"greet 1.2 in {self.packages.prefix}\n"
        self.events = []

    def environment(self, **changes):
        return replace(BASE, conda_packages=(replace(self.packages, **changes),))

    def launcher(self, data=None):
        return open_launcher(data or self.data, self.events.append)

    async def greet(self, data=None, **changes):
        async with self.launcher(data) as launcher:
            return await output_of(await launcher.open(self.environment(**changes), WORKAREA), "greet")

    def volumes(self):
        found = self.engine.client.api.volumes(filters={"name": self.packages.name})["Volumes"] or ()
        return [volume["Name"] for volume in found]


@pytest.fixture
def store(tmp_path, home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with closing(Engine()) as engine, serving_folder(tmp_path / "served") as port:
        store = Store(tmp_path, engine)
        for subdir in ("noarch", "linux-64", "linux-aarch64"):
            (store.channel / subdir).mkdir(parents=True)
            (store.channel / subdir / "repodata.json").write_text('{"packages": {}}')
        noarch = store.channel / "noarch"
        records = publish(noarch, "greet", "1.2", ["helper"]) | publish(noarch, "helper", "1")
        records |= publish(noarch, "greet", "1.3rc1") | publish(noarch, "greet", "2.0")
        (noarch / "repodata.json").write_text(json.dumps({"packages": records}))
        (home / ".condarc").write_text(f"channel_alias: http://127.0.0.1:{port}\n")
        yield store
        remove_leftovers(store.data)
        for name in store.volumes():
            remove_volume(engine, name)


async def test_a_set_is_read_only_and_first_on_path_without_its_dependencies_programs(store):
    environment = replace(store.environment(), programs=("/workarea/bin",))
    async with store.launcher() as launcher:
        sandbox = await launcher.open(environment, WORKAREA)
        assert await output_of(sandbox, "greet; ! command -v helper") == store.greeting
        path = (await output_of(sandbox, "echo $PATH")).split(":")
        assert path[:2] == ["/workarea/bin", store.packages.programs]
        result = await sandbox.run(Command(f"touch {store.packages.prefix}/new"))
    assert "Read-only file system" in result.stderr
    assert any(isinstance(event, Progress) and store.packages.name in event.task for event in store.events)


async def test_another_data_folder_shares_the_set_and_needs_no_channel(store, tmp_path):
    await store.greet()
    store.channel.rename(tmp_path / "gone")
    store.events.clear()
    assert await store.greet(tmp_path / "other") == store.greeting
    assert not any(isinstance(event, Progress) for event in store.events)


RUN = """
import asyncio, os, pathlib, sys
from llmfun.environments.conda import PackageSet
from llmfun.environments.environment import Environment
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker import toolchains
from tests.support.sandboxes import open_launcher, output_of

name, data, before_copying = sys.argv[1:]
helper_container = toolchains.helper_container

def interrupted(*arguments):
    if before_copying == "die":
        os.kill(os.getpid(), 9)
    print("ready", flush=True)
    input()
    return helper_container(*arguments)

async def main():
    toolchains.helper_container = interrupted
    environment = Environment("base", "llmfun/base", conda_packages=(PackageSet(name, "greet", ("1.*",)),))
    async with open_launcher(pathlib.Path(data)) as launcher:
        print(await output_of(await launcher.open(environment, WorkareaId("a", "b", True)), "greet"), end="")

asyncio.run(main())
"""


def start_run(store, before_copying, **variables):
    command = [sys.executable, "-c", RUN, store.packages.name, store.data, before_copying]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | variables)


async def test_two_machines_that_install_at_once_end_with_one_copy(store, tmp_path):
    with start_run(store, "wait", XDG_CACHE_HOME=str(tmp_path / "its-cache")) as slower:
        assert await asyncio.to_thread(slower.stdout.readline) == "ready\n"
        assert await store.greet() == store.greeting
        assert (await asyncio.to_thread(slower.communicate, "\n"))[0] == store.greeting
    assert len(store.volumes()) == 2  # The contents, and the pointer to them.


async def test_what_a_killed_run_left_is_never_used_and_is_removed(store, tmp_path):
    with start_run(store, "die") as killed:
        assert await asyncio.to_thread(killed.wait) == -9
    (unfinished,) = store.volumes()
    assert list(tmp_path.glob("cache/llmfun/conda/staging-*"))
    assert await store.greet() == store.greeting
    assert unfinished not in store.volumes()
    assert not list(tmp_path.glob("cache/llmfun/conda/staging-*"))


async def test_prune_removes_a_set_only_for_its_user_and_once_it_is_idle(store, tmp_path):
    async with store.launcher() as launcher:
        sandbox = await launcher.open(store.environment(), WORKAREA)
        await asyncio.to_thread(sweep_all, launcher, BASE, store.data)
        assert await output_of(sandbox, "greet") == store.greeting
        await sandbox.close()
        await asyncio.to_thread(sweep_all, launcher, BASE, tmp_path / "other")
        assert len(store.volumes()) == 2
        await asyncio.to_thread(sweep_all, launcher, BASE, store.data)
    assert store.volumes() == []


@pytest.mark.slow
async def test_a_set_that_was_removed_by_hand_is_installed_again(store):
    await store.greet()
    assert remove_volume(store.engine, max(store.volumes(), key=len))
    assert await store.greet() == store.greeting


async def test_a_missing_version_is_named_with_those_that_exist(store):
    with pytest.raises(SandboxError, match=rf"has no {store.packages.name} 7 for .* latest are 1\.2, 2\.0\."):
        await store.greet(versions=("7.*",))
    assert store.volumes() == []


async def test_another_release_of_the_series_stands_in_with_a_warning(store):
    assert await store.greet(versions=("1.1.*", "1.*")) == store.greeting
    assert Notice(f"conda-forge has no {store.packages.name} 1.1, so 1.2 is used.", "warning") in store.events


async def test_an_image_without_glibc_is_refused_before_any_download(store):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("lib/ld-musl.so.1"))
    api, image = store.engine.client.api, f"{store.packages.name}:latest"
    api.import_image_from_data(buffer.getvalue(), store.packages.name, "latest")
    try:
        async with store.launcher() as launcher:
            with pytest.raises(SandboxError, match=r"cannot run .* musl"):
                await launcher.open(replace(store.environment(), image=image), WORKAREA)
    finally:
        api.remove_image(image)
    assert store.volumes() == []


async def test_a_host_environment_installs_nothing_and_finds_its_own_programs(tmp_path):
    events = []
    environment = replace(HOST, toolchains=(ToolchainSpec("go"),), programs=("/home/llmfun/bin",))
    async with open_launcher(tmp_path, events.append, allow_host_environment=True) as launcher:
        sandbox = await launcher.open(environment, WORKAREA)
        first, home = (await output_of(sandbox, "echo ${PATH%%:*} $HOME")).split()
    assert first == f"{home}/bin"
    assert "this machine must have go" in events[0].text


EXTENSION = r"""
    printf '#include <Python.h>\nstatic PyModuleDef m = {PyModuleDef_HEAD_INIT, "built"};
    PyMODINIT_FUNC PyInit_built(void) { return PyModule_Create(&m); }\n' > built.c
    $(python -c 'from sysconfig import *; print(get_config_var("LDSHARED"), "-I" + get_path("include"))') \
        -fPIC built.c -o built.so -lm && python -c 'import built; print(built.__name__)'
"""
CGO = r"""
    printf 'package main\n// #include <stdio.h>\nimport "C"
    func main() { C.puts(C.CString("built")); C.fflush(C.stdout) }' > a.go && go run a.go
"""
CARGO = """cargo new -q a && cd a && echo 'fn main() { println!("built"); }' > src/main.rs && cargo run -q"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("toolchain", "script"),
    [("python", EXTENSION), ("go >=1.21", CGO), ("rust", CARGO)],  # Those that other tests install.
    ids=["python", "go", "rust"],
)
async def test_a_real_toolchain_links_with_the_images_compiler(tmp_path, toolchain, script):
    environment = Environment("c", "llmfun/c", toolchains=(ToolchainSpec(*toolchain.split()),))
    async with open_launcher(tmp_path) as launcher:
        assert await output_of(await launcher.open(environment, WORKAREA), script) == "built\n"
