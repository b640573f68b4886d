"""Runs against llama.cpp's real `llama-server`, which must be on PATH."""

import json
import math
import shutil
import subprocess
from contextlib import closing, contextmanager, suppress

import httpx
import jsonschema
import pytest

from llmfun.chat import Message, ToolSchema
from llmfun.config.schema import Config
from llmfun.config.sections.models import ServerConfig
from llmfun.errors import ContextOverflow, ModelError
from llmfun.events import TextDelta
from llmfun.models.base import ModelInfo, Request
from llmfun.models.embedded.hub import fetch_gguf
from llmfun.models.remote.embedder import RemoteEmbedder
from llmfun.models.select import choose_model, open_model
from tests.support.chat_templates import FORGETS_CALLS
from tests.support.loopback import free_port
from tests.support.remote_models import TASK, asked, result
from tests.support.waiting import wait_until

pytestmark = pytest.mark.models

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "llama-key"
# Every value is from a short list, so that even this model's call ends within a few tokens.
READ_FILE = ToolSchema(
    "readFile",
    "Reads a file.",
    {
        "type": "object",
        "properties": {"path": {"$ref": "#/$defs/Path"}},
        "required": ["path"],
        "additionalProperties": False,
        "$defs": {"Path": {"type": "string", "enum": ["a.py", "b.py"]}},
    },
)


@contextmanager
def llama_server(model_name, folder, *flags):
    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH. `make test-models` installs it."
    port = free_port()
    model = fetch_gguf(model_name, lambda _: None)
    command = [
        program,
        "-m",
        model,
        "-t",
        "1",
        "-np",
        "1",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--api-key",
        KEY,
        *flags,
    ]
    log = folder / "server.log"
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_up(port))
            assert process.poll() is None, log.read_text()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def is_up(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False, verify=False).is_success
    return False


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(CHAT_MODEL, tmp_path_factory.mktemp("llama"), "-c", "1024") as address:
        yield address


@pytest.fixture
async def model(url, monkeypatch):
    monkeypatch.setenv("LLMFUN_API_KEY", KEY)
    config = Config.model_validate({"baseUrl": url, "modelDefaults": {"temp": 0}})
    opened = open_model(choose_model(config), config, print)
    yield opened
    await opened.close()


async def test_the_window_is_the_servers_not_the_one_the_model_was_trained_for(model):
    assert await model.info() == ModelInfo(1024, 256, can_constrain=True)
    assert "SmolLM2" in model.name


async def test_a_reply_streams_and_the_next_request_hits_the_cache(model):
    events, question = [], Message("user", "Tell a long story.")
    first = await model.complete(Request("Be kind.", [question], max_tokens=6), events.append)
    second = await model.complete(Request("Be kind.", [question, first.message, TASK], max_tokens=1), print)
    assert (
        first.message.content == "".join(event.text for event in events if isinstance(event, TextDelta)) != ""
    )
    assert (first.cut_off, first.usage.output_tokens) == (True, 6)
    assert second.usage.input_tokens > second.usage.cached_tokens >= first.usage.input_tokens


async def test_one_call_is_enforced_even_after_a_broken_call(model):
    history = [TASK, asked("a", arguments='{"path":"a'), result("a", "Not JSON.", ok=False)]
    reply = await model.complete(Request("", history, [READ_FILE], max_tokens=200, one_call=True), print)
    (made,) = reply.message.calls
    assert made.name == "readFile"
    jsonschema.validate(json.loads(made.arguments), READ_FILE.parameters)


async def test_a_template_that_the_converter_completed_gives_native_tool_calls(tmp_path, monkeypatch):
    from llmfun.models.embedded.convert import with_past_calls

    monkeypatch.setenv("LLMFUN_API_KEY", KEY)
    (template := tmp_path / "template.jinja").write_text(with_past_calls(FORGETS_CALLS))
    history = [TASK, asked("a", arguments='{"path": "a.py"}'), result("a", "x = 1")]
    with llama_server(CHAT_MODEL, tmp_path, "-c", "1024", "--chat-template-file", template) as address:
        props = httpx.get(
            address.replace("/v1", "/props"), headers={"Authorization": f"Bearer {KEY}"}, trust_env=False
        )
        config = Config.model_validate({"baseUrl": address, "modelDefaults": {"temp": 0}})
        model = open_model(choose_model(config), config, print)
        reply = await model.complete(Request("", history, [READ_FILE], max_tokens=60, one_call=True), print)
        await model.close()
    assert props.json()["chat_template_caps"]["supports_tool_calls"]
    (made,) = reply.message.calls
    assert (made.name, json.loads(made.arguments)["path"]) in {("readFile", "a.py"), ("readFile", "b.py")}


async def test_an_overflow_names_the_window(model):
    with pytest.raises(ContextOverflow) as raised:
        await model.complete(Request("", [Message("user", "many words " * 1000)]), print)
    assert raised.value.window == 1024


async def test_a_wrong_key_is_explained(model, monkeypatch):
    monkeypatch.setenv("LLMFUN_API_KEY", "wrong")
    with pytest.raises(ModelError, match=r"401.*Check the key in LLMFUN_API_KEY"):
        await model.complete(Request("", [TASK]), print)


def test_real_embeddings_put_like_texts_together(tmp_path):
    texts = ["The cat sat on the mat.", "Quarterly tax filing rules", "A kitten rests on a rug."]
    code = "def read_file(p: Path) -> dict[str, int]:\n    return json.loads(p.read_text())  # 0x7F, naïve"
    with (
        llama_server("sentence-transformers/all-MiniLM-L6-v2", tmp_path, "--embeddings") as address,
        closing(RemoteEmbedder(ServerConfig(url=address, api_key=KEY), "minilm", 256)) as embedder,
    ):
        cat, tax, kitten = embedder.embed(texts)
        assert embedder.embed([code * (256 // embedder.count_tokens(code))])
    assert len(cat) == 384
    assert math.dist(cat, kitten) < math.dist(cat, tax)
