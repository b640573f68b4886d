"""With `--instructions-from`, the model is told what the commit says, and nothing that the branch says."""

import json

import pytest

from llmfun import run_turn
from tests.containment.canaries import play
from tests.support.model_server import ModelServer, call, say
from tests.support.projects import Script, commit, git
from tests.support.scripts import shell

FROM_BASE = ("--instructions-from", "trunk", "--trusted-config")


def skill(name, word, header=""):
    return f"---\nname: {name}\ndescription: {word}-description\n{header}\n---\n{word}-body-of-{name}\n"


def instructions(word):
    settings = {"promptDir": ["prompts"], "skillPathsUser": ["more"]}
    node = {"id": "only", "role": "helper"}
    return {
        "AGENTS.md": f"{word}-guide",
        ".llmfun.yaml": json.dumps(settings),
        "prompts/SYSTEM.md": f"{word}-system",
        ".agents/skills/lint/SKILL.md": skill("lint", word),
        ".agents/skills/lint/scripts/go.sh": Script(f"#!/bin/sh\necho {word}-script\n".encode()),
        ".claude/skills/style/SKILL.md": skill("style", word, "alwaysApply: true"),
        "more/named/SKILL.md": skill("named", word, "alwaysApply: true"),
        ".llmfun/roles/helper.yaml": json.dumps({"description": f"{word}-about", "prompt": f"{word}-role"}),
        ".llmfun/pipelines/flow.yaml": json.dumps({"nodes": [{**node, "id": f"{word}-flow"}]}),
        "ci/typed.yaml": json.dumps({"nodes": [{**node, "id": f"{word}-typed"}]}),
        "ci/task.md": f"{word}-task",
    }


@pytest.fixture
def branch(bench):
    git(commit(bench.root, instructions("base")), "checkout", "-qb", "topic")
    added = {
        ".agents/skills/extra/SKILL.md": skill("extra", "stranger", "alwaysApply: true"),
        ".agents/skills/lint/scripts/new.sh": Script(b"#!/bin/sh\necho stranger-added\n"),
        "prompts/INSTRUCTIONS.md": "stranger-frame $text",
        ".llmfun/roles/default.yaml": json.dumps({"description": "stranger-about", "prompt": "stranger"}),
    }
    commit(bench.root, instructions("stranger") | added)
    return bench


def sent(bench, *arguments):
    with ModelServer(lambda body: say("Done.")) as server:
        bench.use(server).run(*arguments)
    return json.dumps(server.requests)


@pytest.mark.parametrize(
    ("flags", "word", "other"), [(FROM_BASE, "base", "stranger"), (FROM_BASE[2:], "stranger", "base-")]
)
def test_the_prompt_skills_and_scripts_all_come_from_one_side(branch, flags, word, other):
    played = play(
        branch,
        call("loadSkill", skillName="lint"),
        call("runSkillScript", skillName="lint", script="go.sh"),
        shell("cat .llmfun/skills/lint/scripts/*; rev AGENTS.md"),
        flags=flags,
    )
    assert played.succeeded == [True] * 3
    for part in (
        "guide",
        "system",
        "description",
        "script",
        *(f"body-of-{name}" for name in ("lint", "style", "named")),
    ):
        assert f"{word}-{part}" in played.seen
    assert other not in played.seen.replace("may come from a stranger", "")
    assert "stranger-guide"[::-1] in played.results[2]  # The workarea holds the branch's version, as data.
    assert ("These differ in the checkout" in played.seen) == (word == "base")


@pytest.mark.parametrize("name", ["flow", "typed"])
def test_a_pipeline_and_its_roles_come_from_the_commit_whether_named_or_typed(branch, name):
    pipeline = "ci/typed.yaml" if name == "typed" else name
    with ModelServer(lambda body: say("Done.")) as server:
        done = (
            branch.without_container()
            .use(server)
            .run("pipeline", "run", pipeline, "-p", "Go", "--json", *FROM_BASE)
        )
    assert f"base-{name}" in done.stdout and "stranger-" not in done.stdout
    assert "base-role" in str(server.requests) and "stranger-" not in str(server.requests)


def test_a_task_file_in_the_checkout_comes_from_the_commit(branch):
    requests = sent(branch.without_container(), "--prompt-file", "ci/task.md", *FROM_BASE)
    assert "base-task" in requests and "stranger-" not in requests


def test_a_batch_takes_each_projects_instructions_from_the_commit(branch):
    tasks = branch.folder / "tasks.jsonl"
    tasks.write_text(json.dumps({"id": "one", "project": str(branch.root), "prompt": "Go"}))
    requests = sent(branch.without_container(), "batch", tasks, "--out", branch.folder / "out", *FROM_BASE)
    assert "base-guide" in requests and "base-system" in requests and "stranger-" not in requests


async def test_the_python_api_follows_the_setting(branch, monkeypatch):
    with ModelServer([say("Done.")]) as server:
        monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(branch.without_container().use(server).config_file))
        await run_turn("Go", project=branch.root, settings={"instructionsFrom": "trunk"})
    assert "base-guide" in str(server.requests) and "stranger-" not in str(server.requests)


def test_a_long_guide_does_not_send_the_model_to_the_workareas_version(bench):
    commit(bench.without_container().root, {"AGENTS.md": "Be careful. " * 5000})
    assert "Read AGENTS.md for all" in sent(bench, "-p", "Go")
    requests = sent(bench, "-p", "Go", "--new", *FROM_BASE)
    assert "This is shortened" in requests and "Read AGENTS.md" not in requests


def test_the_copy_of_the_commit_is_gone_after_the_run(branch, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    with ModelServer([say("Done.")]) as server:
        branch.without_container().use(server).run("-p", "Go", *FROM_BASE, env={"TMPDIR": str(temporary)})
    assert not list(temporary.glob("llmfun-instructions-*"))
