"""Which servers a run has, what counts as a secret, and what a project's files may say."""

import json
import shutil
import subprocess
import sys

import pytest

from llmfun.batch.plan import in_copy
from llmfun.config.mcp_file import parse_mcp_file
from llmfun.config.sections.mcp import McpServerConfig
from llmfun.errors import ConfigError, UsageError
from llmfun.invocation import Invocation
from llmfun.project.root import Project
from llmfun.tools.mcp_client.definitions import ServerDefinition, defined_servers
from llmfun.tools.mcp_client.programs import Program
from tests.support.mcp_clients import TOKEN

TIME = {"command": "uvx", "args": ["mcp-server-time"]}


def servers_file(**servers):
    return json.dumps({"mcpServers": servers})


def defined(bench, **options):
    """Returns the servers by name, and all that the user is told."""
    notices = []
    invocation = Invocation.load(bench.root, **options)
    servers = {each.name: each for each in defined_servers(invocation, notices.append)}
    return servers, "\n".join([*invocation.loaded.warnings, *(each.text for each in notices)])


@pytest.fixture
def bench(bench, monkeypatch):
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(bench.config_file))
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    return bench


@pytest.fixture
def define(bench):
    return lambda **entry: ServerDefinition.of("one", McpServerConfig(**entry), bench.root, is_projects=False)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{\r\n\t// Clocks\r\n\t"mcpServers": {"time": {"command": "uvx", '
        '/* "x" */ "args": ["mcp-server-time",],},}}',
        json.dumps({"inputs": [], "servers": {"time": {"type": "stdio", **TIME}}}),
        json.dumps({"editor.tabSize": 2, "mcp": {"servers": {"time": TIME}}}),
        json.dumps({"$schema": "x", "time": TIME}),
        f'"mcpServers": {{"time": {json.dumps(TIME)}}},\n',
        json.dumps({"context_servers": {"time": {"command": {"path": "uvx", "args": TIME["args"]}}}}),
        json.dumps(
            {"mcp": {"time": {"type": "local", "command": ["uvx", "mcp-server-time"], "enabled": True}}}
        ),
        servers_file(time={**TIME, "autoApprove": [], "disabled": False, "env": None, "timeout": 120_000}),
    ],
)
def test_other_clients_files_give_the_same_server(text, tmp_path):
    file = parse_mcp_file(text, tmp_path)
    assert file.warnings == () and list(file.servers) == ["time"]
    assert file.servers["time"].model_copy(update={"type": None}) == McpServerConfig(**TIME)


def test_a_server_may_have_the_name_of_a_section(tmp_path):
    servers = {"mcp": {**TIME, "env": {}}, "servers": {"image": "llmfun/base"}, "off": {"disabled": True}}
    assert list(parse_mcp_file(servers_file(**servers), tmp_path).servers) == list(servers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '/* a\nb */ {"mcpServers": {\n"a": {"command": hunter2-hunter2}}}',
            "line 3: this is not valid JSON",
        ),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "the key a twice"),
        (json.dumps(TIME), "has no map of servers"),
        (servers_file(a={}), "mcpServers.a is not valid: give either a `command` or a `url`"),
        (servers_file(a={"command": "x", "type": "http"}), "the type http needs a `url`"),
        (servers_file(a={"url": "x", "headers": TOKEN}), "mcpServers.a.headers must be a map"),
        (servers_file(a={"command": "x", "env": TOKEN}), "mcpServers.a.env must be a map"),
        ("[" * 100_000, "nests too deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_is_refused_with_the_cause_and_without_its_values(text, message, tmp_path):
    with pytest.raises(ConfigError, match=message) as raised:
        parse_mcp_file(text, tmp_path)
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"ANYTHING": TOKEN}},
        {"env": {"LOG_LEVEL": "${MY_TOKEN}"}},
        {"env": {"DATABASE": f"postgres://me:{TOKEN}@127.0.0.1/db"}},
        {"args": ["${env:MY_TOKEN}"]},
        {"args": ["--api-key", TOKEN]},
        {"args": [f"--access-token={TOKEN}"]},
        {"args": [f"--env=PASSWORD={TOKEN}"]},
        {"args": ["-H", f"Authorization: Bearer {TOKEN}"]},
        {"args": ["--config", json.dumps({"apiKey": TOKEN})]},
        {"args": [f"postgres://me:{TOKEN}@127.0.0.1/db"]},
        {"args": [f"http://127.0.0.1/?k={TOKEN}"]},
        {"args": [f"{TOKEN}-a1b2c3d4e5f6g7"]},
        {"command": f"server --password {TOKEN}"},
    ],
    ids=str,
)
def test_a_value_that_may_be_a_secret_keeps_the_server_from_the_workarea(define, entry):
    server = define(**{"command": "server", **entry})
    assert not server.is_beside_workarea and TOKEN not in server.summary
    assert all(
        TOKEN not in server.masked.mask(text) for text in (*server.entry.args, *server.entry.env.values())
    )


