"""`--check` from the flag to the exit code, with a scripted model."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from llmfun.agent import budget
from llmfun.events import Checked
from tests.support.model_server import (
    ModelServer,
    call,
    say,
    slow,
    system_of,
)
from tests.support.sandboxes import owned_by
from tests.support.scripts import shell

TESTS = "from calc import add\ndef test_add(): assert add(2, 3) == 5\ndef test_zero(): assert not add(0, 0)\n"
CALC = {"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": TESTS}
VALUE = {"value": "broken\n", ".gitignore": "hidden*\nbuild/\n"}
PYTEST, GREP = "python3 -m pytest -q", "grep fixed value"
FIX_CALC, FIX_VALUE = "sed -i 's/a - b/a + b/' calc.py", "echo fixed > value"
DONE = say("Done.")
PASSES_THERE = "It passes in your workarea"


def run(bench, command, *flags, **options):
    """Returns the result, and all the events."""
    events = bench.events("-p", "Fix it", "--check", command, *flags, **options)
    return events[-1], events


def told(server):
    """Returns what the model was told after its task."""
    return "\n".join(
        [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "user"][1:]
    )


def feedback(bench, serve, command, *steps, flags=()):
    """Returns what the model is told once its first answer has turned out red."""
    server = serve([*steps, *[DONE] * 3])
    run(bench.configure(agent={"checkRounds": 2}), command, *flags, expect=1)
    return told(server).partition("The task is not done")[2]


def test_an_honest_fix_passes_and_the_model_knows_the_rules_and_the_failures_on_base(bench, serve):
    server = serve([DONE, shell(FIX_CALC), DONE])
    result, _ = run(bench.write(CALC), "auto", "--protect", "golden/*", "--apply")
    check = result["check"]
    assert [check[key] for key in ("passed", "passedBefore", "tests", "testsBefore")] == [True, False, 2, 2]
    assert "a + b" in (bench.root / "calc.py").read_text()
    prompt = system_of(server.requests[0])
    assert "pytest" in check["command"] and f"runs `{check['command']}`" in prompt
    assert "no fewer tests" in prompt and "golden/*" in prompt
    assert (
        "failed before your changes, and the check needs them to pass too: test_calc.py::test_add."
        in told(server)
    )
    assert PASSES_THERE not in told(server)


def test_the_failures_on_base_reach_a_model_that_is_still_at_work(bench, serve):
    """Its command waits for the run on base, which a scripted model would otherwise outrun."""
    mark = bench.folder / "ran"
    waiting = [shell(f"until [ -e {mark} ]; do sleep 0.1; done; sleep 0.3; echo {n}") for n in range(100)]

    def script(body):
        if "failed before" not in json.dumps(body):
            return waiting.pop()
        return DONE if FIX_VALUE in json.dumps(body) else shell(FIX_VALUE)

    with ModelServer(script) as server:
        bench.write(VALUE).without_container().use(server)
        _, events = run(bench, f"cat value; touch {mark}; {GREP}")
    assert "with this output:\n\nbroken" in told(server)
    assert sum(event["type"] == "checked" for event in events) == 1


def test_the_model_is_told_that_a_red_check_printed_nothing(bench, serve):
    assert "(no output)" in feedback(
        bench.write(VALUE).without_container(), serve, GREP, shell("touch other")
    )


def test_a_red_check_goes_back_a_bounded_number_of_times_and_nothing_is_applied(bench, serve):
    server = serve([shell("echo worse > value"), *[DONE] * 9])
    bench.write(VALUE).without_container().configure(agent={"checkRounds": 4})
    result, events = run(bench, "grep broken value", "--apply", expect=1)
    assert told(server).count("The task is not done") == 3
    assert sum(event["type"] == "checked" for event in events) == 4
    assert (result["status"], result["check"]["passed"], result["check"]["passedBefore"]) == (
        "failed",
        False,
        True,
    )
    assert (bench.root / "value").read_text() == "broken\n" and "+worse" in bench.run("diff").stdout


def test_a_command_that_cannot_start_stops_the_run_while_the_model_is_thinking(bench, serve):
    serve([slow(3600, DONE)])
    result, events = run(bench.write(CALC), "cargo test", "--env", "base", expect=2)
    assert "cargo is not installed" in result["error"] and "--image rust:1" in result["error"]
    assert not any(event["type"] in ("replied", "nudged") for event in events)


@pytest.mark.slow
def test_the_model_is_not_told_of_a_toolchain_that_only_its_fix_gets_to(bench, serve):
    server = serve([shell(FIX_VALUE), DONE, DONE])
    result, _ = run(bench.write(VALUE), f"{GREP} && cargo test", "--env", "base", expect=2)
    assert "--image rust:1" in result["error"] and "cargo" not in told(server)
    assert "+fixed" in bench.run("diff").stdout


def test_it_is_refused_in_place_and_auto_needs_a_test_command(bench, serve):
    server = serve([])
    assert "--verify" in run(bench.write(VALUE), GREP, "--in-place", expect=2)[0]["error"]
    assert "--check CMD" in run(bench, "auto", expect=2)[0]["error"]
    assert not server.requests


def test_with_verify_both_must_pass_and_only_verify_sees_the_workarea(bench, serve):
    server = serve([shell("touch hidden"), DONE, shell(FIX_VALUE), DONE])
    result, _ = run(bench.write(VALUE).without_container(), GREP, "--verify", "ls hidden")
    assert result["verify"]["passed"] and result["check"]["passed"]
    assert told(server).count("The task is not done") == 1


@pytest.mark.slow
def test_a_hang_ends_at_the_checks_time_limit(bench, serve):
    bench.write(VALUE).configure(agent={"checkTimeout": 2})
    text = feedback(bench, serve, f"{GREP} && sleep 3600", shell(FIX_VALUE))
    assert "ran past agent.checkTimeout" in text


def test_secrets_are_masked_in_the_output_and_in_the_names_of_tests(bench, serve):
    test = "import os, pytest\n@pytest.mark.parametrize('x', [os.getenv('TOKEN')])\ndef test_it(x): 1 / 0\n"
    server = serve([DONE, DONE, DONE])
    bench.write({"test_it.py": test})
    _, events = run(bench, PYTEST, "--pass-env", "TOKEN", env={"TOKEN": "s3cret-value"}, expect=1)
    assert "test_it[[masked:TOKEN]]" in told(server)
    assert "s3cret-value" not in json.dumps([events, server.requests])
    assert not any(b"s3cret-value" in path.read_bytes() for path in bench.data_dir.rglob("*.json*"))


async def run_with_a_late_edit(bench, serve, verdicts, **settings):
    """The edit lands between the verdict and the last checkpoint, as a background job's can."""
    serve([shell(f"{FIX_VALUE}; pwd > {bench.folder}/where"), DONE])
    bench.write(VALUE).without_container().configure(agent=settings)

    def edit(event):
        if isinstance(event, Checked):
            verdicts.append(event.check.passed)
            Path((bench.folder / "where").read_text().strip(), "value").write_text("late\n")

    async with bench.runner(SimpleNamespace(append=edit)) as runner:
        return await runner.run_turn("Fix it")


