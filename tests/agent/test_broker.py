import json

from tests.support.model_server import call, calls, say

FIXED = ["readFile", "writeFile", "searchAndReplace", "listDirectory", "grepFiles", "executeCommand"]
FIXED += ["taskDone", "loadSkill", "toolSearch"]


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


async def run(bench):
    async with bench.runner() as runner:
        assert (await runner.run_turn("Go")).status == "finished"


async def test_a_hidden_tool_runs_when_called_and_activation_survives_a_resume(bench, serve):
    encode = call("base64Encode", data="hi")
    server = serve([encode, call("listToolTags", tag="encoding"), say("ok"), encode, say("ok")])
    await run(bench)
    await run(bench)
    assert sorted(offered(server.requests[0])) == sorted(FIXED)
    assert server.requests[1]["messages"][-1]["content"] == "aGk="
    assert offered(server.requests[-1])[len(FIXED) :] == ["base64Encode", "base64Decode", "md5Hash"]
    assert offered(server.requests[-1])[: len(FIXED)] == offered(server.requests[0])
    assert server.requests[-1]["messages"][-1]["content"] == "aGk="


async def test_a_compaction_hides_again_what_was_found_but_never_called(bench, serve):
    talk = calls(say("word " * 500), call("md5Hash", data="x"))
    server = serve([call("toolSearch", query="MD5"), talk, say("ok"), say("- summary"), say("ok")])
    async with bench.runner() as runner:
        await runner.run_turn("Go")
        await runner.compact()
        await runner.run_turn("Again")
    assert {"md5Hash", "md5HashFile"} <= set(offered(server.requests[1]))
    assert {"md5Hash", "md5HashFile"} & set(offered(server.requests[-1])) == {"md5Hash"}


async def test_with_the_broker_off_all_that_pass_the_filter_are_visible(bench, serve):
    bench.configure(
        toolBroker={"enabled": False, "neverHideTools": ["md5Hash"]}, toolFilter={"exclude": ["^md5", "Done"]}
    )
    server = serve([say("ok")])
    await run(bench)
    names = set(offered(server.requests[0]))
    assert {"base64Encode", "md5Hash", "taskDone"} <= names
    assert not {"md5HashFile", "listToolTags", "toolSearch"} & names


async def test_tag_descriptions_reach_the_model_and_savings_are_recorded(bench, serve):
    bench.configure(toolBroker={"toolTagDescriptions": {"rag": "the manuals"}})
    server = serve([say("ok")])
    await run(bench)
    assert "rag (the manuals)" in json.dumps(server.requests[0]["tools"])
    [record] = map(json.loads, next(bench.data_dir.rglob("monitor.jsonl")).read_text().splitlines())
    assert record["savedTokens"] > record["schemaTokens"] > 0


async def test_another_package_adds_a_tool_through_an_entry_point(bench, serve, tmp_path, monkeypatch):
    site = tmp_path / "site"
    (site / "shouter-1.dist-info").mkdir(parents=True)
    (site / "shouter-1.dist-info/METADATA").write_text("Name: shouter\nVersion: 1\n")
    (site / "shouter-1.dist-info/entry_points.txt").write_text("[llmfun.tools]\na = shouter\nb = missing\n")
    (site / "shouter.py").write_text(
        "from llmfun import Parameters, tool\n"
        "class Shout(Parameters):\n    text: str\n"
        "@tool('Shout.', side='host')\n"
        "async def shout(params: Shout, context):\n    return params.text.upper()\n"
    )
    monkeypatch.syspath_prepend(site)
    server = serve([call("shout", text="hi"), say("ok")])
    await run(bench)
    assert server.requests[-1]["messages"][-1]["content"] == "HI"
