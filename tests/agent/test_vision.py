"""Images reach a model that can read them, and are put into words or left out for one that cannot."""

import json

import pytest

from llmfun.chat import Image
from llmfun.errors import UsageError
from llmfun.tools.vision import parse_image
from tests.support.images import BMP, PNG
from tests.support.model_server import ModelServer, call, fail, say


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


def blind(script):
    replies = iter(script)
    refusal = fail(400, {"error": {"message": "image input is not supported"}})
    return lambda body: refusal if "image_url" in json.dumps(body["messages"]) else next(replies)


async def test_a_refused_attachment_fails_its_own_turn_and_no_later_one(bench, serve):
    serve(blind([say("Words only")]))
    async with bench.runner() as runner:
        assert "visionModel" in (await runner.run_turn("Look", [Image("image/png", "AAAA")])).error
    assert (await bench.turn()).answer == "Words only"


async def test_the_model_is_told_when_an_image_that_it_loaded_is_refused(bench, serve):
    bench.write({"a.png": b"\x89PNG"})
    server = serve(blind([call("listToolTags", tag="vision"), call("loadImageApi", path="a.png"), say("Oh")]))
    assert (await bench.turn()).answer == "Oh"
    assert "image was left out" in server.last_messages[-1]


async def test_a_server_of_unknown_make_still_gets_a_bmp(bench, serve):
    server = serve([say("A square.")])
    async with bench.runner() as runner:
        await runner.run_turn("Look", [parse_image("b.bmp", BMP)])
    assert "data:image/bmp" in json.dumps(server.requests[0])


def test_a_text_that_starts_like_a_bmp_is_no_image():
    with pytest.raises(UsageError, match="is not a PNG"):
        parse_image("cars.txt", b"BMW, Audi and Opel are German.")
