"""The real program on other engines: behind TLS, as Docker-in-Docker jobs have it, and on Podman."""

import pytest

from tests.install.job import DONE, FIX, JOB, assert_fixes, tool_results
from tests.support.daemons import BASE_IMAGE
from tests.support.model_server import ModelServer, call

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("engines")]


@pytest.mark.parametrize("kind", ["tls_engine", "podman"])
def test_a_shallow_detached_checkout_yields_a_patch(checkout, request, kind):
    engine = request.getfixturevalue(kind)
    history = call(
        "executeCommand", command="git log --format='log: %s' && git commit -qam Fix && echo saved"
    )
    with ModelServer([FIX, history, DONE]) as server:
        checkout.use(server).configure(sandboxConfig={"baseImage": BASE_IMAGE, "defaultEnvironment": "base"})
        events = checkout.events(*JOB, env=engine.variables)
        assert engine.docker("ps", "--all", "--quiet").stdout == b""
        assert _workarea(engine, checkout)
        checkout.run("prune", "--all", env=engine.variables)
        assert not _workarea(engine, checkout)
    assert (events[-1]["changedFiles"], events[-1]["verify"]["passed"]) == (["calc.py"], True)
    assert "log: Second\nsaved" in tool_results(events)[1]
    assert_fixes((checkout.root / "fix.patch").read_bytes(), checkout.root)


def _workarea(engine, checkout):
    scope = (checkout.data_dir / "sandboxes" / "scope").read_text()
    return engine.docker("volume", "ls", "--quiet", f"--filter=label=llmfun.scope={scope}").stdout
