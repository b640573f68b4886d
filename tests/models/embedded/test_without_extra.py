import sys

import pytest

from llmfun.config.resources import RESOURCES
from llmfun.config.sections.models import EmbeddedConfig
from llmfun.errors import ModelError, UsageError
from llmfun.models.embedded.embedder import LlamaEmbedder
from llmfun.models.embedded.model import EmbeddedModel


@pytest.fixture(autouse=True)
def no_llama_cpp(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)


def test_the_embedded_model_is_a_usage_error_with_choices():
    with pytest.raises(UsageError) as caught:
        EmbeddedModel(None, EmbeddedConfig(), print)
    for part in (sys.executable, f"{RESOURCES}[local]", "llama-build.cmake", "--base-url", "ollama:"):
        assert part in str(caught.value)


def test_the_embedder_has_an_identity_and_fails_only_when_used():
    embedder = LlamaEmbedder(None, print)
    assert embedder.identity.endswith("all-MiniLM-L6-v2")
    with pytest.raises(ModelError, match="pip install"):
        embedder.embed(["text"])
