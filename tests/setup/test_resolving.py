"""What becomes of a plan before anything runs: its limits, its environment, the hint and the app's offer."""

import json
import subprocess

import pytest

from llmfun.environments.toolchains import ToolchainSpec
from llmfun.errors import UsageError
from llmfun.events import Notice
from llmfun.setup import vetting
from llmfun.setup.plan import SetupPlan, Sourced, all_of
from llmfun.setup.resolve import settle
from llmfun.setup.vetting import vetted
from tests.support.chat_drivers import headless
from tests.support.toy_ecosystem import registry, use_toys
from tests.support.waiting import eventually

TOY = {"deps.toy": "one\n", "main.py": ""}


def from_file(*values):
    return tuple(Sourced(value, "file") for value in values)


def values(items):
    return [item.value for item in items]


@pytest.mark.parametrize(
    "variable",
    [
        *((name, "x") for name in ("https_proxy", "NO_PROXY", "HOME", "PATH", "GIT_CONFIG_COUNT", "A=B", "")),
        *((name, "x") for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "npm_config_registry", "GOPROXY")),
        *(("A", value) for value in ("a\0b", "\ud800", "x" * 10_000)),
    ],
    ids=lambda variable: ascii(variable)[:30],
)
def test_a_variable_that_a_project_may_not_set_is_dropped_with_a_warning(variable):
    plan = vetted(SetupPlan(variables=from_file(variable, ("DEBUG", "$HOME"))))
    assert (values(plan.variables), len(plan.warnings)) == ([("DEBUG", "$HOME")], 1)


def test_a_project_names_no_package_and_no_path_outside_the_workarea():
    plan = vetted(
        SetupPlan(
            packages=from_file("sudo"),
            programs=from_file("bin", "/a:/b", "/home/llmfun/bin"),
            cached=("../x", "/etc", ".git", "node_modules"),
            install=from_file(" ", *map(str, range(500))),
            toolchains=from_file(*(ToolchainSpec("python", version) for version in ("", "3.12", "3.9"))),
        )
    )
    assert (plan.packages, values(plan.programs), plan.cached) == (
        (),
        ["/home/llmfun/bin"],
        ("node_modules",),
    )
    assert values(plan.install) == list(map(str, range(vetting.MAX_ITEMS)))
    assert values(plan.toolchains) == [ToolchainSpec("python", "3.12")]


async def test_a_project_chooses_only_an_environment_with_no_more_privileges_and_the_user_wins(bench):
    entry = {"tag": "open", "allowNet": ["127.0.0.1:9"], "config": {"image": "llmfun/base"}}
    (path := bench.folder / "environments.yaml").write_text(json.dumps({"environments": [entry]}))
    bench.configure(sandboxConfig={"userExecutionEnvironmentsFile": str(path), "allowHostEnvironment": True})

    async def chosen(*tags):
        async with bench.app() as app:
            plan, environment = settle(SetupPlan(environments=from_file(*tags)), app.offered)
        return environment.tag, len(plan.warnings)

    assert await chosen("python", "c") == ("c", 0)
    assert await chosen("open", "host", "absent") == ("base", 3)
    bench.configure(sandboxConfig={"defaultEnvironment": "node"})
    assert await chosen("c") == ("node", 0)


async def test_nothing_is_set_up_on_the_host(bench):
    events = []
    bench.without_container().configure(sandboxConfig={"setupCommands": [f"touch {bench.folder}/ran"]})
    async with bench.app(events) as app, app.throwaway() as workarea:
        await workarea.sandbox()
    assert not (bench.folder / "ran").exists()
    assert any("Setup needs a container" in event.text for event in events if isinstance(event, Notice))


@pytest.mark.parametrize("settings", [{"packages": ["jq;id"]}, {"setupCommands": ["a\0"]}])
async def test_a_malformed_addition_is_a_usage_error(bench, settings):
    async with bench.configure(sandboxConfig=settings).app() as app:
        with pytest.raises(UsageError, match=r"--package|--setup-command"):
            app.check_settings(model=False)


def test_joined_commands_all_have_to_pass_and_do_not_affect_each_other(tmp_path):
    def run(*lines):
        done = subprocess.run(all_of(from_file(*lines)), shell=True, cwd=tmp_path, capture_output=True)
        return done.returncode, done.stdout.decode().split()

    assert run("cd / # comment", "(pwd)") == (0, [str(tmp_path)])
    assert run("exit 3", "false || echo rescued") == (3, [])


def test_a_dry_run_shows_each_source_and_needs_no_docker(bench):
    flags = ("setup", "--dry-run", "--package", "jq", "--setup-command", "echo \x1b[2J\nTest  forged")
    variables = {"DOCKER_HOST": f"unix://{bench.folder}/missing.sock"}
    rows = bench.run(*flags, env=variables).stdout.splitlines()
    assert [row.split()[0] for row in rows if row[0] != " "] == ["Environment", "Package", "Install", "Test"]
    assert "\x1b" not in "".join(rows)
    plan = json.loads(bench.run(*flags, "--json", env=variables).stdout)
    assert (plan["packages"], plan["error"]) == ([{"value": "jq", "source": "--package"}], None)


@pytest.mark.parametrize(
    ("files", "settings", "count"),
    [(TOY, {}, 1), (TOY, {"setup": False}, 0), (TOY, {"setup": True}, 0), ({"main.py": ""}, {}, 0)],
)
async def test_one_line_names_the_flag_only_where_it_is_needed(bench, monkeypatch, files, settings, count):
    use_toys(monkeypatch, "http://127.0.0.1:9")
    events = []
    async with bench.write(files).configure(sandboxConfig=settings).app(events) as app:
        for _ in range(2):
            async with app.throwaway() as workarea:
                await workarea.begin_turn(1)
    hint = "The dependencies in deps.toy are not installed. To get them, add --setup."
    assert [event.text for event in events if isinstance(event, Notice)] == [hint] * count


async def test_the_app_offers_setup_once_and_a_yes_lasts(bench, monkeypatch):
    with registry(bench.write(TOY)) as (url, asked):
        use_toys(monkeypatch, url)
        async with headless(bench) as ui:
            await eventually(lambda: ui.chat.questions.open)
            assert "not found" in await ui.send("!one") and asked == []
            ui.chat.questions.answer(ui.chat.questions.open[0], True)
            assert "I am one" in await ui.send("!one")
        async with headless(bench, new=True) as ui:
            assert "I am one" in await ui.send("!one") and not ui.chat.questions.open


async def test_a_no_is_not_asked_again(bench, monkeypatch):
    use_toys(monkeypatch, "http://127.0.0.1:9")
    for questions in (1, 0):
        async with headless(bench.write(TOY)) as ui:
            await eventually(lambda: ui.chat.queue.idle)
            assert (len(ui.chat.questions.open), ui.chat.app.setup) == (questions, None)
