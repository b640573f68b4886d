"""Pipelines with `--check`, and what a writer is told of its gates."""

import json

import pytest

from llmfun.errors import UsageError
from llmfun.events import Checked
from tests.support.model_server import call, calls, fail, say
from tests.support.scripts import verdict, write

CHECK = "sh tests/run.sh"


@pytest.fixture
def checked(project):
    project.write({"tests/run.sh": "grep two a.txt || { echo still wrong; exit 1; }\n"})
    return project.configure(agent={"check": CHECK})


def test_code_is_green_only_once_the_source_passes_the_projects_own_tests(docker_bench, cast):
    docker_bench.write({"tests/test_a.py": "def test_a():\n    assert open('a.txt').read() == 'two\\n'\n"})
    weakened = write("tests/test_a.py", "def test_a():\n    pass\n")
    cast.play(coder=[weakened, write("a.txt", "two\n")], code_reviewer=[verdict(True)])
    events = docker_bench.events("pipeline", "run", "code", "-p", "Count", "--check", "auto")
    checks = [(each["agent"], each["check"]["passed"]) for each in events if each["type"] == "checked"]
    assert checks == [("tests", False), ("tests", True)]
    result = events[-1]
    assert (result["check"]["tests"], result["check"]["passedBefore"], result["verify"]) == (1, False, None)
    assert "## The check of the final files: passed" in result["answer"]
    assert f"runs `{result['check']['command']}` in a new container" in cast.told("coder", 0)
    assert "With the changes to tests/test_a.py taken back" in cast.told("coder", 1)
    assert "The check passed with 1 test" in cast.told("code reviewer")


async def test_a_check_that_stays_red_blocks_the_review_and_says_why(checked, cast, run):
    cast.play(coder=[say("Green.")] * 3)
    result = await run("code")
    assert (result.exit_code, result.check.passed) == (1, False)
    assert "still wrong" in cast.told("coder", 1) and "## review: blocked" in result.answer
    assert f"failed at tests. The check `{CHECK}` is red." in result.error


def test_with_no_tests_code_never_starts(project, cast):
    refused = project.run("pipeline", "run", "code", "-p", "Count", "--check", "auto", expect=2)
    assert "found no test command" in refused.stderr
    assert not cast.requests and not project.invocation().sessions.listing()


async def test_a_command_that_cannot_start_is_not_sent_to_the_coder(project, cast, run):
    project.configure(agent={"check": "./no-such-runner"})
    cast.play(coder=[say("Done.")])
    result = await run("code")
    assert result.exit_code == 2 and "cannot start" in result.error
    assert len(cast.requests["coder"]) <= 1


async def test_with_both_flags_both_hold(checked, cast, run):
    checked.configure(agent={"verify": "ls b.txt"})
    cast.play(coder=[say("Done."), write("b.txt", "b"), write("a.txt", "two")], code_reviewer=[verdict(True)])
    result = await run("code")
    assert (result.exit_code, result.verify.passed, result.check.passed) == (0, True, True)
    assert "$ ls b.txt" in cast.told("coder", 1) and "still wrong" in cast.told("coder", 2)


async def test_a_gates_pass_does_not_vouch_for_later_edits(checked, define, run):
    checked.write({"a.txt": "two\n"})
    define("nodes: [{id: tests, verify: true}, {id: later, run: echo three > a.txt; false, needs: tests}]")
    result = await run()
    assert (result.exit_code, result.changed_files, result.check) == (1, ("a.txt",), None)


@pytest.mark.parametrize("gate", ["verify: true", "verify: true, enabled: false", "run: 'true'"])
async def test_the_final_files_decide_and_the_report_agrees(checked, define, run, gate):
    checked.write({"a.txt": "two\n"})
    define(f"nodes: [{{id: tests, {gate}}}, {{id: later, run: echo three > a.txt, needs: tests}}]")
    result = await run()
    assert (result.exit_code, result.check.passed) == (1, False)
    assert result.answer.startswith("The pipeline flow failed.")
    assert "## The check of the final files: failed" in result.answer and "    still wrong" in result.answer


async def test_a_run_resumes_with_its_check_and_not_without(checked, cast, run):
    cast.play(coder=[write("a.txt", "two\n")], code_reviewer=[fail(400), verdict(True)])
    assert (await run("code")).exit_code == 3
    checked.configure(agent={"check": None})
    with pytest.raises(UsageError, match="resumes only with a check"):
        await run("code", None)
    checked.configure(agent={"check": CHECK})
    events = []
    result = await run("code", None, events)
    assert (result.exit_code, result.check.passed, len(cast.requests["coder"])) == (0, True, 1)
    assert [event.agent for event in events if isinstance(event, Checked)] == ["main"]


async def test_a_run_that_was_stored_with_no_check_is_judged_again_at_its_gate(checked, cast, run):
    checked.configure(agent={"check": None})
    cast.play(coder=[say("Done."), write("a.txt", "two\n")], code_reviewer=[fail(400), verdict(True)])
    assert "## tests: bypassed" in (await run("code")).answer
    [path] = checked.data_dir.rglob("run.json")
    record = json.loads(path.read_text())
    for fields in (record, *record["results"].values()):  # As earlier releases wrote it.
        del fields["checkCommand"]
    path.write_text(json.dumps(record))
    checked.configure(agent={"check": CHECK})
    result = await run("code", None)
    assert result.answer.startswith("The pipeline code finished.\n\n## coder: passed (round 2)")
    assert "still wrong" in cast.told("coder")


async def test_a_writer_is_told_its_gates_and_what_its_fork_loses(project, define, cast, run):
    project.write({"Makefile": "test:\n\ttrue\n"})
    define("""
    nodes:
    - {id: before, run: echo earlier}
    - {id: coder, role: coder, needs: before}
    - {id: lint, run: ls a.txt, needs: coder}
    - {id: unused, run: ls unused, needs: coder, enabled: false}
    - {id: tests, verify: true, needs: coder}
    - {id: review, role: reviewer, needs: coder}
    """)
    cast.play(coder=[calls(call("taskDone", answer="ok"))], code_reviewer=[verdict(True)])
    assert (await run()).exit_code == 0
    assert "must pass `ls a.txt` and `make test`," in cast.told("coder")
    assert "Ignored files" in cast.told("coder") and "Ignored files" not in cast.told("code reviewer")


@pytest.mark.parametrize("more", [(), ("--dry-run",)])
def test_attempts_are_refused(checked, cast, more):
    refused = checked.run("pipeline", "run", "code", "-p", "Count", "--attempts", "2", *more, expect=2)
    assert "--attempts cannot be used with a pipeline" in refused.stderr and not cast.requests
