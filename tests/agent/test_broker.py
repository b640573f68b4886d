import json

import pytest

from llmfun.agent.broker import Broker
from tests.support.model_server import call, calls, results_of, say, tool_names
from tests.support.plugins import install_plugin

FIXED = ["readFile", "writeFile", "searchAndReplace", "listDirectory", "grepFiles", "executeCommand"]
FIXED += ["taskDone", "loadSkill", "toolSearch"]


async def run(bench):
    assert (await bench.turn("Go")).status == "finished"


async def test_a_hidden_tool_runs_when_called_and_activation_survives_a_resume(bench, serve):
    encode = call("base64Encode", data="hi")
    server = serve([encode, call("listToolTags", tag="encoding"), say("ok"), encode, say("ok")])
    await run(bench)
    await run(bench)
    assert sorted(tool_names(server.requests[0])) == sorted(FIXED)
    assert server.requests[1]["messages"][-1]["content"] == "aGk="
    assert tool_names(server.requests[-1])[len(FIXED) :] == ["base64Encode", "base64Decode", "md5Hash"]
    assert tool_names(server.requests[-1])[: len(FIXED)] == tool_names(server.requests[0])
    assert server.requests[-1]["messages"][-1]["content"] == "aGk="


async def test_a_compaction_hides_again_what_was_found_but_never_called(bench, serve):
    talk = calls(say("word " * 500), call("md5Hash", data="x"))
    server = serve([call("toolSearch", query="MD5"), talk, say("ok"), say("- summary"), say("ok")])
    async with bench.runner() as runner:
        await runner.run_turn("Go")
        await runner.compact()
        await runner.run_turn("Again")
    assert {"md5Hash", "md5HashFile"} <= set(tool_names(server.requests[1]))
    assert {"md5Hash", "md5HashFile"} & set(tool_names(server.requests[-1])) == {"md5Hash"}


async def test_with_the_broker_off_all_that_pass_the_filter_are_visible(bench, serve):
    bench.configure(
        toolBroker={"enabled": False, "neverHideTools": ["md5Hash"]}, toolFilter={"exclude": ["^md5", "Done"]}
    )
    server = serve([say("ok")])
    await run(bench)
    names = set(tool_names(server.requests[0]))
    assert {"base64Encode", "md5Hash", "taskDone"} <= names
    assert not {"md5HashFile", "listToolTags", "toolSearch"} & names


