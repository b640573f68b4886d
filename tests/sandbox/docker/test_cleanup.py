"""Sweeping removes what dead or long-gone runs left, and nothing of a live run or of another data folder."""

import os
from contextlib import closing

import pytest

from llmfun.config.schema import Config
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker.backend import DockerBackend
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.volumes import Volume, create_volume
from llmfun.sandbox.owner import DAY, ResourceOwner
from tests.support.sandboxes import BASE, base_image, open_launcher, owned_by, remove_leftovers


@pytest.fixture
def owners(tmp_path):
    """Two runs with one data folder, and a run with another."""
    made = [ResourceOwner(tmp_path / name) for name in ("ours", "ours", "theirs")]
    yield made
    for owner in made:
        owner.close()
        remove_leftovers(owner.folder.parent)


def strand(engine, owner):
    """Makes what a run leaves if it is killed after creating a container, and before starting it."""
    volume = Volume(owner.name(owner.run_id), owner.labels("workarea", owned=True))
    create_volume(engine, volume)
    image, labels = base_image(engine), owner.labels("worker", owned=True)
    mounts = [volume.mount("/workarea")]
    container = engine.client.containers.create(
        image, ["true"], auto_remove=True, labels=labels, mounts=mounts
    )
    return container.id, volume.name


def keep(engine, owner, name, idle_days):
    volume = Volume(owner.name(name), owner.labels("workarea", owned=False))
    owner.note_use(volume.name)
    create_volume(engine, volume)
    used = (record := owner.folder / "used" / volume.name).stat().st_mtime - idle_days * DAY
    os.utime(record, (used, used))
    return volume.name


async def test_a_run_sweeps_by_itself_and_only_what_is_its_to_sweep(owners, tmp_path):
    dead, alive, foreign = owners
    with closing(Engine()) as engine:
        _, (container, volume), _ = (strand(engine, owner) for owner in owners)
        _, recent = keep(engine, dead, "old", idle_days=15), keep(engine, dead, "recent", idle_days=13)
        keep(engine, foreign, "old", idle_days=15)
    dead.close()
    foreign.close()
    async with open_launcher(tmp_path / "ours") as launcher:
        await launcher.open(BASE, WorkareaId("project", "main", throwaway=True))
    containers, volumes = owned_by(tmp_path / "ours")
    assert ([each["Id"] for each in containers], volumes) == ([container], sorted([volume, recent]))
    assert [len(found) for found in owned_by(tmp_path / "theirs")] == [1, 2]
    assert alive.is_alive(alive.run_id)


def test_an_expired_volume_stays_while_a_container_uses_it(owners):
    owner, engine = owners[0], Engine()
    name = keep(engine, owner, "busy", idle_days=99)
    image, labels = base_image(engine), owner.labels("worker", owned=True)
    engine.client.containers.create(image, ["true"], labels=labels, mounts=[Volume(name, {}).mount("/a")])
    assert DockerBackend(Config(), print).sweep(owner, 0)["volumes"] == 0
    assert owned_by(owner.folder.parent)[1] == [name]
