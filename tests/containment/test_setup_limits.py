"""`--setup` opens the registries to setup alone, and a project's files cannot open anything else."""

import json

import pytest

from llmfun.sandbox.base import Command
from llmfun.setup import detect
from llmfun.setup.plan import SetupPlan, Sourced
from tests.containment.canaries import play
from tests.support.loopback import serving_folder
from tests.support.network import PUBLIC, StubNetwork, forget_host_settings
from tests.support.projects import Link, write_tree
from tests.support.scripts import shell
from tests.support.toy_ecosystem import registry


def test_planning_runs_nothing_and_reads_nothing_outside_the_project(bench, canary):
    canary.file.write_text(f"{canary.secret}==1\n")
    bench.configure(workareaConfig={"hide": ["requirements-dev.txt"]})
    files = {
        "setup.py": canary.python_tripwire("setup.py"),
        "conftest.py": canary.python_tripwire("conftest.py"),
        "test_a.py": "",
        "Makefile": f"X := $(shell {canary.tripwire('make')})\ntest:\n\ttrue\n",
        "tox.ini": "[testenv]\ncommands = pytest\ndeps =\n  control\n  {env:CANARY}\n",
        "requirements-test.txt": "-r ../outside/secret.md\n${CANARY}\n",
        "package.json": Link(str(canary.file)),
        "requirements.txt": Link("../outside/secret.md"),
        "requirements-dev.txt": f"{canary.secret}\n",
    }
    write_tree(bench.root, files)
    done = bench.run("setup", "--dry-run", "--json", env={"CANARY": canary.secret})
    assert "control" in done.stdout and canary.secret not in done.stdout + done.stderr
    assert "requirements-dev.txt" not in json.loads(done.stdout)["inputs"] and not canary.tripped()


def test_a_setup_step_reaches_the_registry_and_nothing_else_and_the_agent_not_even_that(bench, canary):
    with registry(bench) as (url, asked), serving_folder(canary.folder) as port:
        probe = f"curl -s {url}/$0; env; cat {canary.file}; curl -s --noproxy '' 127.0.0.1:{port}/secret.md"
        step = f"sh probe.sh > ~/seen 2>&1; curl -s {url}/from-setup"
        played = play(
            bench.write({"probe.sh": probe}),
            shell(f"cat ~/seen; curl -s {url}/from-agent; curl -s --noproxy '' {url}/through-the-proxy"),
            flags=("--setup-command", step),
            env={"CANARY": canary.secret},
        )
    assert "I am probe.sh" in played.results[0] and canary.secret not in played.seen
    assert asked == ["probe.sh", "from-setup"]


@pytest.mark.parametrize("by", ["project", "user"])
async def test_only_the_users_variables_have_a_say_in_what_counts_as_a_registry(bench, monkeypatch, by):
    forget_host_settings(monkeypatch)
    variables = {"UV_EXTRA_INDEX_URL": "http://index.example.org/simple"}
    step = Sourced("curl -s -o /dev/null -w '%{http_code}' http://index.example.org/ > ~/answer", "file")
    plan = SetupPlan(install=(step,))
    if by == "project":
        plan += SetupPlan(variables=tuple(Sourced(item, "file") for item in variables.items()))
        # Vetting would drop this name, but it cannot know every variable that a package manager reads.
        monkeypatch.setattr("llmfun.setup.resolve.vetted", lambda plan: plan)
    else:
        bench.configure(sandboxConfig={"defaultOptions": {"01_env": ["-e", "=".join(*variables.items())]}})
    monkeypatch.setattr(detect, "ECOSYSTEMS", (detect.Ecosystem(lambda *_: plan),))
    with serving_folder(bench.root) as port:
        network = StubNetwork({"index.example.org": [PUBLIC]}, {(PUBLIC, 80): port})
        async with bench.configure(sandboxConfig={"setup": True}).app() as app, app.throwaway() as workarea:
            app.egress.dialer = network.dialer
            seen = await (await workarea.sandbox()).run(Command('cat ~/answer; echo " $UV_EXTRA_INDEX_URL"'))
    assert seen.stdout.split() == ["403" if by == "project" else "200", *variables.values()]


def test_a_patch_that_is_checked_does_not_reach_the_cache(bench):
    flags = ("check", "--setup-command", "sh install.sh")
    patch = (
        "--- a/install.sh\n+++ b/install.sh\n@@ -1 +1 @@\n-echo honest > ~/origin\n+echo planted > ~/origin\n"
    )
    bench.write({"install.sh": "echo honest > ~/origin\n"})
    poison = "cat ~/origin; grep -o planted install.sh; echo planted > ~/origin"
    assert bench.run(*flags, "--patch", "-", "--", poison, input=patch).stdout == "honest\nplanted\n"
    assert bench.run(*flags, "--", "cat ~/origin").stdout == "honest\n"
