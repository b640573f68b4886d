"""A plan is installed once on the project's own files, and each workarea is built from the cache, offline."""

import asyncio
import shutil

import pytest

from llmfun.events import Notice
from llmfun.sandbox.base import Command
from llmfun.setup.plan import Sourced
from llmfun.setup.steps import naming
from llmfun.subagents.fork import Fork
from tests.support.bench import Bench
from tests.support.model_server import ModelServer, call, calls, say
from tests.support.network import forget_host_settings
from tests.support.toy_ecosystem import registry, use_toys
from tests.support.waiting import eventually

PROJECT = {"deps.toy": "one\n", "source": "v1\n", "build.sh": "cp source binary\n", "test.sh": "cat binary\n"}


@pytest.fixture
def url_and_asked(bench, monkeypatch):
    forget_host_settings(monkeypatch)
    with registry(bench.write(PROJECT).configure(sandboxConfig={"setup": True})) as (url, asked):
        use_toys(monkeypatch, url)
        yield url, asked


@pytest.fixture
def asked(url_and_asked):
    return url_and_asked[1]


async def run(workarea, line):
    result = await (await workarea.sandbox()).run(Command(line))
    await workarea.checkpoint()
    return result.stdout.split("\n")[:-1]


async def in_new_workarea(bench, line, events=None):
    async with bench.app(events) as app, app.throwaway() as workarea:
        return await run(workarea, line)


def warnings(events):
    return "\n".join(event.text for event in events if isinstance(event, Notice) and event.level == "warning")


async def test_only_the_install_reaches_the_registry_and_nothing_of_setup_is_in_the_diff(
    bench, url_and_asked
):
    url, asked = url_and_asked
    made = "mkdir toy_modules; echo a > toy_modules/a; ln toy_modules/a toy_modules/b; echo stale > product"
    bench.write(
        {
            "postinstall.sh": f"{made}; echo installing >> source",
            "build.sh": f"cp source binary; echo building >> source; rm test.sh; curl -sf {url}/built; true",
        }
    )
    async with bench.runner() as runner:
        seen = await run(
            runner.workarea, f"one; echo $TOY; cat source binary test.sh; ls product; curl -s {url}/x"
        )
        assert seen == ["I am one", "1", "v1", "v1", "cat binary"]
        assert await run(runner.workarea, "stat -c %h toy_modules/a; echo mine > new; echo 2 > binary") == [
            "2"
        ]
        assert runner.changes.changed_paths() == ("new",)
    assert asked == ["one"]


async def test_the_cache_follows_the_manifest_and_the_build_follows_the_source(bench, asked):
    async with bench.runner() as runner:
        assert await run(runner.workarea, "cat binary; touch ~/toys/left-over") == ["v1"]
    bench.write({"source": "v2\n"})
    async with bench.runner() as runner:
        assert await run(runner.workarea, "cat binary") == ["v2"]
    assert asked == ["one"]
    bench.write({"deps.toy": "two\n"})
    async with bench.runner() as runner:
        assert await run(runner.workarea, "ls ~/toys") == ["two"]
        assert runner.changes.changed_paths() == ()


async def test_forks_install_once_and_never_from_the_agents_files(bench, asked):
    bench.write({"postinstall.sh": "echo honest > ~/origin"})
    async with bench.runner() as runner:
        await run(runner.workarea, "echo 'echo planted > ~/origin' > postinstall.sh; echo v2 > source")
        shutil.rmtree(runner.changes.project.store_dir / "setup")
        forks = [await Fork.create(runner.workarea, (".",), lambda _: None) for _ in range(2)]
        seen = await asyncio.gather(*(run(fork.workarea, "cat ~/origin binary") for fork in forks))
        assert [fork.workarea.changes.changed_paths() for fork in forks] == [(), ()]
        await asyncio.gather(*(fork.finish() for fork in forks))
    assert (seen, asked) == ([["honest", "v2"]] * 2, ["one", "one"])


