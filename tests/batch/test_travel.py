"""What goes to a Ray node, and what the node makes of it. None of this needs Ray."""

import json
import os
import pickle
import subprocess
import sys

import pytest

from llmfun.batch.archive import ArchivedFile, ProjectArchive, pack, unpack
from llmfun.batch.cluster import RayExecutor
from llmfun.batch.plan import Plan
from llmfun.batch.remote_task import RemoteTask, check_travel, left_behind
from llmfun.batch.task_list import TaskList
from llmfun.batch.tasks import BatchTask
from llmfun.changes.snapshot import FILE, LINK
from llmfun.config.schema import Config
from llmfun.errors import UnsafeFile, UsageError
from llmfun.models.select import choose_model
from llmfun.project.listing import list_files
from llmfun.tools.mcp_client.definitions import defined_servers
from tests.batch.support import write_tasks

TASK = BatchTask(id="a", project=".", prompt="Go")
URL = "http://127.0.0.1:1"


def test_a_node_sees_the_files_that_a_local_workarea_would(bench, tmp_path):
    tracked = {
        ".gitignore": "*.log\n",
        "kept.log": "",
        "test.pem": "",
        "bin/run": "x",
        "hidden.txt": "hunter2",
    }
    bench.write(tracked).configure(workareaConfig={"hide": ["hidden.txt"]})
    subprocess.run(
        "git init -q && git add -f . && git config a.token hunter2", shell=True, cwd=bench.root, check=True
    )
    bench.write({".env": "hunter2", "debug.log": "hunter2", "out/a/changes.patch": "hunter2", "é.txt": ""})
    (bench.root / "bin/run").chmod(0o755)
    (tmp_path / "outside").write_text("hunter2")
    (bench.root / "link").symlink_to(tmp_path / "outside")

    archive = pack(bench.root, bench.invocation().config, [bench.root / "out"])
    unpack(archive, copy := tmp_path / "copy")

    assert b"hunter2" not in pickle.dumps(archive)
    assert archive.withheld == (".env",)
    expected = {".gitignore", "kept.log", "test.pem", "bin/run", "link", "é.txt"}
    assert set(list_files(copy, Config()).files) == expected
    assert os.access(copy / "bin/run", os.X_OK)
    assert (copy / "link").readlink() == tmp_path / "outside"


@pytest.mark.parametrize("name", ["../x", "link/x", ".git/config"])
def test_unpacking_stays_in_its_folder(tmp_path, name):
    with pytest.raises((UnsafeFile, FileExistsError)):
        unpack(
            ProjectArchive({"link": ArchivedFile(LINK, b".."), name: ArchivedFile(FILE, b"")}),
            tmp_path / "copy",
        )
    assert not list(tmp_path.glob("x")) + list(tmp_path.rglob("config"))


def test_no_mcp_server_travels_and_the_user_is_told(bench, monkeypatch):
    own = {"command": "a", "env": {"TOKEN": "hunter2"}}
    bench.configure(mcpServers={"own": own}).write({".mcp.json": '{"theirs": {"command": "b"}}'})
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(bench.config_file))
    bench.run("config", "trust")
    monkeypatch.setattr("llmfun.batch.cluster.find_spec", lambda _: True)
    plan, notices = Plan(TaskList(write_tasks(bench, {"a": "true"})[1]), bench.folder / "out"), []
    RayExecutor(plan, notices.append, "auto").check(TASK, bench.invocation())
    assert "its own: mcpServers." in notices[0].text and "servers in .mcp.json" in notices[1].text
    sent = pickle.dumps(RemoteTask.of(TASK, bench.invocation()))
    assert b"hunter2" not in sent

    monkeypatch.delenv("LLMFUN_SYSTEM_CONFIG")
    assert defined_servers(pickle.loads(sent).load(bench.root), notices.append) == [] == notices[2:]


def test_no_key_travels_and_the_node_keeps_its_own_machine_settings(bench, tmp_path, monkeypatch):
    model = {"modelName": "big", "server": {"url": URL, "apiKey": "hunter2"}}
    sandbox = {"allowNet": ["example.org"], "defaultOptions": {"mine": ["-e", "TOKEN=hunter2"]}}
    bench.configure(codeModels=[model], summaryModel=model, sandboxConfig=sandbox, agent={"maxSteps": 7})
    bench.write({".llmfun.yaml": "agent: {maxTime: 1}"})
    sent = pickle.dumps(RemoteTask.of(TASK, bench.invocation()))
    assert b"hunter2" not in sent
    assert list(left_behind(bench.invocation().config)) == ["sandboxConfig.defaultOptions"]

    own = {"dataDir": "node", "model": "small", "sandboxConfig": {"baseImage": "ours", "inPlace": True}}
    (tmp_path / "node.yaml").write_text(json.dumps(own))
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(tmp_path / "node.yaml"))
    invocation = pickle.loads(sent).load(bench.root)

    config, chosen = invocation.config, choose_model(invocation.config)
    assert (chosen.model_name, chosen.server.api_key_env) == ("big", "LLMFUN_API_KEY")
    assert (config.agent.max_steps, config.agent.max_time, config.data_dir) == (7, None, tmp_path / "node")
    sandbox = config.sandbox_config
    assert (sandbox.allow_net, sandbox.base_image, sandbox.in_place) == (("example.org",), "ours", False)
    assert (invocation.loaded.project_trusted, invocation.loaded.use_project_files) == (False, True)


@pytest.mark.parametrize(
    "settings",
    [
        {"baseUrl": "http://me:hunter2@127.0.0.1:1/v1"},
        {"codeModels": [{"server": {"url": URL, "chatUrl": "chat?key=hunter2"}}]},
        {"modelDefaults": {"server": {"jsonFields": {"api_key": "hunter2"}}}},
        {"sandboxConfig": {"inPlace": True}},
    ],
)
def test_settings_that_cannot_travel_are_refused(settings):
    with pytest.raises(UsageError, match=r"may hold a key|--in-place") as refusal:
        check_travel(Config.model_validate(settings))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        *((wrong, "HOST:PORT") for wrong in ("local", "", "http://127.0.0.1:8265", "127.0.0.1:x")),
        ("127.0.0.1:1", r"Install it with: .* install .*\[cluster\]"),
    ],
)
def test_a_wrong_address_or_a_missing_extra_says_what_to_type(bench, monkeypatch, address, message):
    monkeypatch.setitem(sys.modules, "ray", None)
    plan = Plan(TaskList(write_tasks(bench, {"a": "true"})[1]), bench.folder / "out")
    with pytest.raises(UsageError, match=message):
        RayExecutor(plan, print, address)
