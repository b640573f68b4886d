"""Pulling and building images on the real engine. The registry is the test's own, on loopback."""

import json
import secrets
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from llmfun.config.schema import Config
from llmfun.environments.environment import Environment
from llmfun.errors import SandboxError
from llmfun.events import Progress
from llmfun.sandbox.base import Command
from llmfun.sandbox.docker import debian_root
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.image_store import ImageStore, one_at_a_time
from llmfun.sandbox.docker.images import Images
from tests.support.image_registry import digest, serving_image
from tests.support.sandboxes import BASE, base_image, docker_sandbox, output_of


@pytest.fixture
def engine():
    engine = Engine()
    yield engine
    engine.close()


@pytest.fixture
def events():
    return []


@pytest.fixture
def images(engine, events):
    base_image(engine)
    return Images(engine, Config(), events.append)


@pytest.fixture
def ensure(engine, images):
    """Wraps `images.ensure`, and removes its images when the test ends."""
    made = set()

    def ensure(environment):
        made.add(image := images.ensure(environment))
        return image

    yield ensure
    for image in made:
        engine.client.api.remove_image(image, force=True)


@pytest.fixture
def registry():
    with serving_image() as address:
        yield address


def test_a_missing_image_is_pulled_once_with_progress_however_many_want_it(registry, ensure, images, events):
    environment = Environment("tiny", f"{registry}/tiny")
    assert images.find(environment) is None
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(ensure, [environment] * 3)) == {images.find(environment)}
    pulling = [event for event in events if event.task == f"Pulling {registry}/tiny"]
    assert any(event.total and event.done == event.total for event in pulling)
    assert [event.finished for event in pulling].index(True) == len(pulling) - 1


def test_an_image_that_the_registry_lacks_is_named(registry, images):
    with pytest.raises(SandboxError, match=r"(?s)absent cannot be pulled: .*Check its name"):
        images.ensure(Environment("absent", f"{registry}/absent"))


def test_a_shipped_name_is_never_pulled(images, events):
    with pytest.raises(SandboxError, match="The shipped ones are llmfun/base, llmfun/c"):
        images.ensure(Environment("typo", "llmfun/pyhton"))
    assert events == []


def test_a_prebuilt_base_image_replaces_the_build(registry, engine, ensure):
    image = ensure(Environment("tiny", f"{registry}/tiny"))
    config = Config.model_validate({"sandboxConfig": {"baseImage": f"{registry}/tiny"}})
    assert base_image(engine, config) == image


@pytest.mark.slow
async def test_a_dockerfile_is_built_again_only_when_its_context_changes(tmp_path, ensure, images, events):
    (tmp_path / "Dockerfile").write_text("FROM llmfun/base\nCOPY note /note\n")
    (tmp_path / ".dockerignore").write_text("ignored\n")
    (tmp_path / "note").write_text(note := secrets.token_hex(4))
    environment = Environment("mine", dockerfile=tmp_path / "Dockerfile")
    image = ensure(environment)
    assert events[-1] == Progress("Building llmfun/custom", finished=True)
    (tmp_path / "ignored").touch()
    async with docker_sandbox(environment) as sandbox:
        assert (sandbox.image_id, (await sandbox.run(Command("cat /note"))).stdout) == (image, note)
    (tmp_path / "note").write_text("changed")
    assert images.find(environment) is None


def test_a_failed_build_shows_the_end_of_its_output(tmp_path, images):
    (tmp_path / "Dockerfile").write_text("FROM llmfun/base\nRUN echo reason-$((6 * 7)) && exit 3\n")
    with pytest.raises(SandboxError, match=r"(?s)Dockerfile.*reason-42.*3"):
        images.ensure(Environment("mine", dockerfile=tmp_path / "Dockerfile"))


@pytest.mark.slow
async def test_packages_are_installed_over_the_image(ensure, images):
    environment = replace(BASE, packages=("bc",))
    assert ensure(environment) == images.find(environment) != images.find(BASE)
    async with docker_sandbox(environment) as sandbox:
        assert (await sandbox.run(Command("echo 6*7 | bc; id -u"))).stdout == "42\n1000\n"


