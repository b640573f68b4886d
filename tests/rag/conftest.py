import pytest

from tests.support.knowledge import EmbeddingServer, open_knowledge


@pytest.fixture
def server():
    with EmbeddingServer() as server:
        yield server


@pytest.fixture
def rag(tmp_path):
    """Opens a `Knowledge`, each time on the same project and data."""
    opened = []

    def open_one(embedder=None, **settings):
        opened.append(open_knowledge(tmp_path, embedder, **settings))
        return opened[-1]

    yield open_one
    for knowledge in opened:
        knowledge.close()