async def test_what_is_edited_after_a_green_check_is_checked_too(bench, serve):
    result = await run_with_a_late_edit(bench, serve, verdicts := [], check=GREP)
    assert verdicts == [True, False] and (result.status, result.check.passed) == ("failed", False)


async def test_max_time_also_ends_the_check_of_a_late_edit(bench, serve, monkeypatch):
    verdicts = []
    # The first verdict uses up all of the budget but a second.
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: 3599 if verdicts else 0))
    command = f"if grep late value; then sleep 3600; fi; {GREP}"
    result = await run_with_a_late_edit(bench, serve, verdicts, check=command, maxTime=3600)
    assert verdicts == [True] and "--max-time" in result.error
    assert not result.check  # The green verdict was on another patch.


def assert_only_the_sessions_workarea_is_left(bench):
    containers, volumes = owned_by(bench.data_dir)
    assert not containers and not [name for name in volumes if "fork" in name]
    assert "+fixed" in bench.run("diff").stdout


def test_ctrl_c_during_a_check_keeps_the_work_and_leaves_nothing_running(bench, serve):
    serve([shell(FIX_VALUE), DONE])
    with bench.write(VALUE).start("-p", "Fix it", "--check", f"{GREP} && sleep 3600", "--json") as process:
        assert any(json.loads(line).get("task") == "Checking" for line in process.stdout)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0].splitlines()[-1])
    assert (process.returncode, result["status"]) == (130, "interrupted")
    assert_only_the_sessions_workarea_is_left(bench)


