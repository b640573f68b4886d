from contextlib import ExitStack

import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def bench(bench):
    return bench.without_container().write({"a.txt": "one\n"})


@pytest.fixture
def serve(bench):
    """Points the project at a scripted model. No test may send it a history that it rejects."""
    servers = []
    with ExitStack() as stack:

        def start(script, **options):
            servers.append(stack.enter_context(ModelServer(script, **options)))
            bench.use(servers[-1])
            return servers[-1]

        yield start
    assert [fault for server in servers for fault in server.rejections] == []