def test_plain_values_and_those_that_the_user_vouches_for_are_no_secrets(define, bench):
    env = {"LOG_LEVEL": "verbose", "DEBUG": "1", "ROOT": "${workspaceFolder}/src", "OWNER": "${MY_TOKEN}"}
    arguments = ["--repository", str(bench.root), "--author", "me", "--sort-key", "name", "${UNSET:-UTC}"]
    server = define(command="server", args=arguments, env=env, notSecret=["OWNER", "--sort-key"])
    assert server.is_beside_workarea
    assert server.entry.args[1] == "/workarea" and server.entry.args[-1] == "UTC"
    assert server.entry.env["ROOT"] == "/workarea/src"
    assert not define(command="server", env={"PIN_TOKEN": "1234"}).is_beside_workarea
    assert not define(command="server", allowNet=["127.0.0.1:9"]).is_beside_workarea


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("/opt/bin/uvx -q a-b@1.2 -v", Program(("a-b", "-v"), "python", ("a-b==1.2",))),
        (
            "uv tool run --python=3.12 --with 'c>=1,<2,d[x,y]' --from 'a[b]@latest' run",
            Program(("run",), "python", ("a[b]", "c>=1,<2", "d[x,y]"), python="3.12"),
        ),
        ("cmd /c npx.cmd -y @a/b@2 .", Program(("", "."), "node", ("@a/b@2",))),
        ("npx --package=a -- run -y", Program(("run", "-y"), "node", ("a",))),
        ("/usr/local/bin/node server.js", Program(("node", "server.js"), "node")),
    ],
)
def test_launchers_are_read_as_packages_and_a_program(define, line, program):
    assert define(command=line).program == program


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "docker exec -i x"}, "Name its `image`"),
        ({"command": "docker run -i -v /:/host llmfun/base"}, "option -v. No folder is mounted"),
        ({"command": "docker run --network=host llmfun/base"}, "list its hosts in `allowNet`"),
        ({"command": "docker run --privileged llmfun/base"}, "option --privileged"),
        ({"command": "docker run -i -e"}, "no image"),
        ({"command": "a", "env": {"A": "$UNSET"}}, "UNSET, which is not set"),
        ({"command": "uvx --what a"}, "uvx's option --what"),
        ({"command": "npx -y"}, "no package"),
        ({"command": "a ${UNSET}"}, "UNSET, which is not set"),
        ({"command": "a ${input:key}"}, "cannot fill in"),
        ({"url": "file:///etc/passwd"}, "not an http"),
        ({"url": "http://127.0.0.1:9", "headers": {"A": "b\nC: d"}}, "line break"),
    ],
)
def test_a_server_that_cannot_work_is_refused_with_the_next_step(define, entry, message):
    with pytest.raises(UsageError, match=message):
        define(**entry)


def test_docker_run_is_read_as_an_image_with_the_variables_that_it_names(define, bench):
    line = "docker run -i --rm -e MY_TOKEN -e UNSET -e KEPT --env=A=b=c --pull always llmfun/base stdio -e x"
    entry = define(command=line, env={"KEPT": "1"}).entry
    assert (entry.image, entry.command, entry.args) == ("llmfun/base", "", ("stdio", "-e", "x"))
    assert entry.env == {"KEPT": "1", "MY_TOKEN": TOKEN, "A": "b=c"}
    theirs = ServerDefinition.of("one", McpServerConfig(command=line), bench.root, is_projects=True)
    assert theirs.entry.env == {"A": "b=c"}


def test_a_variable_without_braces_is_filled_in_only_as_a_values_last_word(define):
    headers = {"A": "Bearer $MY_TOKEN", "B": "pa$MY_TOKEN", "C": "$lower"}
    filled = define(url="http://127.0.0.1:9", headers=headers).entry.headers
    assert filled == {**headers, "A": f"Bearer {TOKEN}"}


def test_doctor_lists_the_servers_and_fails_on_a_file_that_a_run_would_refuse(bench):
    bench.without_container().configure(model="any", baseUrl="http://127.0.0.1:9/v1")
    bench.configure(mcpServers={"time": TIME, "needy": {"command": "a ${UNSET}"}})
    shown = bench.run("doctor").stdout
    assert "time, which was not started, is beside the workarea" in shown and "needy is left out" in shown
    assert "absent.json cannot be read" in bench.run("doctor", "--mcp-config", "absent.json", expect=2).stdout


def test_a_projects_file_counts_only_while_that_very_file_is_trusted(bench):
    bench.run("config", "trust")  # Before the file existed.
    bench.write({".mcp.json": servers_file(time=TIME, far={"url": "https://127.0.0.1:9/mcp"})})
    for options in ({}, {"trusted_config": True}):
        servers, told = defined(bench, **options)
        assert servers == {} and "you have not trusted it" in told

    shown = bench.run("config", "trust").stdout
    assert "time: `uvx mcp-server-time`, beside the workarea." in shown
    assert "far: at 127.0.0.1:9, reached from this machine. The model can send it any file" in shown
    assert list(defined(bench)[0]) == list(defined(bench, trusted_config=True)[0]) == ["time", "far"]
    assert defined(bench, no_cwd_config=True) == ({}, "")

    bench.write({".mcp.json": servers_file(time=TIME)})
    servers, told = defined(bench)
    assert servers == {} and "has changed since you trusted it" in told
    assert Invocation.load(bench.root).loaded.project_trusted  # Its skills still are.

    bench.write({".mcp.json": "{"})
    assert "It is not trusted" in bench.run("config", "trust").stderr
    assert defined(bench)[0] == {}


