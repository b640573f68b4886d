import pytest

from llmfun.rag.records import Mode
from llmfun.rag.sync import Sync
from tests.support.knowledge import add_files, found_in

pytestmark = pytest.mark.models


def test_the_default_embedder_finds_by_meaning_and_every_chunk_fits_it(rag):
    knowledge = rag({"type": "local"})
    files = {
        "a.md": "Knead the dough, then bake it.",
        "b.md": "Replace the brake pads.",
        "c.txt": "zq7x_ " * 400,
    }
    assert add_files(knowledge, files).problem == ""
    assert found_in(knowledge, "making bread", Mode.VECTOR)[0] == "a.md"
    assert found_in(knowledge, "vehicle maintenance", Mode.HYBRID)[0] == "b.md"
    chunks = knowledge.primary.chunks(knowledge.primary.sources()[-1].source)
    assert len(chunks) > 1
    assert all(knowledge.embeddings.count_tokens(chunk.passage) <= 256 for chunk in chunks)


def test_syncing_an_unchanged_tree_loads_no_model(rag, monkeypatch):
    add_files(rag({"type": "local"}), {"a.md": "Some text."})
    monkeypatch.setattr("llmfun.models.embedded.encoder.Encoder", lambda *_: pytest.fail("It was loaded."))
    report = Sync(rag({"type": "local"})).sync([])
    assert (report.unchanged, report.unembedded_sources, report.problem) == (1, 0, "")
