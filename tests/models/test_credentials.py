"""Headers, and keys that come from a command, against servers that check them."""

import asyncio
import json
import os
import select
from contextlib import closing

import pytest
from pydantic import ValidationError

from llmfun.batch.remote_task import check_travel
from llmfun.check.redaction import Redactor
from llmfun.config.display import shown_settings
from llmfun.config.loader import load_config
from llmfun.config.schema import Config
from llmfun.config.sections.models import ServerConfig
from llmfun.errors import ConfigError, ModelError, UsageError
from llmfun.models.remote import key_command
from llmfun.models.remote.embedder import RemoteEmbedder
from llmfun.models.select import choose_model
from tests.models.anthropic_replies import TEXT, reply
from tests.support.model_server import ModelServer, fail, say, whole
from tests.support.remote_models import connect

SECRET = "gateway-0123456789"
LOOPBACK = "http://127.0.0.1:9/v1"


@pytest.fixture(autouse=True)
def _no_kept_keys(monkeypatch):
    monkeypatch.setattr(key_command, "_COMMANDS", {})


class Issuer:
    """A command that prints a new token each time."""

    def __init__(self, folder):
        self.log = folder / "runs"
        self.command = f"pwd >> {self.log}; echo token-number-$(($(wc -l < {self.log})))"

    @property
    def runs(self):
        return self.log.read_text().splitlines()


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path)


def demand(server, header, accepts, status=401):
    """Makes the server refuse, and quote, any value of the header that `accepts` does not."""
    answer = server.answer

    def checked(visit):
        if accepts(value := visit.headers.get(header, "")):
            return answer(visit)
        server.visits.append(visit)
        return fail(status, {"error": {"message": f"Refused: {value}"}})

    server.answer = checked


def listed(**server):
    return {"codeModels": [{"modelName": "m", "server": {"url": LOOPBACK, **server}}]}


async def test_headers_go_with_every_request_and_can_replace_or_remove_ours(monkeypatch):
    monkeypatch.setenv("GATEWAY", f"{SECRET}\r\n")
    headers = {"Anthropic-Workspace-Id": "wrkspc_1", "API-Key": "${GATEWAY}", "Authorization": "", "X-Try": 3}
    server = {"type": "anthropic", "apiKey": "key", "headers": headers}
    async with connect([reply(TEXT)], server=server) as link:
        demand(link.server, "anthropic-workspace-id", "wrkspc_1".__eq__, 400)
        await link.ask()
    assert [visit.method for visit in link.server.visits] == ["GET", "POST"]
    for visit in link.server.visits:
        assert (visit.headers["api-key"], visit.headers["x-try"]) == (SECRET, "3")
        assert "authorization" not in visit.headers


@pytest.mark.parametrize(("value", "fault"), [("${UNSET_1}", "needs UNSET_1"), ("a\nb: c", "not allow")])
async def test_a_header_that_cannot_be_sent_is_refused_before_any_request(value, fault):
    with pytest.raises(ConfigError, match=f"header X-A .*{fault}"):
        async with connect([], server={"headers": {"X-A": value}}):
            pass


@pytest.mark.parametrize("typed", [f'"X-Key: {SECRET}"', f"{{X-Key:{SECRET}}}", f"{{X Key: {SECRET}}}"])
def test_a_slip_in_typing_a_header_is_named_without_its_value(typed, tmp_path):
    (file := tmp_path / "own.yaml").write_text(f"codeModels:\n- server:\n    headers: {typed}\n")
    with pytest.raises(ConfigError, match=r"line 3.*headers") as raised:
        load_config(project=tmp_path / "project", config_file=file)
    assert SECRET not in str(raised.value)


async def test_a_headers_secret_is_masked_in_errors_settings_and_receipts(tmp_path):
    headers = {"cf-aig-authorization": f"Bearer {SECRET}", "X-Title": "my-own-project"}
    async with connect([fail(401, {"error": f"No {SECRET}"})], server={"headers": headers}) as link:
        with pytest.raises(ModelError, match=r"No \[key\]. Check server.headers"):
            await link.ask()
    config = Config.model_validate(listed(headers=headers))
    for shown in (json.dumps(shown_settings(config)), repr(config)):
        assert "X-Title" in shown and SECRET not in shown and "my-own-project" not in shown
    masked = Redactor(config, tmp_path).without_secrets(f"{SECRET} my-own-project")
    assert masked == "[masked:key] my-own-project"


