"""A chat session gets its title from the model, or else from its first words."""

from tests.support.model_server import fail, say

TASK = "Please look at the parser of this project today"


async def test_the_title_is_asked_for_once_and_after_the_first_reply(bench, serve):
    bench.configure(agent={"titles": True})
    server = serve(lambda body: say("ok" if body.get("tools") else '"Parser review today."'))
    for _ in range(2):
        await bench.turn(TASK)
    assert [bool(request.get("tools")) for request in server.requests] == [True, False, True]
    assert bench.invocation().sessions.find(None).meta.read().title == "Parser review today"


async def test_a_failed_title_leaves_the_first_words(bench, serve):
    bench.configure(agent={"titles": True})
    serve([say("ok"), fail(400)])
    await bench.turn(TASK)
    assert bench.invocation().sessions.find(None).meta.read().title == "Please look at the parser of"