async def test_tag_descriptions_reach_the_model_and_savings_are_recorded(bench, serve):
    bench.configure(toolBroker={"toolTagDescriptions": {"rag": "the manuals"}})
    server = serve([say("ok")])
    await run(bench)
    assert "rag (the manuals)" in json.dumps(server.requests[0]["tools"])
    [record] = map(json.loads, next(bench.data_dir.rglob("monitor.jsonl")).read_text().splitlines())
    assert record["savedTokens"] > record["schemaTokens"] > 0


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Two of its tools have names that llmfun took later."""
    source = (
        "from llmfun import Parameters, tool\n"
        "class Shout(Parameters):\n    text: str\n"
        "@tool('Shout.', side='host')\n"
        "async def shout(params: Shout, context):\n    return params.text.upper()\n"
        "@tool('Our own.', side='host')\n"
        "async def apply_patch(params: Shout, context):\n    return params.text * 2\n"
        "@tool('Also our own.', side='host')\n"
        "async def call_tool(params: Shout, context):\n    return params.text * 3\n"
    )
    monkeypatch.syspath_prepend(
        install_plugin(tmp_path / "site", "llmfun.tools", {"shouter": source, "missing": None})
    )


async def test_another_package_adds_a_tool_through_an_entry_point(bench, serve, plugin):
    server = serve([call("shout", text="hi"), call("applyPatch", text="ho"), say("ok")])
    await run(bench)
    assert results_of(server.requests[-1]) == ["HI", "hoho"]


async def test_a_plugins_apply_patch_is_not_excluded_with_our_tools_that_write(bench, serve, plugin):
    server = serve([call("applyPatch", text="ho"), say("ok")])
    await run(bench.configure(toolFilter={"exclude": ["writeFile"]}))
    assert results_of(server.requests[-1]) == ["hoho"]


async def test_a_plugins_call_tool_is_listed_once_and_hides_nothing(bench, serve, plugin, monkeypatch):
    monkeypatch.setattr(Broker, "fixed", property(lambda _: True, lambda *_: None), raising=False)
    server = serve([call("toolSearch", query="encoding"), call("callTool", text="a"), say("ok")])
    await run(bench)
    assert tool_names(server.requests[0]).count("callTool") == 1
    assert "base64Encode" in tool_names(server.requests[1])
    found, own = results_of(server.requests[-1])
    assert found.startswith("You can now call") and own == "aaa"


async def test_tools_that_belong_together_activate_together(bench, serve):
    skill = "---\nname: tidy\ndescription: Tidies.\n---\nCheck the result with md5Hash."
    bench.write({".agents/skills/tidy/SKILL.md": skill, ".agents/skills/tidy/scripts/a.sh": "true"})
    server = serve([call("toolSearch", query="background"), call("loadSkill", skillName="tidy"), say("ok")])
    await run(bench)
    _, jobs, skills = map(tool_names, server.requests)
    assert {"startJob", "readJob", "stopJob"} <= set(jobs)
    assert set(skills) - set(jobs) == {"runSkillScript", "md5Hash"}


async def test_a_fixed_list_never_changes_and_still_reaches_every_tool(bench, serve, monkeypatch):
    monkeypatch.setattr(Broker, "fixed", property(lambda _: True, lambda *_: None), raising=False)
    encode = call("callTool", name="base64Encode", arguments={"data": "hi"})
    server = serve([call("toolSearch", query="encoding"), encode, call("callTool"), say("ok")])
    await run(bench)
    assert all(each["tools"] == server.requests[0]["tools"] for each in server.requests)
    assert sorted(tool_names(server.requests[0])) == sorted([*FIXED, "callTool"])
    found, encoded, nameless = results_of(server.requests[-1])
    assert 'base64Encode {"properties":{"data"' in found and encoded == "aGk="
    assert "needs the name" in nameless


ADD = "*** Begin Patch\n*** Add File: a.txt\n+x\n*** End Patch"
WAYS_TO_WRITE = [
    call("Write", file_path="a.txt", content="x"),
    call("str_replace_editor", command="create", path="a.txt", file_text="x"),
    call("callTool", name="writeFile", arguments={"path": "a.txt", "content": "x"}),
    call("apply_patch", input=ADD),
    call("Bash", command="echo x > a.txt", run_in_background=True),
]


@pytest.mark.parametrize("write", WAYS_TO_WRITE[:4])
async def test_a_variant_is_checkpointed_like_the_call_that_it_means(bench, serve, write):
    serve([write, say("ok")])
    async with bench.runner() as runner:
        occasions, checkpoint = [], runner.workarea.checkpoint
        runner.workarea.checkpoint = lambda occasion="step": (
            occasions.append(occasion) or checkpoint(occasion)
        )
        assert (await runner.run_turn("Go")).changed_files == ("a.txt",)
    assert occasions[0] != "last"


async def test_no_variant_gets_past_the_filter(bench, serve):
    bench.configure(toolFilter={"include": ["^readFile$", "^toolSearch$"]})
    shell = call("shell", command=["apply_patch", ADD])
    server = serve([calls(*WAYS_TO_WRITE, shell, call("Read", file_path="a.txt")), say("ok")])
    await run(bench)
    *refused, read = results_of(server.requests[-1])
    assert len(refused) == 6 and all("There is no tool named" in each for each in refused)
    assert read == "1→one"


async def test_excluding_a_way_to_write_also_excludes_patches(bench, serve):
    bench.configure(toolFilter={"exclude": ["^removeFile$"]})
    server = serve([call("apply_patch", input=ADD), say("ok")])
    await run(bench)
    assert "There is no tool named" in results_of(server.requests[-1])[0]


async def test_a_small_model_gets_flat_schemas_and_no_hidden_way_to_write(bench, serve):
    server = serve([*WAYS_TO_WRITE[3:], call("list_dir", dir_path="."), say("ok")], window=8192)
    await run(bench)
    patched, started, listed = results_of(server.requests[-1])
    assert "There is no tool named" in patched and "There is no tool named" in started and "a.txt" in listed
    assert '"array"' not in json.dumps(server.requests[0]["tools"])


async def test_a_tool_with_no_counterpart_gets_advice(bench, serve):
    editor = call("str_replace_editor", command="undo_edit", path="a.txt")
    server = serve(
        [calls(call("TodoWrite", todos=[]), call("search_files", pattern="*.py"), editor), say("ok")]
    )
    await run(bench)
    plan, search, undo = results_of(server.requests[-1])
    assert "keep your plan" in plan and "grepFiles(pattern" in search and "or writeFile(path" in undo
