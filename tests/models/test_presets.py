"""The clouds' presets agree with their official clients, and the catalog with models.dev's format."""

import json
import runpy
from datetime import date

import anthropic
import httpx
import openai
import pytest

from llmfun.chat import Usage
from llmfun.config.resources import RESOURCES
from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.models.base import Request
from llmfun.models.known import MODELS_FILE, look_up
from llmfun.models.presets import presets
from llmfun.models.prices import cost_of
from llmfun.models.remote.address import chat_url
from llmfun.models.select import choose_model, known_model, open_model
from tests.models.anthropic_replies import TEXT, reply
from tests.support.model_server import ModelServer
from tests.support.remote_models import TASK

ACCOUNT = {
    "AZURE_OPENAI_ENDPOINT": "https://mine.openai.azure.com/",
    "ANTHROPIC_FOUNDRY_RESOURCE": "mine",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "GOOGLE_CLOUD_PROJECT": "mine",
}
GATEWAY = "http://127.0.0.1:9/v1"
VERTEX = "aiplatform.googleapis.com/v1/projects/mine/locations"


@pytest.fixture(autouse=True)
def _account(monkeypatch):
    for preset in presets().values():
        for name in (*preset.key_variables(), *(n for part in preset.parts.values() for n in part.variables)):
            monkeypatch.delenv(name, raising=False)
    for name, value in ACCOUNT.items():
        monkeypatch.setenv(name, value)


def chosen(name, base_url=None, **server):
    settings = {"codeModels": [{"modelName": name, "server": server}], "baseUrl": base_url}
    return choose_model(Config.model_validate(settings))


@pytest.mark.parametrize(
    ("name", "sent", "url"),
    [
        ("azure:mine-5", "mine-5", "mine.openai.azure.com/openai/v1/responses"),
        ("bedrock:qwen.qwen3", "qwen.qwen3", "bedrock-mantle.eu-west-1.api.aws/v1/chat/completions"),
        ("vertex:gemini-3", "google/gemini-3", f"{VERTEX}/global/endpoints/openapi/chat/completions"),
        ("vertex:google/gemini-3", "google/gemini-3", f"{VERTEX}/global/endpoints/openapi/chat/completions"),
    ],
)
def test_a_cloud_model_has_its_accounts_address(name, sent, url):
    model = chosen(name)
    assert (model.model_name, chat_url(model.server)) == (sent, f"https://{url}")


@pytest.mark.parametrize(
    ("name", "client", "path"),
    [
        ("azure:claude-x", lambda: anthropic.AnthropicFoundry(api_key="k"), "v1/messages"),
        ("bedrock:claude-x", lambda: anthropic.AnthropicBedrockMantle(api_key="k"), "v1/messages"),
        ("bedrock:openai.gpt-5.5", lambda: openai.BedrockOpenAI(api_key="k"), "responses"),
    ],
)
def test_an_address_is_that_of_the_official_client(name, client, path):
    with client() as official:
        assert chat_url(chosen(name).server) == f"{str(official.base_url).rstrip('/')}/{path}"


@pytest.mark.parametrize("location", ["global", "us", "eu", "europe-west4"])
def test_vertexs_hosts_are_those_of_the_official_client(location, monkeypatch):
    monkeypatch.setenv("CLOUD_ML_REGION", location)
    with anthropic.AnthropicVertex(project_id="mine", access_token="k") as official:
        assert chat_url(chosen("vertex:claude-x").server).startswith(str(official.base_url))


async def test_claude_on_vertex_is_asked_as_the_official_client_asks(monkeypatch):
    monkeypatch.setenv("LLMFUN_API_KEY", "token")
    with ModelServer(lambda _: reply(TEXT)) as server:
        async with anthropic.AsyncAnthropicVertex(
            project_id="mine", region="global", access_token="token", base_url=server.url
        ) as official:
            events = await official.messages.create(
                model="claude-x@1", max_tokens=9, messages=[], stream=True
            )
            await events.close()
        preset = chosen("vertex:claude-x@1", apiKeyEnv="LLMFUN_API_KEY")
        url = preset.server.url.replace("https://aiplatform.googleapis.com/v1", server.url)
        moved = preset.model_copy(update={"server": preset.server.model_copy(update={"url": url})})
        model = open_model(moved, Config(), print)
        assert (await model.complete(Request("", [TASK]), print)).message.content == "Reading."
        await model.close()
    theirs, ours = server.visits
    assert (ours.path, ours.headers["authorization"]) == (theirs.path, theirs.headers["authorization"])
    assert all("model" not in body and body["anthropic_version"] for body in server.requests)


