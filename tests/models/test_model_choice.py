import ssl
from unittest.mock import AsyncMock

import pytest
from pydantic import ValidationError

from llmfun.config.loader import load_config
from llmfun.config.schema import Config
from llmfun.config.sections.models import ServerConfig
from llmfun.errors import ConfigError, ModelError, UsageError
from llmfun.models import select
from llmfun.models.base import Request
from llmfun.models.remote.address import chat_url, embed_url
from llmfun.models.select import ModelCache, choose_model, open_model
from tests.support.model_server import ModelServer, fail, say
from tests.support.remote_models import TASK, connect

KEY = "sk-0123456789abcdef"
LOCAL = "http://example.org:8080/v1"
LISTED = [
    {"display": "Big", "modelName": "big-1", "server": {"url": "https://example.org", "apiKey": KEY}},
    {"display": "Small", "modelName": "ollama:qwen3:8b", "server": {"timeoutSeconds": 5}},
]


def chosen(name=None, **settings):
    return choose_model(Config.model_validate(settings), name)


async def ask(config, model_config=None):
    events = []
    model = open_model(model_config or choose_model(config), config, events.append)
    try:
        await model.complete(Request("", [TASK]), events.append)
    finally:
        await model.close()
    return events


@pytest.mark.parametrize(
    ("provider", "url", "variable"),
    [
        ("openai", "https://api.openai.com/v1/responses", "OPENAI_API_KEY"),
        ("anthropic", "https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
        (
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
            "GEMINI_API_KEY",
        ),
        ("deepseek", "https://api.deepseek.com/v1/chat/completions", "DEEPSEEK_API_KEY"),
        ("OpenRouter", "https://openrouter.ai/api/v1/chat/completions", "OPENROUTER_API_KEY"),
        ("ollama", "http://localhost:11434/v1/chat/completions", "OLLAMA_API_KEY"),
        ("lmstudio", "http://localhost:1234/v1/chat/completions", "LM_API_TOKEN"),
    ],
)
def test_each_preset_has_its_endpoint_and_its_own_key(provider, url, variable, monkeypatch):
    monkeypatch.setenv("LLMFUN_API_KEY", KEY)
    model = chosen(model=f"{provider}:org/name:8b")
    assert (model.model_name, chat_url(model.server), model.server.api_key_env) == (
        "org/name:8b",
        url,
        variable,
    )


def test_gemini_also_reads_googles_variable(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    assert chosen(model="gemini:x").server.api_key_env == "GOOGLE_API_KEY"


@pytest.mark.parametrize("name", [None, "gpt-5", "org/repo", "org/repo:Q4_K_M", "./a:b.gguf", "embedded"])
def test_without_an_endpoint_the_model_is_embedded_whatever_keys_are_set(name, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert chosen(model=name).server is None


@pytest.mark.parametrize(
    ("name", "advice"), [("qwen3:8b", "--model ollama:qwen3:8b"), ("openai:", "openai:NAME")]
)
def test_a_wrong_provider_name_is_explained(name, advice):
    with pytest.raises(UsageError, match=advice):
        chosen(model=name)


def test_a_missing_provider_key_is_a_usage_error_before_any_request():
    config = Config(model="anthropic:claude")
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY is not set"):
        open_model(choose_model(config), config, print)


@pytest.mark.parametrize(
    ("name", "sent"), [("qwen3:8b", "qwen3:8b"), ("org/repo", "org/repo"), ("/home/me/a.gguf", "a.gguf")]
)
def test_a_base_url_serves_any_name(name, sent):
    model = chosen(model=name, baseUrl=LOCAL)
    assert (model.model_name, model.server.url) == (sent, LOCAL)


@pytest.mark.parametrize(
    ("name", "base_url", "url"),
    [
        ("m", "http://example.org", "http://example.org/v1/chat/completions"),
        ("m", " http://example.org/v1/ ", "http://example.org/v1/chat/completions"),
        ("m", "http://example.org/v1/chat/completions", "http://example.org/v1/chat/completions"),
        (
            "m",
            "http://example.org/openai?api-version=1",
            "http://example.org/openai/chat/completions?api-version=1",
        ),
        ("anthropic:m", "http://example.org/claude", "http://example.org/claude/v1/messages"),
        ("anthropic:m", "http://example.org/v1", "http://example.org/v1/messages"),
    ],
)
def test_a_base_url_is_taken_as_people_paste_it(name, base_url, url):
    assert chat_url(chosen(model=name, baseUrl=base_url).server) == url


def test_a_providers_own_address_brings_its_protocol_and_key():
    server = chosen(model="gpt-5", baseUrl="https://api.openai.com/v1").server
    assert (server.type, server.api_key_env) == ("openAiResponses", "OPENAI_API_KEY")


@pytest.mark.parametrize(
    "base_url",
    [
        "http://api.openai.com/v1",
        "https://api.openai.com.example.org/v1",
        "https://api.openai.com@example.org/v1",
        "https://api.openai.com:8443/v1",
    ],
)
def test_an_address_that_only_resembles_a_providers_is_not_given_its_key(base_url):
    assert chosen(model="openai:m", baseUrl=base_url).server.api_key_env == "LLMFUN_API_KEY"


@pytest.mark.parametrize("settings", [{"model": "deepseek:m"}, {"codeModels": LISTED}])
@pytest.mark.parametrize("own_key", [None, "own-key"])
async def test_a_base_url_gets_only_llmfuns_own_key(settings, own_key, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    monkeypatch.setenv("LLMFUN_API_KEY", own_key or "")
    with ModelServer([say("Hi")]) as server:
        await ask(Config.model_validate({**settings, "baseUrl": server.url}))
    assert {visit.headers.get("authorization") for visit in server.visits} == {
        own_key and f"Bearer {own_key}"
    }


async def test_a_summary_model_elsewhere_gets_neither_the_base_url_nor_its_key(monkeypatch):
    monkeypatch.setenv("LLMFUN_API_KEY", KEY)
    with ModelServer([]) as main, ModelServer([say("Hi")]) as other:
        config = Config.model_validate({"baseUrl": main.url, "summaryModel": {"server": {"url": other.url}}})
        await ask(config, config.summary_model)
    assert (main.visits, len(other.requests)) == ([], 1)
    assert KEY not in str(other.visits)


async def test_a_summary_section_without_a_model_is_the_main_model_with_those_settings():
    with ModelServer([say("Hi")]) as server:
        config = Config.model_validate({"model": "m", "baseUrl": server.url, "summaryModel": {"temp": 1}})
        await ask(config, config.summary_model)
    assert (server.requests[0]["model"], server.requests[0]["temperature"]) == ("m", 1)


def test_switching_to_a_named_place_leaves_the_base_url_behind():
    settings = {"model": "m", "baseUrl": LOCAL, "codeModels": LISTED}
    assert chosen("anthropic:x", **settings).server.url == "https://api.anthropic.com/v1"
    assert chosen("big", **settings).server.url == "https://example.org"
    assert chosen("./local.gguf", **settings).server is None
    assert chosen("another", **settings).server.url == LOCAL


def test_listed_models_are_found_by_index_display_or_name():
    assert [chosen(name, codeModels=LISTED).label for name in (None, "1", "SMALL", "big-1")] == [
        "Big",
        "Small",
        "Small",
        "Big",
    ]
    small = chosen(codeModels=LISTED, activeCodeModelIndex=1)
    assert (small.model_name, small.server.type, small.server.timeout_seconds) == ("qwen3:8b", "ollama", 5)
    with pytest.raises(ConfigError, match="from 0 to 1"):
        chosen(codeModels=LISTED, activeCodeModelIndex=2)


def test_model_defaults_apply_to_a_model_named_by_flags():
    model = chosen(model="m", baseUrl=LOCAL, modelDefaults={"contextSize": 99, "server": {"maxRetries": 1}})
    assert (model.context_size, model.server.max_retries, model.server.url) == (99, 1, LOCAL)


@pytest.mark.parametrize(
    "settings",
    [
        {"modelDefaults": {"server": {"apiKeyEnv": "MINE"}}},
        *(
            {"baseUrl": url}
            for url in ("localhost:8080", "file:///etc", "http://", "http://a:port", "http://a b")
        ),
        *({"summaryModel": {"server": {"jsonFields": text}}} for text in ("{", "[1]", '{"a": NaN}')),
        {"summaryModel": {"server": {"type": "telepathy"}}},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        Config.model_validate(settings)


@pytest.mark.parametrize("status", [301, 307, 308])
async def test_a_redirect_is_not_followed(status):
    with ModelServer([say("Hi")]) as elsewhere:
        moved = fail(status, "", {"location": f"{elsewhere.url}/chat/completions"})
        async with connect([moved], pages={"/v1/models": moved}, server={"apiKey": KEY}) as link:
            with pytest.raises(ModelError, match="redirects to"):
                await link.ask()
    assert elsewhere.visits == []


async def test_a_key_that_the_server_quotes_is_shown_nowhere(monkeypatch):
    monkeypatch.setenv("MINE", f" {KEY}\n")
    script = [fail(500, f"Bad key {KEY}"), fail(401, {"error": {"message": "x " * 288 + KEY}})]
    async with connect(script, server={"apiKeyEnv": "MINE"}) as link:
        with pytest.raises(ModelError, match="Check the key in MINE") as raised:
            await link.ask()
    assert link.server.visits[-1].headers["authorization"] == f"Bearer {KEY}"
    assert KEY[:6] not in f"{raised.value} {link.events}"


async def test_a_garbled_key_is_refused_without_being_shown():
    async with connect([], server={"apiKey": f"{KEY}\nmore"}) as link:
        with pytest.raises(ConfigError, match="Copy it again") as raised:
            await link.ask()
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("warn", [True, False])
async def test_an_unset_key_variable_is_a_warning(warn):
    async with connect([], server={"apiKeyEnv": "UNSET_API_KEY", "warnIfNoApiKey": warn}) as link:
        assert ["UNSET_API_KEY" in event.text for event in link.events] == [True] * warn


async def test_a_local_run_uses_no_proxy_no_certificates_and_no_presets(monkeypatch):
    def unwanted(*_, **__):
        raise AssertionError("a local run does not need this")

    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", unwanted)
    monkeypatch.setattr(select, "presets", unwanted)
    with ModelServer([say("Hi")]) as server, ModelServer([]) as proxy:
        monkeypatch.setenv("http_proxy", proxy.root)
        monkeypatch.setenv("no_proxy", "")
        await ask(Config(model="m", base_url=server.url))
    assert (len(server.requests), proxy.visits) == (1, [])


@pytest.mark.parametrize(
    ("server", "url"),
    [
        ({"url": "http://example.org"}, "http://example.org/v1/embeddings"),
        (
            {"url": "http://example.org/api/", "chatUrl": "v2/chat/completions"},
            "http://example.org/api/v2/embeddings",
        ),
        ({"url": "http://example.org/v1", "embedUrl": "/v1/embed"}, "http://example.org/v1/embed"),
    ],
)
def test_paths_are_joined_to_the_servers_address(server, url):
    assert embed_url(ServerConfig.model_validate(server)) == url


async def test_a_file_in_upstreams_layout_loads_and_runs(tmp_path):
    with ModelServer([say("Hi")], pages={"/my/slots": [{"n_ctx": 2000}]}) as server:
        (tmp_path / "upstream.yaml").write_text(f"""
codeModels:
  - display: Local
    modelName: qwen
    temp: 0.6
    contextSize: 131072
    maxTokens: 8192
    reasoningBudget: 0
    preserveThinking: true
    server:
      url: {server.root}
      type: llamaCpp
      promptUrl: v1/completion
      chatUrl: my/chat/completions
      slotUrl: my/slots
      embedUrl: v1/embeddings
      timeoutSeconds: 3600
      httpVerbosity: 0
      verifySslCert: false
      maxRetries: 3
      backoffMs: 500
      apiKey: ""
      jsonFields: '{{"top_k": 20}}'
""")
        loaded = load_config(config_file=tmp_path / "upstream.yaml", project=tmp_path)
        await ask(loaded.config)
    assert [warning for warning in loaded.warnings if "promptUrl" not in warning] == []
    assert server.visits[-1].path == "/my/chat/completions"
    assert (
        server.requests[0].items()
        >= {"model": "qwen", "temperature": 0.6, "max_tokens": 1000, "top_k": 20}.items()
    )


def cached(models, key, **more):
    listed = [{"modelName": "m", "server": {"url": "http://127.0.0.1:1", "apiKey": key}}]
    config = Config.model_validate({"codeModels": listed, **more})
    return models.open(choose_model(config), config)


async def test_callers_share_a_model_only_if_they_share_its_key():
    models = ModelCache(print)
    assert cached(models, "one") is cached(models, "one", agent={"maxSteps": 3})
    assert cached(models, "one") is not cached(models, "two")
    await models.close()


async def test_the_cache_closes_each_model_once_even_if_one_fails(monkeypatch):
    close = AsyncMock(side_effect=[OSError("broken"), None])
    monkeypatch.setattr("llmfun.models.remote.model.RemoteModel.close", close)
    models = ModelCache(print)
    for key in ("one", "two", "one"):
        cached(models, key)
    with pytest.raises(OSError, match="broken"):
        await models.close()
    assert close.await_count == 2