@pytest.fixture
def no_debian(engine, registry, events, monkeypatch):
    monkeypatch.setattr(debian_root, "OFFICIAL", f"{registry}/debian")
    monkeypatch.setattr(debian_root, "BOOTSTRAPPED", "llmfun/absent:absent")
    return ImageStore(engine, events.append)


def test_with_no_registry_and_no_mmdebstrap_the_error_says_what_to_install(no_debian, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"install mmdebstrap .*baseImage"):
        debian_root.ensure_debian_root(no_debian, None)


@pytest.fixture
def mmdebstrap(tmp_path, monkeypatch):
    """Puts a script in its place, as the real one downloads Debian."""

    def install(body):
        for name, script in {"mmdebstrap": body, "apt-config": "echo 'Old \"ok\";'"}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    return install


def test_the_root_that_mmdebstrap_prints_is_imported_once_with_progress(
    no_debian, mmdebstrap, events, tmp_path, monkeypatch
):
    name = f"llmfun-test-root-{secrets.token_hex(4)}"
    monkeypatch.setattr(debian_root, "_REPOSITORY", name)
    monkeypatch.setattr(debian_root, "BOOTSTRAPPED", f"{name}:{debian_root.SUITE}")
    with tarfile.open(archive := tmp_path / "root.tar", "w") as root:
        root.addfile(tarfile.TarInfo(name))
    mmdebstrap(f"echo 'I: unpacking' >&2; cat '{archive}'")
    image = debian_root.ensure_debian_root(no_debian, None)
    try:
        assert no_debian.api.inspect_image(image)["RootFS"]["Layers"] == [digest(archive.read_bytes())]
        assert Progress("Making a Debian root", "unpacking") in events
        mmdebstrap("exit 1")
        assert debian_root.ensure_debian_root(no_debian, None) == image
    finally:
        no_debian.api.remove_image(image, force=True)


def test_a_failure_of_mmdebstrap_is_shown_with_the_mirror_setting(no_debian, mmdebstrap):
    mmdebstrap('echo "E: $*" >&2; exit 1')
    with pytest.raises(
        SandboxError, match=r'--aptopt=Old "ok"; bookworm - http://example.org\n.*debianMirror'
    ):
        debian_root.ensure_debian_root(no_debian, "http://example.org")


def test_the_images_command_builds_and_lists(tmp_path, images):
    def llmfun(*arguments):
        command = [sys.executable, "-c", "from llmfun.cli.main import main; main()", "images", *arguments]
        return subprocess.run([*command, "-w", tmp_path], capture_output=True, text=True, check=True).stdout

    assert llmfun("build") == f"base {images.find(BASE)}\n"
    listed = json.loads(llmfun("list", "--json"))
    assert [each["tag"] for each in listed] == ["base", "python", "node", "c"]
    assert (listed[0]["default"], listed[0]["imageId"]) == (True, images.find(BASE))


def test_a_run_does_not_say_that_it_waits_for_itself():
    events = []

    def install():
        with one_at_a_time("test-own-wait", events.append, "install it"):
            events.append("second")

    with one_at_a_time("test-own-wait", events.append, "install it"):
        (waiter := threading.Thread(target=install)).start()
        waiter.join(0.2)
        events.append("first")
    waiter.join()
    assert events == ["first", "second"]


@pytest.mark.slow
async def test_make_and_cmake_build_c_and_cpp():
    script = r"""
        printf '#include <stdio.h>\nint main() { puts("built"); }\n' | tee a.c > b.cpp
        printf 'project(b CXX)\nadd_executable(b b.cpp)\n' > CMakeLists.txt
        make a && cmake -B out -G Ninja && cmake --build out && echo $(./a; out/b)
    """
    async with docker_sandbox(Environment("c", "llmfun/c")) as sandbox:
        assert (await output_of(sandbox, script)).endswith("\nbuilt built\n")