@pytest.mark.parametrize("setting", [{"headers": {"a": "b"}}, {"apiKeyCommand": "echo key"}])
def test_headers_and_commands_stay_with_their_own_server(setting):
    def server(base_url):
        return choose_model(Config.model_validate({**listed(**setting), "baseUrl": base_url})).server

    same, other = server("http://127.0.0.1:9/v2"), server("http://127.0.0.1:10/v1")
    assert (same.headers or same.api_key_command) and not (other.headers or other.api_key_command)
    with pytest.raises(ValidationError, match="under codeModels"):
        Config.model_validate({"modelDefaults": {"server": setting}})
    with pytest.raises(UsageError, match=f"{next(iter(setting))}.*nodes' own"):
        check_travel(Config.model_validate(listed(**setting)))


async def test_a_gateway_that_reads_only_x_api_key_gets_it_from_then_on():
    server = {"type": "anthropic", "apiKey": "secret"}
    async with connect(lambda _: reply(TEXT), server=server, contextSize=9000) as link:
        demand(link.server, "x-api-key", "secret".__eq__)
        await link.ask()
        await link.ask()
    sent = [{"authorization", "x-api-key"} & visit.headers.keys() for visit in link.server.visits]
    assert sent == [{"authorization"}, {"x-api-key"}, {"x-api-key"}]


@pytest.mark.parametrize(
    ("kind", "authorization", "keys"),
    [("openAiv1", "", [None, None]), ("anthropic", "Bearer gateway", [None, "secret", "secret"])],
)
async def test_a_users_own_authorization_does_not_confuse_where_the_key_goes(kind, authorization, keys):
    server = {"type": kind, "apiKey": "secret", "headers": {"Authorization": authorization}}
    answer = reply(TEXT) if kind == "anthropic" else say("Hi")
    async with connect(lambda _: answer, server=server, contextSize=9000) as link:
        demand(link.server, "x-api-key", (keys[-1] or "").__eq__)
        await link.ask()
        await link.ask()
    assert [visit.headers.get("x-api-key") for visit in link.server.visits] == keys


def test_a_command_is_not_shown_with_the_settings():
    config = Config.model_validate(listed(apiKeyCommand=f"login --password {SECRET}"))
    assert SECRET not in json.dumps(shown_settings(config))