@pytest.mark.parametrize(
    "ending", ["", "/openai/v1/", "/openai/deployments/d/chat/completions?api-version=1"]
)
def test_azures_endpoint_is_taken_as_the_portal_shows_it(ending, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"https://mine.openai.azure.com{ending}\r")
    assert chosen("azure:d").server.url == "https://mine.openai.azure.com/openai/v1"


@pytest.mark.parametrize(("value", "fault"), [("", "is not set"), ("example.org/", "cannot be part")])
def test_a_missing_or_wrong_part_of_an_address_is_named(value, fault, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", value)
    with pytest.raises(UsageError, match=f"bedrock needs AWS_.*REGION, which {fault}"):
        chosen("bedrock:m")


def test_a_cloud_needs_its_key_and_no_address_inherits_it(monkeypatch):
    with pytest.raises(UsageError, match="AZURE_OPENAI_API_KEY is not set"):
        open_model(chosen("azure:d"), Config(), print)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key")
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT")
    for name in ("azure:d", "vertex:d", "d"):
        server = choose_model(Config(model=name, base_url="https://other.openai.azure.com/openai/v1")).server
        assert (server.api_key_env, server.api_key_command) == ("LLMFUN_API_KEY", "")
    config = Config(model="d", base_url="https://other.openai.azure.com/openai/v1?api-key=k")
    assert open_model(choose_model(config), config, print).name == "d"


@pytest.mark.parametrize("name", ["azure:gpt-5.4", "bedrock:claude-sonnet-5", "vertex:gemini-3"])
def test_a_gateway_gets_a_name_like_a_clouds_as_it_was_typed(name):
    config = Config(model=name, base_url=GATEWAY)
    for model in (choose_model(config), choose_model(config.model_copy(update={"model": "m"}), name)):
        assert (model.model_name, chat_url(model.server)) == (name, f"{GATEWAY}/chat/completions")


@pytest.mark.parametrize("key", [{"apiKeyCommand": "az"}, {"headers": {"a": "b"}}, {"apiKeyEnv": "MINE"}])
def test_a_key_that_may_be_the_clouds_does_not_go_to_a_gateway(key):
    server = chosen("azure:d", GATEWAY, **key).server
    assert (server.api_key_command, server.headers, server.api_key_env) == ("", {}, "LLMFUN_API_KEY")


def test_without_an_account_at_the_cloud_an_entrys_key_is_the_gateways(monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT")
    model = chosen("azure:d", GATEWAY, apiKeyEnv="MINE")
    assert (model.model_name, model.server.api_key_env) == ("azure:d", "MINE")


def test_a_models_name_cannot_steer_a_token_to_another_path():
    url = httpx.URL(chat_url(chosen("vertex:claude/../../../x?y#z").server))
    assert url.raw_path.endswith(b"/models/claude%2F..%2F..%2F..%2Fx%3Fy%23z:streamRawPredict")


def test_vertex_asks_gcloud_unless_it_is_given_a_key(monkeypatch):
    assert chosen("vertex:m").server.api_key_command == "gcloud auth print-access-token"
    assert not chosen("vertex:m", apiKeyEnv="MINE").server.api_key_command
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", "token")
    assert not chosen("vertex:m").server.api_key_command
    assert chosen("vertex:m", apiKeyCommand="mine").server.api_key_command == "mine"


@pytest.mark.parametrize(
    ("name", "window", "effort"),
    [
        ("openai:gpt-5.4-2026-03-05", 922_000, "medium"),
        ("openai:gpt-4.1", 1_047_576, None),
        ("anthropic:claude-opus-5-5", 1_000_000, None),
        ("gemini:gemini-3.5-flash", 1_048_576, None),
        ("deepseek:deepseek-v4-pro", 1_048_576, None),
        ("azure:gpt-5.4", 922_000, "medium"),
        ("bedrock:gpt-5.5", 272_000, "medium"),
        ("bedrock:claude-sonnet-5", 1_000_000, None),
        ("vertex:claude-sonnet-5", 1_000_000, None),
        ("vertex:gemini-3.5-flash", 1_048_576, None),
    ],
)
def test_a_current_model_has_its_window_and_a_dated_price(name, window, effort):
    known = known_model(chosen(name))
    assert (known.context_size, known.default_effort) == (window, effort)
    assert known.max_output and known.price.output > known.price.input > 0 and date.fromisoformat(known.date)


def test_a_model_that_a_clouds_list_lacks_gets_its_makers_figures():
    url = "https://mine.services.ai.azure.com/anthropic"
    known = known_model(chosen("claude-3-haiku-20240307", url=url, type="anthropic"))
    assert known.price and known == known_model(chosen("anthropic:claude-3-haiku-20240307"))


def test_an_entrys_own_date_outranks_its_providers(monkeypatch):
    models = {"old": {"contextSize": 9}, "new": {"date": "2027-02-03"}}
    monkeypatch.setattr(
        "llmfun.models.known._catalogs", lambda: {"a": {"date": "2027-01-02", "models": models}}
    )
    assert [look_up("a", name).date for name in models] == ["2027-01-02", "2027-02-03"]


def test_a_long_request_pays_the_higher_rates_for_all_its_tokens():
    price = known_model(chosen("openai:gpt-5.4")).price
    assert cost_of(Usage(272_000, 1000), price) == pytest.approx(0.272 * 2.5 + 0.015)
    assert cost_of(Usage(300_000, 1000, 100_000), price) == pytest.approx(0.2 * 5 + 0.1 * 0.5 + 0.0225)


def test_every_entry_of_every_catalog_loads():
    catalogs = json.loads(MODELS_FILE.read_bytes())
    assert catalogs.keys() == {preset.catalog for preset in presets().values()} - {""}
    assert all(look_up(name, model).context_size for name in catalogs for model in catalogs[name]["models"])


def test_the_script_refreshes_a_provider_and_a_bad_source_changes_nothing(tmp_path):
    refresh = runpy.run_path(str(RESOURCES / "scripts" / "refresh_models.py"))["main"]
    model = {
        "tool_call": True,
        "reasoning": True,
        "reasoning_options": [{"type": "effort", "values": [None, "low"]}, {"type": "budget_tokens"}],
        "modalities": {"output": ["text"]},
        "limit": {"context": 900, "input": 800, "output": 100},
        "cost": {"input": 1, "output": 2, "tiers": [{"tier": {"size": 5}, "input": 3, "output": 4}]},
    }
    (out := tmp_path / "models.json").write_bytes(MODELS_FILE.read_bytes())
    source = {"openai": {"models": {"new": model, "paints": model | {"tool_call": False}}}, "other": {}}
    with ModelServer(
        [], pages={"/api.json": source, "/bad.json": {"openai": {"models": {"m": {}}}}}
    ) as server:
        refresh([f"{server.root}/api.json", "--out", str(out), "--date", "2027-01-02"])
        with pytest.raises(SystemExit, match="nothing changed"):
            refresh([f"{server.root}/bad.json", "--out", str(out)])
    entry = {
        "contextSize": 800,
        "maxOutput": 100,
        "reasoning": True,
        "efforts": ["low"],
    }
    entry["price"] = {"input": 1, "output": 2, "tiers": [{"above": 5, "input": 3, "output": 4}]}
    fresh = {"source": "models.dev", "date": "2027-01-02", "models": {"new": entry}}
    assert json.loads(out.read_bytes()) == json.loads(MODELS_FILE.read_bytes()) | {"openai": fresh}
