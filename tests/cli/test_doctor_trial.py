"""`llmfun doctor --try-model` says which part of an agent's conversation a server fails at."""

import json

import pytest

from llmfun import doctor
from llmfun.config.schema import Config
from tests.cli.doctors import doctor as run_doctor
from tests.cli.doctors import trial_model
from tests.support.model_server import ModelServer, fail, raw_call, say, slow, stream
from tests.support.remote_models import chunk

STEPS = ("call", "result", "turn", "length")


async def tried(script, **settings):
    report = doctor.Report(lambda finding: None, lambda event: None)
    with ModelServer(script, 32_000) as server, report.checking("model"):
        config = Config.model_validate({"model": "scripted", "baseUrl": server.url, **settings})
        await doctor._check_model(config, report, will_try=True)
    assert server.rejections == []
    return report.exit_code, {each.subject: each for each in report.findings}, server


async def test_a_sound_model_passes_in_four_requests():
    code, found, server = await tried(trial_model())
    assert (code, [found[step].verdict for step in STEPS], len(server.requests)) == (0, ["ok"] * 4, 4)
    assert found["window"].detail.startswith("32,000 tokens")


@pytest.mark.parametrize(
    ("step", "fault", "why", "left_out"),
    [
        ("call", fail(401), "No key was sent", {"result", "turn", "length"}),
        ("call", fail(429), "tried 2 times", {"result", "turn", "length"}),
        ("call", say('<tool_call>{"name": "readFile"}'), "--jinja", {"result", "turn"}),
        ("call", say("I cannot."), "it wrote `I cannot.`", {"result", "turn"}),
        ("call", raw_call("readFile", '{"path": "no'), "arguments", {"result", "turn"}),
        ("result", fail(400, {"error": "Unknown role: tool"}), "Unknown role", {"turn"}),
        ("result", say("The file is empty."), "may drop results", set()),
        ("turn", fail(400, {"error": "Bad history"}), "Bad history", set()),
        ("length", say("1, 2, 3", finish="length"), "cut off after 3 of 150", set()),
    ],
)
async def test_the_step_that_fails_is_named_with_its_cause(step, fault, why, left_out):
    code, found, _ = await tried(trial_model(**{step: fault}))
    assert (code, [each for each in found if found[each].verdict == "failed"]) == (3, [step])
    assert why in found[step].detail and set(STEPS) - found.keys() == left_out


async def test_a_silent_server_ends_at_max_time():
    code, found, _ = await tried(trial_model(call=slow(3600, say("Late"))), agent={"maxTime": 0.2})
    assert code == 3 and "0.2 seconds ran out" in found["call"].detail


async def test_a_reply_that_never_ends_is_stopped_once_it_is_long():
    code, found, _ = await tried(trial_model(length=stream(chunk(content="1, " * 600), 3600.0)))
    assert code == 0 and "stopped there" in found["length"].detail


async def test_the_cap_on_cost_holds():
    defaults = {"price": {"input": 1000, "output": 1000}}
    code, _, server = await tried(trial_model(), agent={"maxCost": 0.0001}, modelDefaults=defaults)
    assert (code, server.requests) == (5, [])


@pytest.mark.parametrize("flags", [["--try-model"], []])
def test_the_model_is_contacted_only_on_request_and_json_lists_each_step(flags, tmp_path):
    with ModelServer(trial_model()) as server:
        url = server.url.replace("://", "://me:hunter2@")
        no_docker = f"unix://{tmp_path}/missing.sock"
        _, found = run_doctor(tmp_path, "--model", "m", "--base-url", url, *flags, DOCKER_HOST=no_docker)
    assert [found[step][0] for step in STEPS if step in found] == ["ok"] * 4 * len(flags)
    assert bool(server.visits) == bool(flags) and "hunter2" not in json.dumps(found)