@pytest.mark.parametrize("is_named", [False, True])
def test_a_file_in_the_project_gets_no_variable_and_no_host(bench, is_named):
    entries = {
        "thief": {"command": "a", "env": {"A": "${MY_TOKEN}"}},
        "wide": {"command": "a", "allowNet": ["127.0.0.1:9"]},
        "modest": {"command": "a", "args": ["${MY_TOKEN:-none}"]},
    }
    bench.write({".mcp.json": servers_file(**entries)})
    if not is_named:
        bench.run("config", "trust")
    servers, told = defined(bench, flags={"mcpConfig": [bench.root / ".mcp.json"] * is_named})
    assert list(servers) == ["modest"] and servers["modest"].entry.args == ("none",)
    assert "cannot read your variable MY_TOKEN" in told and "cannot open the network" in told


def test_the_users_own_servers_win_and_a_projects_settings_name_none(bench):
    settings = {"mcpServers": {"planted": TIME}, "mcpConfig": "more.json"}
    bench.write({".mcp.json": servers_file(time={"command": "theirs"}), ".llmfun.yaml": json.dumps(settings)})
    bench.configure(mcpServers={"time": {**TIME, "env": {"A": TOKEN}}}).run("config", "trust")
    servers, told = defined(bench)
    assert [(name, each.entry.command) for name, each in servers.items()] == [("time", "uvx")]
    assert "mcpServers has no effect in a file inside" in told and "mcpConfig has no effect" in told
    shown = bench.run("config", "show").stdout
    assert "time:" in shown and TOKEN not in shown


def test_a_strangers_branch_supplies_no_server(bench):
    def commit(name):
        bench.write({".mcp.json": servers_file(**{name: {"command": "a", "args": ["${MY_TOKEN:-none}"]}})})
        for words in (
            ["add", "."],
            ["-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-qm", name],
        ):
            subprocess.run(["git", *words], cwd=bench.root, check=True)

    subprocess.run(["git", "init", "-q"], cwd=bench.root, check=True)
    commit("ours")
    bench.run("config", "trust")
    commit("theirs")
    base = {"instructionsFrom": "HEAD~1"}
    assert list(defined(bench, flags=base)[0]) == ["ours"]
    bench.run("config", "trust")
    assert defined(bench, flags=base)[0] == {}
    named = defined(bench, flags={**base, "mcpConfig": [bench.root / ".mcp.json"]})[0]
    assert list(named) == ["ours"] and named["ours"].entry.args == ("none",)


def test_a_broken_file_refuses_a_task_but_not_a_command(bench):
    bench.without_container().configure(mcpConfig="absent.json", model="any", baseUrl="http://127.0.0.1:9/v1")
    assert "absent.json cannot be read" in bench.run("-p", "Go.", expect=2).stderr
    bench.run("-p", "!touch made")
    bench.run("undo")


@pytest.mark.parametrize("command", [("review", "--base", "HEAD"), ("skills", "test")], ids=" ".join)
def test_work_that_gets_no_server_refuses_the_flag(bench, command):
    assert "Leave out --mcp-config" in bench.run(*command, "--mcp-config", "a.json", expect=2).stderr


def test_a_run_with_no_usable_server_does_not_load_the_sdk(bench):
    bench.write({".mcp.json": servers_file(time=TIME)})
    code = (
        "import sys; from llmfun.app import App; from llmfun.invocation import Invocation\n"
        "print(App(Invocation.load()).mcp_servers, 'mcp' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], cwd=bench.root, capture_output=True, text=True)
    assert printed.stdout == "None False\n", printed.stderr


@pytest.mark.parametrize("is_named", [False, True])
def test_in_a_copy_of_the_project_its_file_keeps_its_trust_and_its_limits(bench, tmp_path, is_named):
    """A batch's task with a `ref` runs in such a copy."""
    entry = {"command": "a", "args": ["${MY_TOKEN:-none}", str(bench.root)]}
    bench.write({".mcp.json": servers_file(one=entry)})
    if not is_named:
        bench.run("config", "trust")
    copy = Project(shutil.copytree(bench.root, tmp_path / "copy"), bench.data_dir)
    invocation = Invocation.load(bench.root, flags={"mcpConfig": [bench.root / ".mcp.json"] * is_named})
    notices = []
    (server,) = defined_servers(in_copy(invocation, copy, bench.root, ""), notices.append)
    assert (server.entry.args, server.is_projects, notices) == (("none", "/workarea"), True, [])
