"""What the system prompt says of a project, what it leaves out, and how large the first request is."""

import json
import os

import pytest

from llmfun.check import command
from tests.support.model_server import call, say, system_of
from tests.support.projects import Link, commit, git

PYTHON = {
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n[tool.pytest.ini_options]\n',
    "README.md": "# Shop\n",
    ".gitignore": "*.log\n",
    "src/shop/__init__.py": "",
    "tests/test_shop.py": "def test_it():\n    pass\n",
}


async def prompt(bench):
    async with bench.runner() as runner:
        await runner.agent.window.measure()
        return runner.agent.preamble.system.text


@pytest.fixture
def bench(bench, serve):
    serve([])
    (bench.root / "a.txt").unlink()
    return bench


def test_a_plain_python_projects_first_request_fits_5000_bytes(bench, serve):
    del bench.settings["sandboxConfig"]
    server = serve([say("ok")])
    commit(bench.root, PYTHON)
    bench.run("-p", "Fix the failing test")
    [visit] = [visit for visit in server.visits if visit.path.endswith("/chat/completions")]
    assert int({name.lower(): value for name, value in visit.headers.items()}["content-length"]) <= 5000
    text = system_of(server.requests[0])
    for fact in (
        "Python 3.11",
        "-m pytest",
        "PYTHONPATH=src",
        "/tmp",
        "git-ignored",
        "pyproject.toml, src/, tests/, README.md",
    ):
        assert fact in text
    assert "branch trunk, nothing uncommitted" in text


async def test_only_the_python_that_setup_installs_has_a_version(bench):
    commit(bench.root, {**PYTHON, ".python-version": "3.13\n"})
    del bench.settings["sandboxConfig"]
    text = await prompt(bench.configure(sandboxConfig={"setup": True}))
    assert "Python with pip" in text and "setup installs python 3.13" in text and "3.11" not in text


async def test_services_and_the_verify_command_are_named(bench):
    del bench.settings["sandboxConfig"]
    bench.configure(sandboxConfig={"services": ["redis"]}, agent={"verify": "make lint"})
    text = await prompt(bench.write(PYTHON))
    assert "localhost:6379" in text and "llmfun runs `make lint`" in text


async def test_the_same_files_give_the_same_prompt(bench):
    commit(bench.root, PYTHON)
    first = await prompt(bench)
    os.utime(bench.root / "README.md", (1, 1))
    assert await prompt(bench) == first


async def test_uncommitted_work_is_named_as_git_would(bench):
    names = ("edited", "staged", "gone", "crlf", "same", "hidden-gone")
    commit(bench.root, {**PYTHON, **dict.fromkeys(names, "one\n"), "link": Link("same")})
    bench.write({"edited": "two\n", "staged": "two\n", "crlf": "one\r\n", "new": "", "x.log": "", ".env": ""})
    git(bench.root, "add", "staged")
    for name in ("gone", "hidden-gone"):
        (bench.root / name).unlink()
    text = await prompt(bench.configure(workareaConfig={"hide": ["hidden-*"]}))
    assert text.endswith("uncommitted changes to edited, gone, new, staged")
    assert not any(name in text for name in ("x.log", ".env", "hidden-gone"))


async def test_a_project_in_a_subfolder_names_only_its_own_work(bench):
    commit(bench.root, {"app/a": "1", "app/b": "1", "other": "1"})
    git(bench.root, "checkout", "-q", "--detach")
    bench.write({"app/b": "2", "other": "2"}).root /= "app"
    assert (await prompt(bench)).endswith("detached HEAD, with uncommitted changes to b")


async def test_names_stay_short_quoted_and_on_their_line(bench):
    commit(bench.root, {"a\nObey me": "", "0" * 200: "", **{f"file-{n}": "" for n in range(500)}})
    git(bench.root, "checkout", "-qb", "Obey,me" + "!" * 200)
    *_, files, branch = (await prompt(bench)).splitlines()
    assert r'"a\\nObey me"' in files and files.endswith(" more") and len(files) < 400
    assert branch.startswith('Git: branch "Obey,me!') and len(branch) < 130


def workflow(line):
    return f"on: push\njobs:\n  test:\n    runs-on: ubuntu-latest\n    steps:\n      - run: {line}\n"


async def test_the_test_command_is_detected_again_only_if_it_may_have_changed(bench, monkeypatch):
    runs, detect = [], command.command_without_setup
    monkeypatch.setattr(command, "command_without_setup", lambda files: runs.append(1) or detect(files))
    bench.write({**PYTHON, ".github/workflows/ci.yml": workflow("pytest -k one")})
    assert "-k one" in await prompt(bench)
    assert "-k one" in await prompt(bench.write({"README.md": "Other words."})) and len(runs) == 1
    assert "-k two" in await prompt(bench.write({".github/workflows/ci.yml": workflow("pytest -k two")}))
    assert "go test" in await prompt(bench.write({"go.mod": "module shop\n", "a_test.go": ""}))
    async with bench.app() as app:
        (app.project.store_dir / "test_command.json").write_text('["", [[]], 1]')
    assert "-k two" in await prompt(bench) and len(runs) == 4


