import asyncio
import json
from dataclasses import replace
from datetime import datetime

import pytest

from llmfun.config.schema import Config
from llmfun.environments.catalog import Catalog
from llmfun.sandbox.base import CommandResult
from llmfun.tools import commands
from llmfun.tools.command_output import TOTAL_BYTES, format_result
from llmfun.tools.commands import current_date_time, execute_command, list_environments
from llmfun.tools.edits import search_and_replace
from llmfun.tools.files import read_file, write_file
from tests.support.tools import call_tool

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def context(in_worker, workarea):
    in_worker.workarea.catalog = Catalog.load(Config(), workarea)
    return in_worker


async def test_a_failing_command_is_a_result_with_both_streams(context):
    result = await call_tool(execute_command, context, command="echo out; echo err >&2; exit 3")
    assert (result.ok, result.text) == (True, "Exit code 3.\nout\nstderr:\nerr")
    assert result.exit_code == 3


async def test_upstreams_form_of_the_call_works(context):
    result = await call_tool(execute_command, context, command=["true"], environmentTag="", sessionId="")
    assert result.text == "Exit code 0.\n(no output)"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"command": " "}, "empty"),
        ({"command": []}, "empty"),
        ({"command": "touch a\0"}, "NUL"),
        ({"command": "touch a", "environmentTag": "nope"}, "Leave environmentTag out, or use one of: "),
    ],
)
async def test_a_bad_call_runs_nothing(context, workarea, arguments, said):
    result = await call_tool(execute_command, context, **arguments)
    assert not result.ok and result.text.startswith("error: ")
    assert said in result.text
    assert not list(workarea.iterdir())


async def test_timeout_names_the_limit(context):
    result = await call_tool(execute_command, context, command="sleep 99", timeout=1)
    assert not result.ok
    assert result.text.startswith("Timed out")
    assert "The limit was 1 s." in result.text


async def test_out_of_memory_is_not_called_a_timeout():
    text = format_result(CommandResult(137, "so far\n", "", 1.0, "out_of_memory"))
    assert text.startswith("Out of memory")
    assert text.endswith("so far")


@pytest.mark.parametrize(("timeout", "said"), [(42, "limit: 42 s"), (0, "limit: none")])
async def test_description_quotes_the_limit_in_force(context, timeout, said):
    context.workarea.current = replace(context.workarea.current, timeout=timeout)
    assert said in execute_command.schema(context).description


@pytest.mark.parametrize("command", ["seq 50000", "seq 50000; seq 50000 >&2"])
async def test_long_output_keeps_both_ends_within_the_cap(context, command):
    text = (await call_tool(execute_command, replace(context, result_bytes=1000), command=command)).text
    assert len(text.encode()) <= 1000
    assert text.count("\n1\n2\n") == text.count("49999\n50000") == command.count("seq")
    assert "cut" in text
    assert "grep" in text


async def test_missing_toolchain_gets_the_catalogs_hint(context):
    result = await call_tool(execute_command, context, command="PATH=/nowhere; cargo build")
    assert "--image" in result.text


async def test_output_is_shown_while_the_command_runs(context, workarea):
    events = asyncio.Queue()
    context = replace(context, emit=events.put_nowait, agent="helper")
    command = "echo one; until [ -e go ]; do sleep 0.02; done; echo two"
    running = asyncio.ensure_future(call_tool(execute_command, context, command=command))
    started, first = await events.get(), await events.get()
    (workarea / "go").touch()
    await running
    assert (first.call_id, first.agent, first.text) == (started.call_id, "helper", "one\n")
    assert events.get_nowait().text == "two\n"


async def test_live_output_is_bounded_and_keeps_split_characters(context):
    events = []
    live = commands.LiveOutput(replace(context, emit=events.append))
    for piece in (b"\xc3", b"\xa9", *[b"x" * 100_000] * 1000):
        live("stdout", piece)
        live.flush()
    assert events[0].text + events[1].text == "é"
    assert "skipped" in events[2].text
    assert "live output ends" in events[-1].text
    assert sum(len(event.text) for event in events) < TOTAL_BYTES * 1.1


async def test_environments_are_listed_with_the_current_one_first(context):
    lines = (await call_tool(list_environments, context)).text.splitlines()
    assert lines[0] == "host (current): Runs on the host, not isolated. Time limit: 300 s."
    assert any(line.startswith("python: ") for line in lines)


async def test_date_is_in_the_users_time_zone(context):
    before = datetime.now().astimezone().replace(microsecond=0)
    told = datetime.fromisoformat((await call_tool(current_date_time, context)).text)
    assert before <= told <= datetime.now().astimezone()
    assert told.utcoffset() == before.utcoffset()


async def test_the_tools_of_a_small_window_leave_room_for_the_prompt(context):
    schemas = [each.schema(context) for each in (read_file, write_file, search_and_replace, execute_command)]
    assert sum(len(json.dumps([each.name, each.description, each.parameters])) for each in schemas) < 1500
