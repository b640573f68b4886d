"""The real program, from a task to its applied changes."""

import json
import signal
import subprocess

import pytest

from tests.support.model_server import ModelServer, call, fail, say
from tests.support.sandboxes import owned_by

FIX = call("searchAndReplace", path="calc.py", search="a - b", replace="a + b")
RESULT_KEYS = {"status", "exitCode", "answer", "sessionId", "changedFiles", "verify", "blockedHosts", "usage"}
HANG = call("executeCommand", command="echo kept > early.txt; echo ready; sleep 100")


@pytest.fixture
def bench(bench):
    return bench.write({"calc.py": "def add(a, b):\n    return a - b\n"})


def wait_for(process, event_type):
    assert any(json.loads(line)["type"] == event_type for line in process.stdout)


def test_a_task_is_run_reviewed_and_applied(bench):
    check = "python3 -c 'import calc; assert calc.add(1, 2) == 3'"
    with ModelServer([FIX, call("taskDone", answer="Fixed.")]) as server:
        done = bench.run("-p", "Fix add", "--base-url", server.url, "--model", "m", "--verify", check)
    assert done.stdout == "Fixed.\n"
    assert done.stderr.count("Tokens:") == 1
    assert "a - b" in (bench.root / "calc.py").read_text()
    assert "+    return a + b" in bench.run("diff").stdout
    bench.run("apply")
    assert "a + b" in (bench.root / "calc.py").read_text()
    assert owned_by(bench.data_dir)[0] == []


def test_a_failed_run_writes_its_patch_and_result_but_applies_nothing(bench):
    bench.without_container()
    with ModelServer([FIX, fail(401)]) as server:
        events = bench.use(server).events("-p", "-", "--apply", "--patch", "out.patch", input="Fix", expect=3)
    assert events[-1].keys() >= RESULT_KEYS
    assert [event["changedFiles"] for event in events if event["type"] == "result"] == [["calc.py"]]
    assert "a - b" in (bench.root / "calc.py").read_text()
    subprocess.run(["git", "apply", "out.patch"], cwd=bench.root, check=True)
    assert "a + b" in (bench.root / "calc.py").read_text()


def test_apply_flag_writes_a_finished_tasks_changes(bench):
    with ModelServer([fail(503), FIX, say("Fixed.")]) as server:
        bench.without_container().use(server).run("agent", "Fix", "add", "--apply")
    assert "a + b" in (bench.root / "calc.py").read_text()


@pytest.mark.parametrize(
    ("number", "code", "on_host"), [(signal.SIGINT, 130, False), (signal.SIGTERM, 143, True)]
)
def test_a_signal_stops_the_command_and_keeps_the_work(bench, number, code, on_host):
    if on_host:
        bench.without_container()
    with ModelServer([HANG]) as server, bench.use(server).start("-p", "Go", "--json") as process:
        wait_for(process, "tool_output")
        process.send_signal(number)
        result = json.loads(process.stdout.readlines()[-1])
    assert (process.returncode, result["exitCode"], result["changedFiles"]) == (code, code, ["early.txt"])


def test_a_busy_chat_session_is_refused_and_after_kill_9_the_edits_are_found(bench):
    script = [HANG, say("Beside"), call("readFile", path="early.txt"), say("Found")]
    with ModelServer(script) as server, bench.use(server).start("-p", "Go", "--json") as process:
        wait_for(process, "tool_output")
        assert "--new" in bench.run("-p", "Too", expect=2).stderr
        first = bench.invocation().sessions.find(None).id
        assert bench.run("-p", "Too", "--new").stdout == "Beside\n"
        process.kill()
        process.wait()
        assert bench.events("-p", "Again", "--session", first)[-1]["changedFiles"] == ["early.txt"]
    assert "kept" in server.requests[-1]["messages"][-1]["content"]
    assert server.rejections == []


def test_no_docker_is_exit_4_and_nothing_runs(bench, tmp_path):
    with ModelServer(lambda _: call("executeCommand", command=f"touch {tmp_path}/ran")) as server:
        done = bench.use(server).run(
            "-p", "Go", expect=4, env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
        )
    assert "none.sock" in done.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["-p", " "],
        [],
        ["-p", "x", "--max-steps", "0"],
        ["-p", "x", "--attach", "calc.py"],
        ["-p", "x", "--nope"],
    ],
)
def test_bad_usage_is_exit_2_with_a_json_result(bench, arguments):
    assert [event["exitCode"] for event in bench.events(*arguments, expect=2)] == [2]


def test_exec_passes_output_and_status_on_and_leaves_nothing(bench):
    done = bench.run("exec", "--", "sh", "-c", "ls; rm calc.py; echo oops >&2; exit 9", expect=9)
    assert (done.stdout, done.stderr) == ("calc.py\n", "oops\n")
    assert (bench.root / "calc.py").exists()
    assert owned_by(bench.data_dir) == ([], [])


def test_a_command_as_the_task_exits_with_its_status_and_can_be_undone(bench):
    bench.run("-p", "!mkdir __pycache__; echo built > __pycache__/out; rm calc.py; exit 5", expect=5)
    bench.run("cp", "__pycache__/out", f"{bench.folder}/new/")
    assert (bench.folder / "new" / "out").read_text() == "built\n"
    assert "calc.py" in bench.run("diff", "--stat").stdout
    bench.run("undo")
    assert bench.run("diff").stdout == ""


def test_another_branch_gets_a_new_chat_session(bench):
    subprocess.run(["git", "init", "-q", "-b", "one"], cwd=bench.root, check=True)
    first = bench.without_container().events("-p", "!true")[-1]["sessionId"]
    subprocess.run(["git", "switch", "-q", "-c", "two"], cwd=bench.root, check=True)
    events = bench.events("-p", "!true")
    assert events[-1]["sessionId"] != first
    assert "branch is now two" in events[0]["text"]


def test_a_projects_link_cannot_steer_the_patch_elsewhere(bench, tmp_path):
    (tmp_path / "outside").mkdir()
    (bench.root / "out").symlink_to(tmp_path / "outside")
    assert "through a link" in bench.run("-p", "!true", "--patch", "out/x.patch", expect=2).stderr
    assert list((tmp_path / "outside").iterdir()) == []


def test_the_env_flag_wins_over_a_configured_image_and_clashes_with_the_image_flag(bench):
    bench.without_container().configure(sandboxConfig={"image": "llmfun/base"})
    assert "host environment" in bench.run("exec", "--env", "here", "--", "true").stderr
    assert "together" in bench.run("exec", "--env", "here", "--image", "llmfun/base", "true", expect=2).stderr