async def test_a_command_runs_once_for_all_models_and_not_in_the_project(issuer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTHER_API_KEY", "outranked")
    server = {"apiKeyCommand": issuer.command, "apiKeyEnv": "OTHER_API_KEY"}
    for _ in range(2):
        async with connect(lambda _: say("Hi"), server=server) as link:
            demand(link.server, "authorization", "Bearer token-number-1".__eq__)
            await asyncio.gather(*(link.ask() for _ in range(4)))
    assert issuer.runs == ["/"]


@pytest.mark.parametrize("status", [401, 403])
async def test_parallel_requests_share_one_renewal_of_an_expired_key(status, issuer):
    server = {"apiKeyCommand": issuer.command, "maxRetries": 0}
    async with connect(lambda _: say("Hi"), server=server) as link:
        await link.ask()
        demand(link.server, "authorization", "Bearer token-number-2".__eq__, status)
        replies = await asyncio.gather(*(link.ask() for _ in range(8)))
    assert ([each.message.content for each in replies], len(issuer.runs)) == (["Hi"] * 8, 2)


@pytest.mark.parametrize(("max_age", "later", "runs"), [(300, 290, 1), (300, 310, 2), (0, 10**6, 1)])
async def test_a_key_is_renewed_by_age(max_age, later, runs, issuer):
    server = {"apiKeyCommand": issuer.command, "apiKeyRefreshSeconds": max_age}
    async with connect(lambda _: say("Hi"), server=server) as link:
        await link.ask()
        key_command.key_command(issuer.command)._ran_at -= later
        await link.ask()
    assert link.server.visits[-1].headers["authorization"] == f"Bearer token-number-{runs}"


async def test_a_failed_renewal_matters_only_once_the_old_key_is_refused(tmp_path):
    (stored := tmp_path / "key").write_bytes(b"\xef\xbb\xbfthe-stored-key\r\n")
    server = {"apiKeyCommand": f"cat {stored}", "apiKeyRefreshSeconds": 1e-9}
    async with connect(lambda _: say("Hi"), server=server) as link:
        await link.ask()
        stored.unlink()
        await link.ask()
        assert link.server.visits[-1].headers["authorization"] == "Bearer the-stored-key"
        demand(link.server, "authorization", lambda _: False)
        with pytest.raises(ModelError, match=r"refused its key.*exited with 1.*No such file"):
            await link.ask()


async def test_a_key_that_is_refused_again_ends_the_request_and_is_never_shown(issuer, tmp_path):
    redactor = Redactor(Config(), tmp_path)
    async with connect([], server={"apiKeyCommand": issuer.command}, contextSize=9000) as link:
        demand(link.server, "authorization", lambda _: False)
        with pytest.raises(ModelError, match=r"Bearer \[key\]\. Check the key that server.apiKeyCommand"):
            await link.ask()
    assert len(link.server.visits) == 2
    assert redactor.without_secrets("token-number-1 token-number-2") == "[masked:key] [masked:key]"
    assert redactor.secret_in(b"+token-number-2") == "a model's key"


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("echo Run login first. >&2; exit 3", "exited with 3: Run login first"),
        ("set -x; echo hunter2-hunter2; false", r"echo \[key\]"),
        ("true", "printed nothing"),
        ("cat", "printed nothing"),
        ("echo hunter2; echo more", "more than a key"),
        ("""echo '{"token":"hunter2"}'""", "no JSON"),
        ("yes hunter2", "over 64 KB"),
    ],
)
async def test_a_command_that_gives_no_key_is_explained_without_its_output(command, fault):
    async with connect([], server={"apiKeyCommand": command}) as link:
        with pytest.raises(ModelError, match=fault) as raised:
            await link.ask()
    assert "hunter2" not in str(raised.value) and link.server.visits == []


def test_a_command_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(key_command, "LONGEST_RUN_SECONDS", 1)
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as reader:
        with pytest.raises(ModelError, match="did not end in 1 seconds"):
            key_command.key_command(f"sleep 100 > {pipe} & wait").key(0)
        assert select.select([reader], [], [], 30)[0] and reader.read() == b""  # The last writer is gone.


def test_an_agent_that_the_command_leaves_running_is_not_waited_for(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert key_command.key_command(f"cat {pipe} & echo key").key(0) == "key"
    pipe.write_text("")


def test_the_embedder_renews_its_key_too(issuer):
    with ModelServer([whole({"data": [{"embedding": [1]}]})]) as server:
        demand(server, "authorization", "Bearer token-number-2".__eq__)
        settings = ServerConfig(url=server.root, api_key_command=issuer.command)
        with closing(RemoteEmbedder(settings, "embed", 512)) as embedder:
            assert embedder.embed(["a"]) == [[1]]


@pytest.mark.parametrize("way", ["untrusted", "trusted", "--config inside", "--config outside"])
def test_no_file_in_a_project_can_name_a_command_or_a_header(way, tmp_path):
    (project := tmp_path / "project").mkdir()
    server = f"{{url: '{LOOPBACK}', API-KEY-COMMAND: ./key.sh, headers: {{a: b}}}}"
    file = (tmp_path if "outside" in way else project) / ".llmfun.yaml"
    file.write_text(f"codeModels:\n- server: {server}\nembedConfig:\n  server: {server}\n")
    named = file if "--config" in way else None
    loaded = load_config(project=project, config_file=named, trusted_config=way == "trusted")
    if way == "untrusted":
        assert loaded.config == Config()
        return
    servers = (loaded.config.code_models[0].server, loaded.config.embed_config.server)
    assert [each.api_key_command for each in servers] == ["./key.sh" if "outside" in way else ""] * 2
    assert [bool(each.headers) for each in servers] == ["outside" in way] * 2
    for key in ("apiKeyCommand", "headers"):
        assert sum(f"{key} has no effect" in text for text in loaded.warnings) == 2 * ("outside" not in way)
