import json

from llmfun.tools.vision import parse_image
from tests.support.model_server import ModelServer, call, fail, say

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


async def system_prompt(bench, server):
    await bench.turn("Please look at the parser of this project today")
    return [request for request in server.requests if request.get("tools")][-1]["messages"][0]["content"]


async def test_agents_md_joins_the_prompt_however_it_was_saved(bench, serve):
    bench.write({"AGENTS.md": "Indent with tabs.\r\n".encode("utf-16")})
    assert "Indent with tabs." in await system_prompt(bench, serve([say("ok")]))


async def test_agents_md_that_links_out_of_the_project_is_not_read(bench, serve, tmp_path):
    (tmp_path / "secret").write_text("canary")
    (bench.root / "AGENTS.md").symlink_to(tmp_path / "secret")
    assert "canary" not in await system_prompt(bench, serve([say("ok")]))


async def test_a_long_agents_md_starts_cut_and_is_summarised_once(bench, serve):
    bench.write({"AGENTS.md": "First rule. " + "filler " * 6000})
    server = serve(lambda body: say("ok" if body.get("tools") else "- the gist"))
    assert "First rule." in await system_prompt(bench, server)
    assert server.requests[0].get("tools")
    assert "- the gist" in await system_prompt(bench, server)
    assert sum(not request.get("tools") for request in server.requests) == 1


async def test_the_title_is_asked_for_once_and_after_the_first_reply(bench, serve):
    bench.configure(agent={"titles": True})
    server = serve(lambda body: say("ok" if body.get("tools") else '"Parser review today."'))
    for _ in range(2):
        await system_prompt(bench, server)
    assert [bool(request.get("tools")) for request in server.requests] == [True, False, True]
    assert bench.invocation().sessions.find(None).meta.read().title == "Parser review today"


async def test_a_failed_title_leaves_the_first_words(bench, serve):
    bench.configure(agent={"titles": True})
    await system_prompt(bench, serve([say("ok"), fail(400)]))
    assert bench.invocation().sessions.find(None).meta.read().title == "Please look at the parser of"


async def test_images_reach_a_model_that_has_no_vision_model(bench, serve):
    bench.write({"shot.png": PNG})
    server = serve([call("listToolTags", tag="vision"), call("loadImageApi", path="shot.png"), say("ok")])
    async with bench.runner() as runner:
        await runner.run_turn("Look", [parse_image("shot.png", PNG)])
    assert json.dumps(server.requests[-1]).count("data:image/png;base64,") == 2


async def test_a_vision_model_puts_images_into_words(bench, serve):
    bench.write({"shot.png": PNG})
    server = serve([call("listToolTags", tag="vision"), call("loadImageApi", path="shot.png"), say("ok")])
    with ModelServer(lambda _: say("a red square")) as eyes:
        bench.configure(visionModel={"modelName": "eyes", "server": {"url": eyes.root}})
        async with bench.runner() as runner:
            await runner.run_turn("Look", [parse_image("shot.png", PNG)])
    sent = json.dumps(server.requests[-1])
    assert (sent.count("a red square"), sent.count("base64,"), len(eyes.requests)) == (2, 0, 2)
