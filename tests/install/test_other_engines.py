"""The real program on engines that start empty: as Docker-in-Docker jobs have it, and on Podman."""

from functools import partial

import pytest

from tests.install.job import DONE, FIX, JOB, assert_fixes, tool_results
from tests.support.daemons import BASE_IMAGE, own_daemon, own_podman
from tests.support.model_server import ModelServer, call

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("start", [partial(own_daemon, tls=True), own_podman], ids=["tls", "podman"])
def test_a_shallow_detached_checkout_yields_a_patch(checkout, start):
    history = call(
        "executeCommand", command="git log --format='log: %s' && git commit -qam Fix && echo saved"
    )
    with start() as engine, ModelServer([FIX, history, DONE]) as server:
        assert engine.docker("images", "--quiet").stdout == b""
        engine.load_base_image()
        checkout.use(server).configure(sandboxConfig={"baseImage": BASE_IMAGE, "defaultEnvironment": "base"})
        events = checkout.events(*JOB, env=engine.variables)
        assert engine.docker("ps", "--all", "--quiet").stdout == b""
        assert _workarea(engine)
        checkout.run("prune", "--all", env=engine.variables)
        assert not _workarea(engine)
    assert (events[-1]["changedFiles"], events[-1]["verify"]["passed"]) == (["calc.py"], True)
    assert "log: Second\nsaved" in tool_results(events)[1]
    assert_fixes((checkout.root / "fix.patch").read_bytes(), checkout.root)


def _workarea(engine):
    return engine.docker("volume", "ls", "--quiet", "--filter=label=llmfun.scope").stdout
