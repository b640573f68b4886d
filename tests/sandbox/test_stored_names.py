"""Keys, names and labels outlive a run, so they never change. The first release computed the values here."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from llmfun.environments.environment import ContainerOptions, Environment
from llmfun.environments.options import translate
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.workarea_volumes import WorkareaVolumes
from llmfun.sandbox.local import HostWorkarea
from llmfun.sandbox.owner import ResourceOwner
from tests.support.sandboxes import BASE, HOST

FOLDER_ID, RUN_ID = "0123456789abcdef", "aabbccddeeff"
KEPT = WorkareaId("project", "main")
THROWAWAY, MOUNTED = replace(KEPT, throwaway=True), replace(KEPT, mounted=Path("/srv/project"))


@pytest.fixture
def owner(tmp_path):
    (tmp_path / "sandboxes").mkdir()
    (tmp_path / "sandboxes" / "scope").write_text(FOLDER_ID)
    with closing(ResourceOwner(tmp_path)) as owner:
        owner.run_id = RUN_ID
        yield owner


@pytest.mark.parametrize(
    ("environment", "key"),
    [
        (BASE, "76d133e162349955"),
        (replace(BASE, options=ContainerOptions(user="12:34"), packages=("jq", "zip")), "c44ede664f205b81"),
        (Environment("b", "llmfun/custom:b", dockerfile=Path("/srv/é/Dockerfile")), "cb51dd5d77219291"),
        (HOST, "host"),
    ],
)
def test_an_environment_keeps_its_workarea_key(environment, key):
    assert environment.workarea_key == key


@pytest.mark.parametrize(
    ("workarea", "stem", "resources", "run_label"),
    [
        (KEPT, "llmfun-f80003e4dccbadca", "llmfun-7547fbdfa3160f53", {}),
        (THROWAWAY, "llmfun-5912078c2836d7c9", "llmfun-6b4bb5f7f420025c", {"llmfun.owner": RUN_ID}),
        (MOUNTED, "llmfun-1dd1ded06e8f0fe3", "llmfun-1de1f9f035bba219", {}),
    ],
)
def test_volumes_keep_their_names_and_labels(owner, workarea, stem, resources, run_label):
    options = translate({"10_x": ["-v", "@{llmfun}/images:/i"]}, allow_unsafe=False)
    volumes = WorkareaVolumes(Engine(), owner, workarea, replace(BASE, options=options)).all
    kinds = {f"{stem}-home": "home", resources: "resources"}
    kinds |= {} if workarea.mounted else {f"{stem}-workarea": "workarea"}
    labels = {"llmfun.scope": FOLDER_ID, "llmfun.project": "project", **run_label}
    assert {volume.name: volume.labels for volume in volumes} == {
        name: {"llmfun.kind": kind, **labels} for name, kind in kinds.items()
    }


@pytest.mark.parametrize(
    ("workarea", "name"),
    [(KEPT, "llmfun-eb302172e4c3aacf"), (THROWAWAY, "llmfun-69fa1b641c7de7f0-throwaway")],
)
def test_a_host_workarea_keeps_its_folder(owner, tmp_path, workarea, name):
    assert HostWorkarea.of(owner, workarea).root == tmp_path / "sandboxes" / "host" / name / "workarea"
