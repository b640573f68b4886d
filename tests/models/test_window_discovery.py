import pytest

from llmfun.chat import Message
from llmfun.events import Notice
from llmfun.models.base import ModelInfo
from tests.support.model_server import fail, say, stream, system_of
from tests.support.remote_models import chunk, connect

PROPS = {"/props": {"default_generation_settings": {"n_ctx": 4096}}}
LOADED = {"models": [{"name": "other", "context_length": 9}, {"name": "m:latest", "context_length": 4096}]}
INSTANCE = {"id": "m", "config": {"context_length": 4096}}
STUDIO = {
    "/api/v1/models": {"models": [{"key": "m", "max_context_length": 99999, "loaded_instances": [INSTANCE]}]}
}


def listing(**entry):
    return {"/v1/models": {"data": [{"id": "other", "max_model_len": 9}, {"id": "m", **entry}]}}


@pytest.mark.parametrize(
    ("kind", "pages", "requests"),
    [
        ("generic", listing(max_model_len=4096), 1),
        ("openRouter", listing(context_length=4096), 1),
        ("generic", listing(owned_by="llamacpp", meta={"n_ctx_train": 99999}) | PROPS, 2),
        ("generic", listing(owned_by="library") | {"/api/ps": LOADED}, 3),
        ("generic", listing(owned_by="organization_owner") | STUDIO, 2),
        ("llamaCpp", PROPS, 1),
        ("llamaCpp", {"/slots": [{"n_ctx": 4096}]}, 2),
        ("ollama", {"/api/ps": LOADED}, 2),
        ("lmStudio", STUDIO, 1),
        ("anthropic", {"/v1/models/m": {"max_input_tokens": 4096, "max_tokens": 2048}}, 1),
    ],
)
async def test_the_real_window_is_asked_for_once(kind, pages, requests):
    async with connect([], pages=pages, server={"type": kind}) as link:
        assert [(await link.model.info()).window for _ in range(2)] == [4096, 4096]
    assert len(link.server.visits) == requests


async def test_llama_cpp_is_recognised_and_its_router_is_told_the_model():
    async with connect([], pages=PROPS, modelName="org/m:Q4") as link:
        assert await link.model.info() == ModelInfo(4096, 1024, can_constrain=True)
    assert link.server.visits[-1].path == "/props?model=org%2Fm%3AQ4"


async def test_ollama_is_made_to_load_the_model_to_tell_its_window():
    running = iter([{"models": []}, LOADED])
    pages = {"/api/ps": lambda: next(running), "/api/generate": {"done": True}}
    async with connect([], pages=pages, server={"type": "ollama"}, contextSize=64000) as link:
        assert (await link.model.info()).window == 4096
    assert (link.server.visits[2].path, link.server.visits[2].content) == ("/api/generate", b'{"model":"m"}')


async def test_a_configured_window_needs_no_request():
    async with connect([], contextSize=9000) as link:
        assert (await link.model.info()).window == 9000
    assert link.server.visits == []


@pytest.mark.parametrize(
    "page", ["<html>", [1], {"data": [None, {"id": "m", "max_model_len": "big"}]}, fail(401)]
)
async def test_a_server_that_tells_nothing_still_works(page):
    async with connect([say("Hi")], pages={"/v1/models": page, "/props": page}) as link:
        assert (await link.model.info()).window == 128_000
        assert (await link.ask()).message.content == "Hi"


@pytest.mark.parametrize("script", [[fail(503), say("Hi")], [say("Hi")]])
async def test_a_server_that_was_loading_is_asked_again(script):
    answers = iter([fail(503), PROPS["/props"]])
    async with connect(script, pages={"/props": lambda: next(answers)}, server={"type": "llamaCpp"}) as link:
        await link.ask()
        assert (await link.model.info()).window == 4096


async def test_the_only_model_of_a_server_needs_no_name():
    async with connect([say("Hi")], window=4096, modelName="") as link:
        await link.ask()
    assert link.sent["model"] == link.model.name == "scripted"


@pytest.mark.parametrize("max_tokens", [16_000, 64_000])
async def test_a_prompt_within_the_budget_fits_beside_the_reply(max_tokens):
    async with connect([say("Hi")], window=32_000, maxTokens=max_tokens) as link:
        info = await link.model.info()
        await link.ask(Message("user", "word" * (info.window - info.reply_tokens - 100)))
    assert info.reply_tokens == link.sent["max_tokens"] == 16_000
    assert link.server.overflows == 0


@pytest.mark.parametrize(
    ("prompt", "counted", "warnings"),
    [
        ("word " * 6000, 4096, 1),
        ("word " * 6000, 6050, 0),
        (" " * 99_000 + "x", 4096, 0),
        ("word " * 6000, 0, 0),
    ],
    ids=["cut", "whole", "compressible", "uncounted"],
)
async def test_a_silently_cut_prompt_is_reported_once(prompt, counted, warnings):
    async with connect(lambda _: stream(chunk("stop"), {"usage": {"prompt_tokens": counted}})) as link:
        for _ in range(2):
            await link.ask(Message("user", prompt))
    assert ["OLLAMA_CONTEXT_LENGTH" in notice.text for notice in link.emitted(Notice)] == [True] * warnings


def card(trained, **fields):
    return {"model_info": {"general.architecture": "qwen3", "qwen3.context_length": trained}, **fields}


@pytest.mark.parametrize("kind", ["ollama", "generic"])
@pytest.mark.parametrize(
    ("name", "shown", "window"),
    [
        ("m:cloud", card(262_144), 262_144),
        ("m:120b-cloud", fail(404), 128_000),
        ("m", card(200_000, remote_host="http://127.0.0.1:9"), 200_000),
    ],
)
async def test_ollamas_cloud_models_have_their_whole_window_and_are_not_loaded(kind, name, shown, window):
    pages = listing(owned_by="library") | {"/api/ps": {"models": []}, "/api/show": shown}
    async with connect([say("Hi")], pages=pages, server={"type": kind}, modelName=name) as link:
        assert (await link.model.info()).window == window
        await link.ask()
    assert len(link.server.requests) == 1 and link.emitted(Notice) == []


@pytest.mark.parametrize(
    ("shown", "fix"),
    [
        (card(262_144), "OLLAMA_CONTEXT_LENGTH=65536"),
        (card(40_960), "OLLAMA_CONTEXT_LENGTH=40960"),
        (card(262_144, parameters="num_ctx 4096"), "PARAMETER num_ctx 65536"),
        (card(4096), None),
    ],
)
async def test_ollamas_small_window_is_reported_once_with_the_fix_that_works(shown, fix):
    pages = {"/api/ps": LOADED, "/api/show": shown}
    async with connect(lambda _: say("Hi"), pages=pages, server={"type": "ollama"}) as link:
        for _ in range(2):
            await link.ask()
    assert ["4,096" in each.text and fix in each.text for each in link.emitted(Notice)] == [True] * bool(fix)


async def test_a_template_that_lists_tools_but_shows_no_call_is_held_to_json():
    caps = {"chat_template_caps": {"supports_tools": True, "supports_tool_calls": False}}
    async with connect([say("{}")], pages={"/props": PROPS["/props"] | caps}) as link:
        await link.ask()
    assert "tools" not in link.sent and "readFile" in system_of(link.sent)
