"""A line chooses among what the user allows, and never widens it."""

import json

import pytest

from llmfun.batch.cluster import RayExecutor
from llmfun.batch.local import LocalExecutor
from llmfun.batch.plan import Plan
from llmfun.batch.task_list import TaskList
from llmfun.errors import UsageError
from tests.batch.support import Obedient, result_of, text_of, write_tasks
from tests.support.model_server import ModelServer

BASE = {"image": "llmfun/base"}
ENVIRONMENTS = [
    {"tag": "online", "allowNet": ["127.0.0.1:1"], "config": BASE},
    {"tag": "installs", "setup": {"commands": ["true"], "allowNet": ["127.0.0.1:1"]}, "config": BASE},
    {"tag": "token", "config": {**BASE, "options": {"10_own": ["-e", "TOKEN=hunter2"]}}},
    {"tag": "strict", "config": {**BASE, "options": {"10_own": ["--runtime", "runsc"]}}},
]
ENV, SETUP = "sandboxConfig.defaultEnvironment", {"sandboxConfig.setup": True}


@pytest.fixture(params=["here", pytest.param("ray", marks=pytest.mark.slow)])  # Only that stage has Ray.
def vet(bench, request, monkeypatch):
    """Checks one line as a batch does before it starts. That asks no server anything."""
    path = bench.folder / "environments.yaml"
    path.write_text(json.dumps({"version": 1, "environments": ENVIRONMENTS}))
    bench.configure(sandboxConfig={"userExecutionEnvironmentsFile": str(path)}, model="ollama:small")
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-user")

    def vet(line, flags):
        listed = TaskList(write_tasks(bench, {"a": "true", "b": "true"}, b=line)[1])
        plan = Plan(listed, bench.folder / "out", bench.config_file, flags=flags)
        is_local = request.param == "here"
        plan.check((LocalExecutor(plan, print) if is_local else RayExecutor(plan, print, "auto")).check)

    return vet


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        ({"setup": True}, {}, "setup opens the network.*Add --setup"),
        ({"setupCommands": "true"}, {"sandboxConfig.setupCommands": ["ls"]}, "setupCommands opens"),
        ({"packages": "jq"}, {}, "packages opens the network"),
        ({"expose": "22:8000"}, {"sandboxConfig.expose": ["8000"]}, "Add --expose 22:8000"),
        ({"env": "host"}, {"sandboxConfig.allowHostEnvironment": True}, "host, which has no container"),
        ({"env": "online"}, SETUP, "network to 127.0.0.1:1"),
        ({"env": "installs"}, {}, "network to 127.0.0.1:1"),
        ({"env": "token"}, {}, "the variable TOKEN"),
        ({"env": "base"}, {ENV: "strict"}, "another runtime than runsc"),
        (BASE, {ENV: "strict"}, "another runtime than runsc"),
        ({"model": "openai:gpt-5"}, {}, "openai:gpt-5 is not at a server that you chose"),
        ({"model": "weights.gguf"}, {}, "would be loaded on this machine"),
    ],
)
def test_a_line_that_would_widen_a_permission_is_a_fault(vet, line, flags, message):
    with pytest.raises(UsageError, match=f"line 2: .*{message}"):
        vet(line, flags)


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ({"setup": False}, {}),
        ({"setup": True, "setupCommands": "true", "packages": "jq"}, SETUP),
        ({"expose": "8000:8000"}, {"sandboxConfig.expose": ["8000", "9000"]}),
        ({"env": "online"}, {ENV: "online"}),
        ({"env": "node"}, {ENV: "online"}),
        ({"model": "ollama:large"}, {}),
        ({"model": "openai:gpt-5-mini"}, {"model": "openai:gpt-5"}),
    ],
)
def test_the_same_is_accepted_once_the_user_allows_it(vet, line, flags):
    vet(line, flags)


def test_a_setting_allows_setup_but_an_untrusted_projects_does_not(bench, vet):
    bench.write({".llmfun.yaml": "sandboxConfig: {setup: true}"})
    with pytest.raises(UsageError, match="Add --setup"):
        vet({"setup": True}, {})
    bench.configure(sandboxConfig={"setup": True})
    vet({"setup": True}, {})


def test_each_line_gets_its_environment_and_setup(bench, server):
    prompts = dict.fromkeys(("node", "plain"), "{ which node; cat ~/tool; } > seen 2> /dev/null; true")
    more = {"node": {"environment": "node", "setup": False}, "plain": {"setupCommands": "echo made > ~/tool"}}
    bench.run(*write_tasks(bench, prompts, **more), "--setup", "--image", "llmfun/base")
    assert text_of(bench, "node/changes.patch").endswith("/node\n")
    assert text_of(bench, "plain/changes.patch").endswith("@@\n+made\n")


def test_each_line_gets_its_model_and_each_server_only_its_own_key(bench):
    with ModelServer(Obedient()) as first, ModelServer(Obedient()) as second:
        models = [
            {"modelName": name, "server": {"url": server.url, "apiKey": f"key-of-{name}"}}
            for name, server in (("small", first), ("large", second))
        ]
        bench.without_container().configure(codeModels=models)
        bench.run(*write_tasks(bench, {"a": "true", "b": "true"}, b={"model": "large"}))
    assert [result_of(bench, name)["model"] for name in "ab"] == ["small", "large"]
    for name, server in (("small", first), ("large", second)):
        assert {request["model"] for request in server.requests} == {name}
        assert {visit.headers["authorization"] for visit in server.visits} == {f"Bearer key-of-{name}"}
