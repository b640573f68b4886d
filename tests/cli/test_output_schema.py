"""`--output-schema` in whole runs."""

import json

import pytest

import llmfun
from llmfun.interactive.transcript import Transcript
from tests.support.model_server import ModelServer, call, raw_call, say

SCHEMA = {
    "type": "object",
    "properties": {"found_items": {"type": "array", "items": {"$ref": "#/$defs/item"}}},
    "required": ["found_items"],
    "$defs": {"item": {"type": ["string", "null"]}},
}
VALUE = {"found_items": ["é\x1b[2J", None]}
RUN = ("-p", "Find them", "--output-schema", "../schema.json")


@pytest.fixture
def bench(bench):
    return bench.without_container().write({"a.txt": "one\n", "../schema.json": json.dumps(SCHEMA)})


def done(output, **more):
    return call("taskDone", answer="Two found.", output=output, **more)


async def turn(bench, *script, schema=SCHEMA):
    """Runs a turn through the Python API, and returns its result and the model's requests."""
    path = bench.write({"../schema.json": json.dumps(schema)}).folder / "schema.json"
    with ModelServer(script) as server:
        bench.use(server)
        result = await llmfun.run_turn("Find", project=bench.root, settings={"agent.outputSchema": str(path)})
    return result, server.requests


@pytest.fixture(autouse=True)
def settings_for_the_api(bench, monkeypatch):
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(bench.config_file))


def test_standard_output_is_the_json_alone(bench):
    with ModelServer([done(VALUE)]) as server:
        ran = bench.use(server).run(*RUN)
    assert json.loads(ran.stdout) == VALUE and "\x1b" not in ran.stdout
    assert "Two found." in ran.stderr


def test_a_reply_that_is_only_the_json_is_printed_once(bench):
    with ModelServer([say('{"found_items": ["needle"]}')]) as server:
        ran = bench.use(server).run(*RUN)
    assert json.loads(ran.stdout) == {"found_items": ["needle"]} and "needle" not in ran.stderr


def test_a_value_of_a_megabyte_arrives_whole_also_in_the_out_folder(bench):
    value = {"found_items": [f"{number} {'x' * 1000}" for number in range(1100)]}
    with ModelServer([done(value)]) as server:
        result = bench.use(server).events(*RUN, "--out", "../out")[-1]
    assert result["output"] == value == json.loads((bench.folder / "out/result.json").read_text())["output"]


def test_giving_up_needs_no_value_and_prints_none(bench):
    with ModelServer([call("taskDone", answer="No such file.", success=False)]) as server:
        ran = bench.use(server).run(*RUN, "--quiet", expect=1)
    assert ran.stdout == "" and "No such file." in ran.stderr


def test_null_is_a_value(bench):
    bench.write({"../schema.json": '{"type": ["integer", "null"]}'})
    with ModelServer([call("taskDone", answer="None."), done(None)]) as server:
        assert bench.use(server).run(*RUN).stdout == "null\n"
    assert "output is missing" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    "command", [(), ("pipeline", "run", "plan"), ("pipeline", "run", "plan", "--dry-run")]
)
def test_a_bad_schema_is_refused_before_any_request(bench, command):
    bench.write({"../schema.json": '{"type": "text"}'})
    with ModelServer([]) as server:
        assert "cannot be used" in bench.use(server).events(*command, *RUN, expect=2)[-1]["error"]
    assert server.requests == [] and bench.invocation().sessions.active() is None


def test_doctor_finds_a_bad_schema(bench):
    bench.write({"../schema.json": '{"type": "text"}'})
    with ModelServer([say("OK")] * 2) as server:
        findings = json.loads(bench.use(server).run("doctor", "--json", *RUN[2:], expect=2).stdout)
    assert [each["verdict"] for each in findings if each["subject"] == "schema"] == ["failed"]


def test_a_schema_may_be_a_pipe(bench):
    with ModelServer([done({}), done(VALUE)]) as server:
        ran = bench.use(server).run(*RUN[:3], "/dev/stdin", input=json.dumps(SCHEMA))
    assert json.loads(ran.stdout) == VALUE


