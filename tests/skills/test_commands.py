"""`llmfun skills`, as an author uses it."""

import asyncio
import json
import subprocess
import sys

import pytest

from llmfun.config.resources import RESOURCES
from llmfun.skills.watch import edits
from tests.support.model_server import ModelServer, call, say, system_of
from tests.support.skills import write_skill

EDITS = 'echo "$@"; echo new > made.txt; echo more >> kept.txt; rm gone.txt; ln -s /etc/passwd link; exit 7'


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def skills(project):
    def run(*arguments):
        command = [sys.executable, "-m", "llmfun", "skills", *map(str, arguments)]
        return subprocess.run(command, cwd=project, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    return run


def test_a_new_skill_is_listed_and_valid_and_passes_its_case(skills):
    assert skills("new", "mine").returncode == 0
    listed = {skill["name"]: skill["source"] for skill in json.loads(skills("list", "--json").stdout)}
    assert (listed["mine"], listed["python"]) == ("project", "built-in")
    assert skills("validate", "mine").returncode == 0
    tested = skills("test")
    assert (tested.returncode, tested.stdout.split(" (")[0]) == (0, "PASS mine/counts-lines"), tested


def test_validate_reports_each_skill_of_a_folder_and_fails_if_one_is_invalid(skills, tmp_path):
    write_skill(tmp_path / "all/good")
    write_skill(tmp_path / "all/bad", "")
    done = skills("validate", tmp_path / "all", "--json")
    assert (done.returncode, [verdict["valid"] for verdict in json.loads(done.stdout)]) == (1, [False, True])


def test_run_shows_output_status_and_changes_and_leaves_the_input_alone(skills, tmp_path):
    skill = write_skill(tmp_path / "edit", files={"scripts/edit.sh": EDITS})
    source, out = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    for name in ("kept.txt", "gone.txt"):
        (source / name).write_text("old\n")
    done = skills("run", skill, "edit.sh", "--input", source, "--out", out, "--loud", "--", "--watch")
    assert (done.returncode, done.stdout) == (7, "--loud --watch\n"), done
    changed = [line.split() for line in done.stderr.splitlines()[-3:]]
    assert changed == [["deleted", "gone.txt"], ["modified", "kept.txt"], ["added", "made.txt"]]
    assert {path.name: path.read_text() for path in out.iterdir()} == {
        "kept.txt": "old\nmore\n",
        "made.txt": "new\n",
    }
    assert {path.name: path.read_text() for path in source.iterdir()} == {
        "kept.txt": "old\n",
        "gone.txt": "old\n",
    }


def test_a_prompt_case_is_judged_by_its_check_and_a_broken_case_fails(skills, tmp_path):
    prompt = 'prompt: Greet me.\ncheck: |\n  grep hello greeting.txt\n  grep Done "$SKILL_STDOUT"'
    cases = {
        "a-works": prompt,
        "b-claims": prompt,
        "c-typo": "script: x\nchek: 'false'",
        "d-escapes": "script: x\nfiles: {../a: b}",
    }
    files = {f"tests/{name}/case.yaml": text for name, text in cases.items()}
    skill = write_skill(tmp_path / "greet", "Greets people.", body="Write hello.", files=files)
    script = [call("loadSkill", skillName="greet"), call("writeFile", path="greeting.txt", content="hello")]
    with ModelServer(lambda body: script.pop(0) if script else say("Done."), window=100_000) as server:
        done = skills("test", skill, "--json", "--base-url", server.url, "--model", "m")
    assert done.returncode == 1, done
    works, claims, typo, escapes = (result["failure"] for result in json.loads(done.stdout))
    assert works is None and "greeting.txt: No such file" in claims
    assert "line 2: chek is not a known key" in typo and "../a cannot be a file" in escapes
    assert "Greets people." in system_of(server.requests[0])
    assert "Write hello." in server.requests[1]["messages"][-1]["content"]


def test_testing_nothing_is_an_error(skills, tmp_path):
    done = skills("test", write_skill(tmp_path / "bare"))
    assert done.returncode == 2 and "no test cases" in done.stderr


async def test_watching_sees_an_edit_made_during_a_run(tmp_path):
    (tmp_path / "script").write_text("one")
    watching = edits([tmp_path])
    await anext(watching)
    (tmp_path / "script").write_text("three")
    assert await asyncio.wait_for(anext(watching, "ended"), 60) is None
    await watching.aclose()


@pytest.mark.slow
def test_every_script_of_a_built_in_skill_passes_its_cases(skills):
    done = skills("test", RESOURCES / "skills", "--json")
    assert done.returncode == 0, done
    with_scripts = {folder.parent.name for folder in (RESOURCES / "skills").glob("*/scripts")}
    assert {result["skill"] for result in json.loads(done.stdout)} == with_scripts


def test_a_case_gets_all_its_files_and_each_of_its_checks_can_fail(skills, tmp_path):
    cases = {
        "a/case.yml": "files: {.env: a, 'node_modules/[x] y.key': b}\nscript: run.sh\n"
        "check: ['! grep c .env', 'grep b node_modules/*.key', grep a .env]",
        "b/case.yaml": "script: run.sh\ncheck: ['! true', 'true']",
        "c/case.yaml": "script: run.sh\ncheck: |\n  ! true\n  true",
    }
    files = {"run.sh": "true"} | {f"tests/{name}": text for name, text in cases.items()}
    done = skills("test", write_skill(tmp_path / "checked", files=files), "--json")
    whole, listed, negated = (result["failure"] for result in json.loads(done.stdout))
    assert whole is None and "check exited with 1" in listed and "`! true` cannot fail" in negated


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "own", "run.sh", "--out", "link/made"),
        ("run", "own", "run.sh", "--input", "link"),
        ("run", "link/canary", "run.sh"),
        ("test", "."),
        ("new", "planted"),
        ("validate", "./posing"),
    ],
)
def test_no_command_follows_a_projects_link_out_of_it(skills, project, tmp_path, arguments):
    outside = write_skill(tmp_path / "outside/canary", header="secret-key: x", files={"run.sh": "touch a"})
    write_skill(project / "own", files={"run.sh": "touch a"})
    (project / "posing").mkdir()
    (project / "posing/SKILL.md").symlink_to(outside / "SKILL.md")
    for name in ("link", ".agents"):
        (project / name).symlink_to(outside.parent)
    done = skills(*arguments)
    said = done.stdout + done.stderr
    assert done.returncode in (1, 2) and "leads out" in said and "secret-key" not in said, done
    assert list(outside.parent.iterdir()) == [outside]