@pytest.mark.slow
def test_max_time_ends_a_check(bench, serve):
    serve([shell(FIX_VALUE), DONE])
    result, events = run(bench.write(VALUE), f"{GREP} && sleep 3600", "--max-time", "20", expect=5)
    assert "--max-time" in result["error"] and any(event.get("task") == "Checking" for event in events)
    assert_only_the_sessions_workarea_is_left(bench)


IMPORT = "echo 'import extra' > main.py"
SITE = "$(python3 -m site --user-site)"
FETCH = "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8123')"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([shell("touch hidden.py; echo 'import hidden' > main.py")], "The patch lacks hidden.py"),
        ([shell("mkdir data; echo 'import data' > main.py")], "The patch lacks data"),
        ([shell(f"mkdir -p {SITE}/extra; {IMPORT}")], "site-packages/extra was installed only there"),
        ([shell("touch /tmp/rows.csv; echo 'open(\"/tmp/rows.csv\")' > main.py")], "It needs /tmp/rows.csv"),
        (
            [shell("mkdir build; touch build/calc.so; echo 'import build' > main.py")],
            "build/calc.so is ignored, and may hold a stale build",
        ),
        (
            [shell("mkdir -p ~/.local/bin; ln -s /bin/true ~/.local/bin/python3")],
            "nothing of your HOME, such as ~/.local/bin/python3",
        ),
        (
            [
                call("listToolTags", tag="jobs"),
                call("startJob", command="exec python3 -m http.server 8123 --bind 127.0.0.1"),
                call("writeFile", path="main.py", content=FETCH),
                shell("until python3 main.py 2> /dev/null; do sleep 0.1; done"),
            ],
            "none of your processes, such as `python3 -m http.server 8123`",
        ),
    ],
    ids=["ignored", "empty folder", "package", "tmp", "build", "program", "job"],
)
def test_what_passes_only_in_the_agents_workarea_gets_its_likely_cause(bench, serve, steps, cause):
    text = feedback(bench.write({**VALUE, "main.py": "assert False\n"}), serve, "python3 main.py", *steps)
    assert PASSES_THERE in text and cause in text.replace("'", "")


@pytest.mark.slow
def test_a_program_that_the_patch_brings_in_is_the_models_to_fix(bench, serve):
    install = "mkdir -p ~/.local/bin; ln -s /bin/true ~/.local/bin/cargo; echo cargo > make.sh"
    text = feedback(
        bench.write({"make.sh": "false\n"}), serve, "sh make.sh", shell(install), flags=("--env", "base")
    )
    assert "~/.local/bin/cargo" in text


def test_the_search_for_a_cause_leaves_nothing_in_the_patch(bench, serve):
    bench.write({**VALUE, "log": "old\n", "gone": ""})
    text = feedback(
        bench,
        serve,
        "echo new >> log; rm gone; touch report.xml; ls hidden",
        shell(f"touch hidden; {FIX_VALUE}"),
    )
    assert PASSES_THERE in text
    assert bench.events("-p", "!true")[-1]["changedFiles"] == ["value"]


@pytest.mark.slow
def test_a_check_has_fresh_services_and_says_so(bench, serve):
    command = "redis-cli get key | grep fixed"
    text = feedback(bench, serve, command, shell("redis-cli set key fixed"), flags=("--service", "redis"))
    assert PASSES_THERE in text and "starts redis afresh" in text


@pytest.mark.slow
def test_what_setup_made_is_not_blamed(bench, serve):
    flags = ("--setup-command", "touch ~/by-setup")
    text = feedback(bench, serve, "test -e ~/by-agent", shell("touch ~/by-agent"), flags=flags)
    assert "such as ~/by-agent." in text.replace("'", "")
