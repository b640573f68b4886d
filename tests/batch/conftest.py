import pytest

from tests.batch.support import Obedient
from tests.support.model_server import ModelServer


@pytest.fixture
def model():
    return Obedient()


@pytest.fixture
def server(bench, model):
    with ModelServer(model) as running:
        bench.use(running).write({"notes.txt": "one\n"})
        yield running
        model.release.set()
    assert running.rejections == []
