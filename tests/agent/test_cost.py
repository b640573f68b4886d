"""`--max-cost`: every request of a run is paid from one sum, and a model with no price is refused."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import pytest

from llmfun import run_turn
from llmfun.app import App
from llmfun.chat import Image, Message
from llmfun.errors import BudgetSpent, ConfigError, ModelError, UsageError
from llmfun.events import TextDelta
from llmfun.models.allowance import CostLimit
from llmfun.models.base import Request
from llmfun.models.select import choose_model, price_of
from tests.support.casts import define  # noqa: F401
from tests.support.chat_drivers import headless
from tests.support.model_server import MODEL, ModelServer, call, cut_stream, fail, say, stream, whole
from tests.support.remote_models import chunk
from tests.support.scripts import delegating

DOLLAR_A_TOKEN = {"input": 1e6, "output": 1e6}
# Input is free, so a request is sent until the limit is passed, and each `costing` reply is exact.
REPLIES_ONLY = {"input": 0, "output": 1e6}
ASK = Request("", [Message("user", "x" * 282)])  # Estimated at 100 tokens.


def costing(dollars, reply):
    made = [
        {"id": f"c{n}", "function": {"name": name, "arguments": text}}
        for n, (name, text) in enumerate(reply.calls)
    ]
    choice = {"message": {"content": reply.text, "tool_calls": made}, "finish_reason": "stop"}
    return whole({"choices": [choice], "usage": {"prompt_tokens": 5000, "completion_tokens": dollars}})


def priced(bench, price=REPLIES_ONLY, limit=None, **model):
    return bench.configure(modelDefaults={"price": price, **model}, agent={"maxCost": limit})


@asynccontextmanager
async def metered(bench, limit=1e9):
    async with App(bench.invocation(), allowance=(allowance := CostLimit(limit))) as app:
        yield app, allowance


async def ask(app, emit=lambda _: None):
    return await app.model().complete(ASK, emit)


def test_a_spent_budget_exits_5_keeps_the_work_and_the_next_run_goes_on(bench, serve):
    writes = [costing(2, call("writeFile", path=f"{n}.txt", content="x")) for n in range(3)]
    server = serve([*writes, costing(1, say("Done."))])
    result = priced(bench).events("-p", "go", "--max-cost", "5", "--patch", "../out.patch", expect=5)[-1]
    assert (result["status"], result["usage"]["cost"], len(server.requests)) == ("budget", 6, 3)
    assert "$5.00 is spent: $6.00 is used" in result["error"] and "raise --max-cost" in result["error"]
    assert (bench.folder / "out.patch").read_text().count("new file") == 3
    assert len(bench.events("-p", "go on", "--max-cost", "5")[-1]["changedFiles"]) == 3


def test_the_setting_that_a_refusal_names_makes_the_run_work(bench, serve):
    server = serve([say("Hello.")])
    refused = bench.run("-p", "go", "--max-cost", "1", expect=2)
    assert f"price of the model {MODEL}" in refused.stderr and "modelDefaults.price" in refused.stderr
    assert server.visits == []
    price = {"LLMFUN_MODEL_DEFAULTS__PRICE": "{input: 3, output: 15}"}
    assert 0 < bench.events("-p", "go", "--max-cost", "1", env=price)[-1]["usage"]["cost"] < 1


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model": "listed"}, r"codeModels\[1\]\.price"),
        ({"summaryModel": {"modelName": "other"}}, r"other.*summaryModel\.price"),
        ({"visionModel": {"modelName": "other"}}, r"other.*visionModel\.price"),
        (
            {"agent": {"check": "true", "attempts": 2, "attemptModels": [MODEL, "other"]}},
            "other.*modelDefaults",
        ),
    ],
)
async def test_every_model_that_a_run_may_use_needs_a_price(bench, serve, settings, named):
    server = serve([])
    models = [{"modelName": MODEL, "price": DOLLAR_A_TOKEN}, {"modelName": "listed"}]
    async with bench.configure(codeModels=models, **settings).app() as app:
        app.check_settings()
    async with bench.configure(agent={"maxCost": 1}).app() as app:
        with pytest.raises(UsageError, match=named):
            app.check_settings()
    assert server.visits == []


async def test_a_role_with_its_own_model_needs_a_price_if_work_can_be_delegated(bench, serve, define):  # noqa: F811
    serve([])
    define("prompt: Look.\nmodel: other\n", "scout", "roles")
    define("[broken", "broken", "roles")
    bench.configure(codeModels=[{"modelName": MODEL, "price": DOLLAR_A_TOKEN}], agent={"maxCost": 1})
    async with bench.app() as app:
        with pytest.raises(UsageError, match=r"role scout.*model other"):
            app.check_settings()
    async with bench.configure(subagents={"maxDepth": 0}).app() as app:
        app.check_settings()


@pytest.mark.parametrize(("model", "output"), [("embedded", 0), ("anthropic:claude-haiku-4-5", 5)])
def test_the_embedded_model_and_one_with_a_list_price_need_no_setting(bench, model, output):
    config = bench.configure(model=model, summaryModel={"temp": 0}).invocation().config
    assert [price_of(each, config).output for each in (choose_model(config), config.summary_model)] == [
        output,
        output,
    ]


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "inf", "1e999"])
def test_a_limit_that_is_not_a_sum_above_zero_is_refused(bench, serve, limit):
    server = serve([])
    assert "agent.maxCost must be" in priced(bench).refusal("-p", "go", f"--max-cost={limit}")
    assert server.visits == []


@pytest.mark.parametrize("rate", [-1, "nan", "inf"])
def test_a_price_that_is_not_a_sum_is_refused(bench, rate):
    with pytest.raises(ConfigError, match=r"modelDefaults.price.output"):
        priced(bench, {"input": 1, "output": rate}).invocation()


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_a_pipeline_is_refused_before_it_starts_if_a_summary_has_no_price(bench, serve, flags):
    server = serve([])
    priced(bench, limit=1).configure(summaryModel={"modelName": "other"})
    assert "summaryModel.price" in bench.run("pipeline", "run", "plan", "-p", "go", *flags, expect=2).stderr
    assert server.visits == []


async def test_a_request_whose_input_alone_is_too_dear_is_not_sent(bench, serve):
    server = serve([say("Hello.")])
    async with metered(priced(bench, {**DOLLAR_A_TOKEN, "cacheWrite": 2e6}), limit=199) as (app, allowance):
        with pytest.raises(BudgetSpent, match=r"needs \$200.00"):
            await ask(app)
    assert (server.requests, allowance.spent) == ([], 0)


async def test_cached_tokens_and_cache_writes_are_paid_at_their_own_prices(bench, serve):
    counts = {"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100}
    message = {"type": "message", "content": [], "stop_reason": "end_turn"}
    serve([whole({**message, "usage": {**counts, "output_tokens": 1000}})])
    price = {"input": 1e6, "cachedInput": 2e6, "cacheWrite": 3e6, "output": 4e6}
    async with metered(priced(bench, price, server={"type": "anthropic"})) as (app, allowance):
        await ask(app)
    assert allowance.spent == 4321


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        (None, 100 + 16),
        ({"prompt_tokens": 0, "completion_tokens": 0, "cost": 0}, 100 + 16),
        ({"prompt_tokens": 50}, 50 + 16),
        ({"completion_tokens": 5}, 100 + 5),
        ({"prompt_tokens": 50, "completion_tokens": 5, "cost": 0}, 55),
        ({"prompt_tokens": 50, "completion_tokens": 5, "cost": -9}, 55),
        ({"prompt_tokens": 50, "completion_tokens": 5, "cost": float("nan")}, 55),
        ({"prompt_tokens": 50, "completion_tokens": 5, "cost": 7}, 7),
        ({"cost": 7, "cost_details": {"upstream_inference_cost": 7}}, 7),
        ({"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 20}}, 21),
    ],
)
async def test_what_a_server_does_not_report_is_estimated(bench, serve, usage, cost):
    serve([stream(chunk("stop", content="y" * 30), {"usage": usage}, "[DONE]")])
    async with metered(priced(bench, DOLLAR_A_TOKEN)) as (app, allowance):
        reply = await ask(app)
    assert allowance.spent == reply.usage.cost == cost


async def test_a_run_on_a_server_that_reports_no_usage_still_ends(bench, serve):
    def list_another_folder(body):  # The same call each time would be stopped as a repeat.
        function = {"name": "listDirectory", "arguments": json.dumps({"path": str(len(body["messages"]))})}
        return stream(chunk("tool_calls", tool_calls=[{"index": 0, "function": function}]), "[DONE]")

    server = serve(list_another_folder)
    async with priced(bench, {"input": 10, "output": 10}, limit=0.1).runner() as runner:
        result = await runner.run_turn("go")
    assert result.status == "budget" and server.requests and 0.05 < result.usage.cost < 0.101


async def test_a_reply_that_breaks_off_is_paid_for_and_an_error_status_is_not(bench, serve):
    serve([fail(429), fail(500), cut_stream(say("y" * 30)), costing(3, say("Hello."))])
    async with metered(priced(bench, DOLLAR_A_TOKEN)) as (app, allowance):
        reply = await ask(app)
    assert allowance.spent == reply.usage.cost == (100 + 16) + (5000 + 3)


async def test_retries_stop_at_the_limit(bench, serve):
    server = serve(lambda _: cut_stream(say("y" * 30)))
    async with metered(priced(bench, DOLLAR_A_TOKEN), limit=300) as (app, _):
        with pytest.raises(BudgetSpent):
            await ask(app)
    assert len(server.requests) == 2


async def test_a_server_that_cannot_be_reached_costs_nothing(bench):
    with ModelServer([]) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        bench.use(server).configure(baseUrl=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        async with metered(priced(bench, DOLLAR_A_TOKEN, contextSize=9000)) as (app, allowance):
            with pytest.raises(ModelError, match="cannot be reached"):
                await ask(app)
    assert allowance.spent == 0


async def test_a_stopped_request_is_paid_for_and_frees_what_it_held(bench, serve):
    serve([stream(chunk(content="y" * 30), 120.0), say("Hello.")])
    async with metered(priced(bench, DOLLAR_A_TOKEN), limit=300) as (app, allowance):
        first = asyncio.create_task(ask(app, lambda event: isinstance(event, TextDelta) and first.cancel()))
        await asyncio.wait([first])
        assert allowance.spent == 100 + 16
        assert (await ask(app)).message.content == "Hello."


async def test_replies_get_a_limit_only_where_they_cost_something(bench, serve):
    server = serve(lambda _: say("Hello."), window=8000)
    for price, limit in [(REPLIES_ONLY, 1), (REPLIES_ONLY, None), ({"input": 0, "output": 0}, 1)]:
        async with priced(bench, price, limit).app() as app:
            await ask(app)
    assert [body.get("max_tokens") for body in server.requests] == [2000, None, None]


@pytest.mark.parametrize(
    "model", [{"maxTokens": 10}, {"maxTokens": 1, "server": {"jsonFields": {"max_tokens": 10}}}]
)
async def test_requests_at_once_pass_the_limit_by_one_reply_at_most(bench, serve, model):
    server = serve(lambda _: costing(10, say("Hello.")))
    async with metered(priced(bench, **model), limit=35) as (app, allowance):
        await asyncio.gather(*(ask(app) for _ in range(16)), return_exceptions=True)
    assert (len(server.requests), allowance.spent) == (4, 40)


def endless(body):
    return costing(1, call("listDirectory", path=".") if body.get("tools") else say("OK"))


async def test_subagents_draw_on_the_same_sum(bench, serve):
    first = [costing(1, each) for each in delegating("a", "b", "c")]
    server = serve(lambda body: first.pop(0) if first else endless(body))
    async with priced(bench, limit=7.5, maxTokens=1).runner() as runner:
        result = await runner.run_turn("go")
    assert (result.exit_code, result.usage.cost, len(server.requests)) == (5, 8, 8)


@pytest.mark.parametrize(
    "command",
    [("--check", "true", "--attempts", "3"), ("pipeline", "run", "plan")],
    ids=["attempts", "pipeline"],
)
def test_attempts_and_pipelines_draw_on_the_same_sum(bench, serve, command):
    server = serve(endless)
    priced(bench, maxTokens=1).configure(agent={"attemptModels": ["a", "b"]})
    result = bench.events(*command, "-p", "go", "--max-cost", "3.5", expect=5)[-1]
    assert (result["status"], result["usage"]["cost"], len(server.requests)) == ("budget", 4, 4)


async def test_the_python_api_is_held_to_the_limit(bench, serve, monkeypatch):
    server = serve(endless)
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(bench.config_file))
    with pytest.raises(UsageError, match=r"modelDefaults.price"):
        await run_turn("go", project=bench.root, settings={"agent.maxCost": 2.5})
    result = await run_turn("go", project=priced(bench).root, settings={"agent.maxCost": 2.5})
    assert (result.status, result.usage.cost, len(server.requests)) == ("budget", 3, 3)


def test_the_cases_of_a_skill_share_one_sum(bench, serve):
    server = serve(lambda _: costing(1, say("Hello.")))
    cases = {
        f"greet/tests/{name}/case.yaml": "prompt: Greet me.\nloadsSkill: any\ncheck: exit 0\n"
        for name in "abc"
    }
    priced(bench).write(
        {"greet/SKILL.md": "---\nname: greet\ndescription: Greets.\n---\nSay hello.\n", **cases}
    )
    bench.configure(sandboxConfig={"defaultEnvironment": "python"})  # A case runs only in a container.
    done = bench.run("skills", "test", "./greet", "--max-cost", "1.5", expect=1)
    assert "2 passed, 1 failed" in done.stderr and "--max-cost" in done.stdout and len(server.requests) == 2


async def test_titles_vision_compaction_and_memory_agents_are_all_paid_for(bench, serve):
    server = serve(lambda _: costing(1, say("A fine answer")))
    eyes = {"modelName": "eyes", "price": REPLIES_ONLY}
    priced(bench).configure(visionModel=eyes, memoryAgents=True, agent={"titles": True})
    async with (
        metered(bench) as (app, allowance),
        app.open_session(app.choose_session()) as runner,
        app.memory_agents(runner) as agents,
    ):
        for _ in range(3):
            await runner.run_turn("Look at this. " * 50, [Image("image/png", "AAAA")])
            await agents.idle()
        await runner.compact()
    systems = json.dumps([body["messages"][0] for body in server.requests])
    for prompt in ("TITLE.md", "VISION.md"):
        assert json.dumps(app.prompts.render(prompt))[1:30] in systems
    assert runner.agent.window.compactions == 1 and agents.transcripts()
    assert allowance.spent == len(server.requests)


async def test_each_interactive_turn_has_the_whole_sum_and_no_switch_escapes_it(bench):
    bench.configure(codeModels=[{"modelName": MODEL, "price": REPLIES_ONLY}], agent={"maxCost": 1.5})
    async with headless(bench, endless) as ui:
        assert "modelDefaults.price" in await ui.send("/model other")
        for requests in (2, 4):
            assert "--max-cost" in await ui.send("go")
            assert [body["model"] for body in ui.server.requests] == [MODEL] * requests
