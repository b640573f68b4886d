from contextlib import closing

import numpy as np
import pytest

from llmfun.errors import ModelError
from llmfun.models.embedded.embedder import LlamaEmbedder

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def embedder():
    with closing(LlamaEmbedder(None, lambda event: None, threads=1)) as opened:
        yield opened


def test_similarities_are_those_that_sentence_transformers_publishes(embedder):
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = np.array(embedder.embed(texts))
    published = [[1, 0.6660, 0.1046], [0.6660, 1, 0.1411], [0.1046, 0.1411, 1]]
    assert np.allclose(vectors @ vectors.T, published, atol=0.003)


def test_a_batch_gives_the_vectors_of_its_texts_alone(embedder):
    texts = ["a", "b", "", "解析 \0 \udcff", "word " * 200, *map(str, range(70))]
    alone = [embedder.embed([text])[0] for text in texts]
    assert np.allclose(embedder.embed(texts), alone, atol=0.003)
    assert embedder.embed([]) == []


def test_the_end_of_a_text_that_is_too_long_still_counts(embedder):
    start = "The ship sailed across the sea. " * 80
    text = start + "Bake the bread in a hot oven. " * 50
    assert embedder.count_tokens(text) > 900 > embedder.count_tokens(start) > embedder.max_tokens
    whole, cut, query = np.array(embedder.embed([text, start, "baking bread"]))
    assert whole @ query > cut @ query + 0.1


def test_a_file_that_is_no_model_is_an_error(tmp_path):
    (tmp_path / "bad.gguf").write_text("not a model")
    with pytest.raises(ModelError, match="could not load"):
        LlamaEmbedder(str(tmp_path / "bad.gguf"), print).embed(["text"])


def test_a_chat_model_is_no_embedder():
    with pytest.raises(ModelError, match="not an embedding model"):
        LlamaEmbedder("HuggingFaceTB/SmolLM2-135M-Instruct", lambda event: None).embed(["text"])