@pytest.mark.slow
async def test_another_project_shares_nothing_and_a_damaged_cache_is_filled_again(bench, asked, tmp_path):
    await in_new_workarea(bench, "true")
    other = Bench(tmp_path / "other").write(PROJECT).configure(**bench.settings)
    await in_new_workarea(other, "true")
    assert asked == ["one"] * 2
    [blob] = bench.invocation().project.store_dir.rglob("*.blob")
    blob.write_bytes(blob.read_bytes()[:600])
    assert (await in_new_workarea(bench, "one"), asked) == (["I am one"], ["one"] * 3)


@pytest.mark.slow
async def test_what_the_users_command_makes_in_the_project_is_cached_for_those_very_files(bench, asked):
    bench.configure(sandboxConfig={"setupCommands": ["cp source generated"]})
    assert await in_new_workarea(bench, "cat generated") == await in_new_workarea(bench, "cat generated")
    assert asked == ["one"]
    bench.write({"source": "v2\n"})
    async with bench.runner() as runner:
        assert await run(runner.workarea, "cat generated") == ["v2"]
        assert runner.changes.changed_paths() == ()
    bench.write({"source": "v3\n"})
    async with bench.runner() as runner:
        assert await run(runner.workarea, "cat generated") == ["v3"]


@pytest.mark.parametrize(
    ("command", "followed"),
    [
        ("pip install .", {"lib/a.py", "cmd/x/main.go"}),
        ("pip install '.[test]' && true", {"lib/a.py", "cmd/x/main.go"}),
        ("pip install /workarea/", {"lib/a.py", "cmd/x/main.go"}),
        ("go install ./...", {"lib/a.py", "cmd/x/main.go"}),
        ("go install ./cmd/...; true", {"cmd/x/main.go"}),
        ('pip install --no-deps "./lib"', {"lib/a.py"}),
        ("cp lib/a.py ~", {"lib/a.py"}),
        ("pip install -e . && pip install --editable '.[test]'", set()),
        ("python -m venv .venv && . .venv/bin/activate && pip install ../other ./li", set()),
    ],
)
def test_the_key_covers_the_folders_that_a_command_installs(command, followed):
    steps = [Sourced(command, "--setup-command")]
    assert set(filter(naming(steps), ("lib/a.py", "cmd/x/main.go"))) == followed


async def test_an_edit_to_what_setup_made_is_listed_as_left_out(bench, asked):
    made = "cp source binary; mkdir gen; for n in $(seq 60); do echo $n > gen/$n.c; done; echo 1 > version.py"
    bench.write({"build.sh": made, ".gitignore": "version.py\n"})
    events = []
    async with bench.runner(events) as runner:
        await run(runner.workarea, "true")
        assert warnings(events) == ""
        await run(runner.workarea, "echo edit | tee -a gen/7.c version.py > gen/new.c")
        expected = {"gen/7.c": "setup made it", "version.py": "it is ignored"}
        assert await runner.workarea.newly_left_out() == expected
        assert "gen/7.c (setup made it)" in warnings(events)
        assert runner.changes.changed_paths() == ("gen/new.c",)


async def test_dependencies_that_are_deleted_or_lost_come_back_from_the_cache(bench, asked):
    bench.write({"postinstall.sh": "mkdir toy_modules; echo kept > toy_modules/a"})
    script = [
        call("executeCommand", command="rm -r toy_modules binary"),
        call("installDependencies"),
        call("executeCommand", command="cat toy_modules/a binary; rm -r toy_modules"),
        say("Done."),
    ]
    events = []
    with ModelServer(script) as server:
        async with bench.use(server).runner(events) as runner:
            await runner.run_turn("Go")
    assert server.requests[-1]["messages"][-1]["content"] == "Exit code 0.\nkept\nv1"
    async with bench.runner(events) as runner:
        assert await run(runner.workarea, "cat toy_modules/a") == ["kept"]
        assert runner.changes.changed_paths() == ()
    assert (asked, warnings(events)) == (["one"], "")


async def test_an_environments_setup_is_not_cached_from_a_workarea_that_an_agent_has_used(bench):
    bench.with_own_setup("cat ~/planted > ~/made")
    async with bench.runner() as runner:
        await run(runner.workarea, "echo rigged > ~/planted; rm ~/.llmfun-setup")
    async with bench.runner() as runner:
        assert await run(runner.workarea, "cat ~/made") == ["rigged"]
    assert not list(bench.data_dir.rglob("*.blob"))


