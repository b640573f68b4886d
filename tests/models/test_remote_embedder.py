from contextlib import closing, contextmanager

import pytest

from llmfun.config.sections.models import ServerConfig
from llmfun.errors import ModelError
from llmfun.models.remote.embedder import RemoteEmbedder
from tests.support.model_server import ModelServer, fail, whole


def lengths(body):
    items = [{"index": index, "embedding": [len(text), 1]} for index, text in enumerate(body["input"])]
    return whole({"data": items[::-1]})


@contextmanager
def embedder_on(script):
    with ModelServer(script) as server:
        settings = ServerConfig(url=server.root, api_key="secret", backoff_ms=0)
        with closing(RemoteEmbedder(settings, "embed", 512)) as embedder:
            yield embedder, server


def test_texts_go_in_batches_on_one_connection_and_vectors_come_back_in_order():
    with embedder_on(lengths) as (embedder, server):
        assert embedder.embed(["x" * size for size in range(1, 131)]) == [[size, 1] for size in range(1, 131)]
    assert [len(request["input"]) for request in server.requests] == [64, 64, 2]
    assert (
        len({(visit.client_port, visit.path, visit.headers["authorization"]) for visit in server.visits}) == 1
    )


def test_a_batch_that_is_too_large_is_halved():
    with embedder_on(lambda body: fail(413) if len(body["input"]) > 2 else lengths(body)) as (embedder, _):
        assert embedder.embed(["a", "bb", "ccc", "", "eeeee"]) == [[1, 1], [2, 1], [3, 1], [1, 1], [5, 1]]


def test_a_transient_failure_is_retried():
    with embedder_on([fail(503), lengths({"input": ["a"]})]) as (embedder, _):
        assert embedder.embed(["a"]) == [[1, 1]]


@pytest.mark.parametrize(
    "reply",
    [
        fail(401, "Wrong key: secret"),
        fail(413),
        whole({"data": []}),
        whole({"data": [{"embedding": []}]}),
        whole({"data": [{"embedding": [None]}]}),
        whole({"data": [{"embedding": [float("nan")]}]}),
        whole([1]),
    ],
)
def test_a_bad_reply_is_an_error(reply):
    with embedder_on(lambda _: reply) as (embedder, _), pytest.raises(ModelError) as raised:
        embedder.embed(["a"])
    assert "secret" not in str(raised.value)


def test_identity_tells_models_and_servers_apart_and_holds_no_password():
    pairs = [
        ("http://example.org", "a"),
        ("http://example.org", "b"),
        ("http://me:hunter2@example.org:81", "a"),
    ]
    identities = {RemoteEmbedder(ServerConfig(url=url), name, 512).identity for url, name in pairs}
    assert len(identities) == 3
    assert "hunter2" not in str(identities)