@pytest.mark.parametrize(
    "arguments",
    [
        ("skills", "test", *RUN[2:]),
        ("skills", "test", "--instructions-from", "main"),
        ("mcp", "--stdio", *RUN[2:]),
        ("mcp", "--stdio", "--input", "a.txt"),
    ],
)
def test_a_front_end_refuses_a_flag_that_it_cannot_honour(bench, arguments):
    assert arguments[-2] in bench.refusal(*arguments)


@pytest.mark.parametrize(
    "cut",
    [
        say('{"found_items": ["a", "b', finish="length"),
        raw_call("taskDone", '{"answer": "", "output": {"found_items": []}}', finish="length"),
    ],
    ids=["reply", "call"],
)
def test_a_value_that_was_cut_off_is_never_taken_and_the_limit_is_named(bench, cut):
    with ModelServer([cut, done(VALUE), cut, cut, cut]) as server:
        ran = bench.use(server).run(*RUN, "--quiet")
        assert json.loads(ran.stdout) == VALUE and "maxTokens" in ran.stderr
        assert "leave out no item" in server.requests[1]["messages"][-1]["content"]
        ran = bench.run(*RUN, expect=1)
    assert ran.stdout == "" and "3 tries (it was cut off" in ran.stderr and not server.rejections


def test_a_command_refuses_the_flag_and_ignores_the_setting(bench):
    assert "takes no" in bench.run("-p", "!echo hi", *RUN[2:], expect=2).stderr
    bench.configure(agent={"outputSchema": "schema.json"})
    assert bench.run("-p", "!echo hi").stdout.endswith("\nhi\n")


@pytest.mark.parametrize(
    "reply",
    [say(json.dumps(VALUE)), say(f"Here:\n```json\n{json.dumps(VALUE)}\n```"), done(json.dumps(VALUE))],
    ids=["reply", "fenced", "in a string"],
)
async def test_the_value_may_come_as_text(bench, reply):
    result, _ = await turn(bench, reply)
    assert (result.status, result.output) == ("finished", VALUE)


async def test_a_wrong_value_is_asked_for_again_with_its_faults(bench):
    result, requests = await turn(bench, done({"found_items": [1]}), say("There are two."), done(VALUE))
    assert result.output == VALUE
    told = [request["messages"][-1]["content"] for request in requests[1:]]
    assert "$.found_items[0]: 1 is not of type" in told[0] and "the reply is not JSON" in told[1]


async def test_the_third_wrong_value_fails_the_turn_and_keeps_the_work(bench):
    write = call("writeFile", path="b.txt", content="two\n")
    nan = raw_call("taskDone", '{"answer": "Done", "output": {"found_items": [], "score": NaN}}')
    result, requests = await turn(bench, done({}), write, say("Two."), nan, done(VALUE))
    assert (result.exit_code, result.output, result.changed_files) == (1, None, ("b.txt",))
    assert "in 3 tries (it holds NaN" in result.error and len(requests) == 4


async def test_a_subagent_is_not_held_to_the_schema(bench):
    delegating = call("delegate", tasks=[{"task": "Look around"}])
    bench.configure(toolBroker={"enabled": False})
    result, requests = await turn(bench, delegating, say("I saw a.txt."), done(VALUE))
    assert result.output == VALUE and "I saw a.txt." in requests[2]["messages"][-1]["content"]


async def test_the_interactive_agent_shows_the_value(bench):
    result, _ = await turn(bench, done(["one"]), schema={"type": "array"})
    (transcript := Transcript()).feed(result)
    assert [block.text for block in transcript.blocks] == ["Two found.", '```json\n[\n  "one"\n]\n```']


@pytest.mark.parametrize("attempts", [1, 2])
def test_with_a_check_the_value_is_that_of_the_work_that_passed(bench, attempts):
    bench.configure(agent={"stopAtFirstPass": True}, subagents={"maxParallel": 1})
    script = [done({"found_items": []}), call("writeFile", path="a.txt", content="two\n"), done(VALUE)]
    flags = ("--check", "grep two a.txt", "--attempts", attempts, "--input", "-", "--out", "../out")
    with ModelServer(script) as server:
        result = bench.use(server).events(*RUN, *flags, input="It should say two.")[-1]
    assert (result["output"], result["check"]["passed"]) == (VALUE, True)
    assert json.dumps(server.requests[-1]).count("It should say two.") == 1
    assert (bench.folder / "out/receipt.json").stat().st_size