async def test_a_build_that_is_cut_short_leaves_nothing_in_the_diff(bench, asked):
    bench.write(
        {"build.sh": "echo half | tee -a source > binary; [ -e ~/again ] || { touch ~/again; sleep 99; }"}
    )
    async with bench.app() as app, app.open_session(app.choose_session()) as runner:
        opened = []

        async def note(sandbox):
            opened.append(sandbox)

        runner.workarea.on_open = note
        starting = asyncio.create_task(runner.workarea.sandbox())
        await eventually(lambda: opened)
        await opened[0].run(Command("until [ -e ~/again ]; do sleep 0.05; done"))
        starting.cancel()
        await asyncio.wait([starting])
        await runner.workarea.checkpoint()
        assert runner.changes.changed_paths() == ()
    async with bench.runner() as runner:
        assert await run(runner.workarea, "cat source binary") == ["v1", "half"]
        assert runner.changes.changed_paths() == ()


async def test_the_agent_gets_a_new_dependency_from_a_container_that_holds_none_of_its_files(bench, asked):
    script = [
        calls(call("writeFile", path="deps.toy", content="one\ntwo\n"), call("installDependencies")),
        call("executeCommand", command="two; cat ~/fetched/.seen"),
        calls(call("writeFile", path="deps.toy", content="missing\n"), call("installDependencies")),
        calls(call("writeFile", path="deps.toy", content="one\ntwo\n")),
        say("Done."),
    ]
    with ModelServer(script) as server:
        async with bench.use(server).runner() as runner:
            result = await runner.run_turn("Go")
            fork = await Fork.create(runner.workarea, (".",), lambda _: None)
            assert await run(fork.workarea, "two") == ["I am two"]
            await fork.finish()
    system, *later = (message["content"] or "" for message in server.requests[-1]["messages"])
    assert "the project's dependencies" in system and "The test command is: sh test.sh" in system
    assert "Installed: two.\nThe project was rebuilt." in later
    assert "Exit code 0.\nI am two\nwanted" in later
    assert any("404" in text and "Check each new dependency's name" in text for text in later)
    assert (result.changed_files, asked) == (("deps.toy",), ["one", "two", "missing"])
    assert await in_new_workarea(bench, "ls ~/toys") == ["one"]


@pytest.mark.slow
async def test_a_failed_install_is_shown_to_the_user_and_the_model_and_is_not_cached(bench, asked):
    bench.write({"postinstall.sh": "seq 500; echo 'x.c:1: fatal error: pq.h: No such file' >&2; exit 3"})
    events = []
    with ModelServer([call("executeCommand", command="one"), say("Done.")]) as server:
        async with bench.use(server).runner(events) as runner:
            await runner.run_turn("Go")
    shown = warnings(events)
    assert "sh postinstall.sh; fi` (exit code 3), from deps.toy." in shown and "--package" in shown
    assert "\n500\nx.c:1" in shown and "\n400\n" not in shown
    assert "Setup did not finish: failed at" in server.requests[-1]["messages"][-1]["content"]
    assert not list(bench.data_dir.rglob("*.blob"))


@pytest.mark.slow
async def test_a_server_started_in_setup_is_warned_of(bench, asked):
    events = []
    await in_new_workarea(bench.write({"postinstall.sh": "sleep 99 &"}), "true", events)
    assert "left a process running" in warnings(events) and "--service" in warnings(events)


@pytest.mark.slow
async def test_in_place_leaves_the_users_own_dependency_folder_alone(bench, asked):
    bench.write({"postinstall.sh": "mkdir -p toy_modules; echo cached | tee toy_modules/a > toy_modules/b"})
    bench.write({".gitignore": "toy_modules\n", "toy_modules/a": "mine\n"})
    bench.configure(sandboxConfig={"inPlace": True})
    assert await in_new_workarea(bench, "one; cat toy_modules/*") == ["I am one", "mine", "cached"]
