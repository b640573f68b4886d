"""The setup cache between jobs: who saves it, what it holds, and that it hits on a new engine."""

from contextlib import closing

import pytest

from llmfun.config.schema import Config
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.images import Images
from tests.recipes.github_runner import OURS
from tests.recipes.project import DONE, INSTALL, add_strangers_commit, stamp_seen
from tests.support.daemons import BASE_IMAGE, own_daemon
from tests.support.model_server import call
from tests.support.sandboxes import BASE, base_image

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("action")]

LOOK = call("executeCommand", command="cat ~/stamp")


def set_up(github, event_name="push", *, ref=None, earlier=(), **variables):
    checkout = {"uses": "actions/checkout", "with": {"ref": ref} if ref else {}}
    steps = [checkout, *earlier, {"uses": OURS, "with": {"command": "setup"}}]
    job = github.job({"steps": steps}, event_name, variables=INSTALL | variables)
    assert not job.failed, job.log
    return job


def look(github, model, **variables):
    server = model(github, [LOOK, DONE])
    names = {name: "${{ vars.%s }}" % name for name in ("LLMFUN_MODEL", "LLMFUN_BASE_URL")}  # noqa: UP031
    step = {"uses": OURS, "env": names, "with": {"prompt": "Look", "args": "--setup"}}
    job = github.job({"steps": [{"uses": "actions/checkout"}, step]}, variables=INSTALL | variables)
    assert not job.failed, job.log
    return stamp_seen(server)


def test_the_default_branchs_cache_hits_on_an_engine_that_built_the_image_anew(github, model):
    (job,) = github.workflow("cache", "push", {}, setup=INSTALL).values()
    assert "up to date" in job.summary, job.log
    (files,) = github.caches.values()
    assert [path.suffix for path in files] == [".blob"]
    first = look(github, model)

    with closing(Engine()) as outer, own_daemon() as engine:
        tag = Images(outer, Config(), lambda _: None)._tag(BASE.image)
        engine.load_base_image()
        engine.docker("create", "--name=rebuilt", BASE_IMAGE, "true")
        assert engine.docker("commit", "rebuilt", tag).stdout.decode().strip() != base_image(outer)
        assert look(github, model, **engine.variables) == first

    set_up(github, "schedule")
    assert list(github.caches.values()) == [files]  # Nor did the agent's jobs save anything.
    github.caches.clear()
    assert look(github, model) != first


def test_only_the_default_branchs_own_commit_is_saved(github, origin, tmp_path):
    head = add_strangers_commit(origin, "refs/pull/1/head", tmp_path / "outside")
    git_only = {"run": "git rm -q '*.py'"}  # Python files would bring a toolchain, and take longer.
    for job in (
        set_up(github, "pull_request_target"),
        set_up(github, "workflow_dispatch", ref=head, earlier=[git_only]),
        set_up(github, GITHUB_REF="refs/heads/topic"),
    ):
        assert "not saved" in job.summary and not github.caches


def test_what_an_earlier_step_of_the_job_installed_is_not_saved(github):
    other = {"LLMFUN_SANDBOX_CONFIG__SETUP_COMMANDS": '["touch ~/other"]', "GITHUB_REF": "refs/heads/topic"}
    set_up(github, earlier=[{"uses": OURS, "env": other, "with": {"command": "setup"}}])
    assert [len(files) for files in github.caches.values()] == [1]
