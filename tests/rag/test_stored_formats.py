"""Databases written by earlier versions still open. Add a sample with each migration, and change none."""

import gzip
from pathlib import Path

from llmfun.rag.dialogue import Dialogue
from llmfun.rag.embeddings import Embeddings
from llmfun.rag.records import Query
from tests.support.files import write_files
from tests.support.knowledge import Words, turn


def sample(name):
    return gzip.decompress((Path(__file__).parent / "samples" / f"{name}.gz").read_bytes())


def test_a_rag_database_of_version_1_is_searched_by_words_and_meaning(rag):
    knowledge = rag()
    knowledge.embeddings = Embeddings(knowledge.config.embed_config, print, Words())
    write_files(knowledge.project.store_dir, {"rag.sqlite3": sample("rag-1.sqlite3")})
    for query in (Query("dog"), Query(meaning="puppy")):
        assert knowledge.search(query).hits[0].chunk.text == "# Dogs\nA dog."


def test_a_dialogue_database_of_version_1_takes_the_rest_of_a_turn(rag):
    knowledge = rag()
    write_files(knowledge.project.store_dir, {"dialogue/s.db": sample("dialogue-1.db")})
    dialogue = Dialogue(knowledge.config, knowledge.project, print)
    dialogue.index_later("s", turn(1, "", "8080")[1:])
    assert dialogue.search("s", Query("port")).hits[0].chunk.text == "user: which port?\n\nassistant: 8080"