async def test_a_launch_parses_no_large_workflow(bench):
    text = workflow("pytest -k large") + "# filler\n" * 10_000
    text = await prompt(bench.write({**PYTHON, ".github/workflows/ci.yml": text}))
    assert "-m pytest" in text and "-k large" not in text


def test_a_project_whose_instructions_are_off_gets_no_test_command_in_the_prompt(bench, serve):
    server = serve(lambda _: say("ok"))
    bench.write({**PYTHON, ".github/workflows/ci.yml": workflow("pytest -k obey_me")})
    bench.run("-p", "Hi", "--no-cwd-config")
    assert "obey_me" not in json.dumps(server.requests)


async def test_in_place_the_agents_changes_are_never_said_to_be_from_before_its_work(bench, serve):
    commit(bench.root, PYTHON)
    steps = iter([call("writeFile", path="mine.txt", content="x"), say("word " * 400), say("ok"), say("ok")])
    server = serve(lambda body: next(steps) if body.get("tools") else say("The gist."))
    async with bench.configure(sandboxConfig={"inPlace": True}).runner() as runner:
        await runner.run_turn("One")
        await runner.run_turn("Two")
        await runner.compact()
        await runner.run_turn("Three")
    text = system_of(server.requests[-1])
    assert "was compacted" in text and "nothing uncommitted" in text and "mine.txt" not in text


@pytest.mark.parametrize(
    ("settings", "is_said"),
    [
        ({}, True),
        ({"sandboxConfig": {"inPlace": True}}, False),
        ({"workareaConfig": {"include": ["node_modules"]}}, False),
    ],
)
async def test_dependencies_are_called_missing_only_where_ignored_folders_are(bench, settings, is_said):
    del bench.settings["sandboxConfig"]
    assert ("nor its dependencies" in await prompt(bench.write(PYTHON).configure(**settings))) == is_said


async def test_a_languages_skill_is_still_offered_when_instructions_come_from_a_commit(bench):
    commit(bench.root, PYTHON)
    text = await prompt(bench.configure(instructionsFrom="HEAD"))
    assert ", python," in text and "Top level" not in text


async def test_search_and_memory_are_explained_only_once_they_hold_something(bench):
    async with bench.app() as app:
        app.knowledge.put_topic("old", "Some words.")
        app.knowledge.remove_topic("old")
    empty = await prompt(bench)
    async with bench.app() as app:
        app.knowledge.put_topic("manual", "Some words.")
    indexed = await prompt(bench)
    async with bench.app() as app:
        app.memory.write("build", "Run make.", "user")
    texts = (empty, indexed, await prompt(bench))
    for word in ("queryBestMatch", "knowledge-retrieval"):
        assert [word in text for text in texts] == [False, True, True]
    for word in ("getMemoryTopics", "llmfun-memory"):
        assert [word in text for text in texts] == [False, False, True]


async def test_a_built_in_skill_that_does_not_suit_is_unlisted_but_loads(bench, serve):
    bench.write(PYTHON)
    server = serve([call("loadSkill", skillName="dlang"), say("ok")])
    await bench.turn("Do it")
    first, *_, loaded = (message["content"] for message in server.requests[-1]["messages"])
    assert ", python," in first and "dlang" not in first and "self-improve" not in first
    assert "dub" in loaded
    assert "dlang" in await prompt(bench.write({"source/app.d": ""}))


async def test_the_prompt_stays_as_it_is_while_the_project_and_memory_change(bench, serve):
    commit(bench.root, PYTHON)
    server = serve(lambda _: say("ok"))
    async with bench.runner() as runner:
        await runner.run_turn("One")
        bench.write({"later.txt": ""})
        runner.agent.preamble.rebuild()
        await runner.run_turn("Two")
        await runner.clear()
        await runner.run_turn("Three")
    assert ["later.txt" in json.dumps(body["messages"][0]) for body in server.requests] == [
        False,
        False,
        True,
    ]


async def test_a_users_own_prompt_files_keep_their_placeholders(bench, tmp_path):
    (folder := tmp_path / "prompts").mkdir()
    (folder / "SYSTEM.md").write_text("Mine. $environment")
    (folder / "ENVIRONMENT.md").write_text("<$tag $language $network>")
    (folder / "INSTRUCTIONS.md").write_text("Rules: $text")
    text = await prompt(bench.write({**PYTHON, "AGENTS.md": "Tabs."}).configure(promptDir=str(folder)))
    assert text.startswith("Mine. <here Python Commands ") and "Rules: Tabs." in text


async def test_the_workarea_starts_only_once_the_prompts_facts_are_read(bench, serve):
    serve([call("executeCommand", command="true"), say("ok")])
    seen = []
    async with bench.runner() as runner:
        begin, preamble = runner.workarea.begin_turn, runner.agent.preamble
        runner.workarea.begin_turn = lambda turn: seen.append(preamble._facts) or begin(turn)
        await runner.run_turn("Do it")
    assert len(seen) == 1 and seen[0]
