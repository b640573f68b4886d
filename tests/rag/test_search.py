import numpy as np
import pytest
import sqlite_vec
from hypothesis import given
from hypothesis import strategies as st

from llmfun.errors import UsageError
from llmfun.rag import vectors
from llmfun.rag.index import Prepared
from llmfun.rag.records import Chunk, Mode, Query, Source, SourceText
from tests.support.knowledge import add_files, found_in, open_knowledge

FILES = {
    "http.js": "function parseHttpHeader(line) {}",
    "main.py": "MAX_RETRY_COUNT = sha256sum",
    "lang.md": "Written in C++ with foo-bar, at the café.",
    "other.md": "Written in C, and running.",
    "zh.md": "这是一个数据库连接池的说明",
    "ja.md": "ユーザー認証を設定します",
    "ko.md": "데이터베이스를 연결합니다",
}


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    knowledge = open_knowledge(tmp_path_factory.mktemp("rag"))
    add_files(knowledge, FILES)
    yield knowledge
    knowledge.close()


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("header", "http.js"),
        ("parsehttpheader", "http.js"),
        ("parse_http_header", "http.js"),
        ("where is the header parsed?", "http.js"),
        ("hea*", "http.js"),
        ("retry", "main.py"),
        ("maxRetryCount", "main.py"),
        ("sha256", "main.py"),
        ("main.py", "main.py"),
        ("C++", "lang.md"),
        ("foo-bar", "lang.md"),
        ("cafe", "lang.md"),
        ("runs", "other.md"),
        ("a AND", "other.md"),
        ("连接", "zh.md"),
        ("池", "zh.md"),
        ("認証", "ja.md"),
        ("ﾕｰｻﾞｰ", "ja.md"),
        ("데이터베이스", "ko.md"),
    ],
)
def test_text_search_finds(indexed, query, best):
    assert found_in(indexed, query)[0] == best


@given(
    st.lists(st.sampled_from([*"\"'*^:(){}+-,_\0\ud800#", " AND ", " NOT ", "NEAR(", "x"]) | st.text()).map(
        "".join
    )
)
def test_no_query_is_a_syntax_error(indexed, noise):
    assert "http.js" in found_in(indexed, f"header {noise}", Mode.HYBRID, 10)
    assert set(found_in(indexed, noise, Mode.HYBRID)) <= FILES.keys()


def test_without_an_embedder_text_search_answers_and_says_so(indexed):
    found = indexed.search(Query.of("header", Mode.VECTOR, 5))
    assert found.hits[0].stored.source.title == "http.js"
    assert "Only text search" in found.notes[0]


def test_hybrid_ranks_first_what_both_sides_find(rag, server):
    knowledge = rag(server.settings())
    add_files(knowledge, {"a.md": "car", "b.md": "automobile repair shop", "c.md": "dog"})
    assert found_in(knowledge, "automobile", Mode.TEXT) == ["b.md"]
    assert found_in(knowledge, "automobile", Mode.VECTOR) == ["a.md", "b.md", "c.md"]
    assert found_in(knowledge, "automobile", Mode.HYBRID) == ["b.md", "a.md", "c.md"]


def test_neighbouring_parts_of_a_section_do_not_crowd_out_other_sources(rag):
    knowledge = rag({"type": "none", "chunkSize": 100})
    add_files(knowledge, {"long.md": "car park\n" * 45, "short.md": "a car and a bus"})
    assert found_in(knowledge, "car") == ["long.md", "short.md", "long.md"]


def test_prefixes_reach_the_embedder_but_not_the_stored_text(rag, server):
    knowledge = rag(server.settings("nomic-embed-text"))
    add_files(knowledge, {"a.md": "car"})
    assert knowledge.search(Query(meaning="automobile")).hits[0].chunk.text == "car"
    assert server.texts == ["search_document: a.md\ncar", "search_query: automobile"]


def test_searching_nothing_asks_no_embedder_and_makes_no_database(rag, server):
    knowledge = rag(server.settings())
    assert found_in(knowledge, "car", Mode.HYBRID) == []
    assert not server.requests
    assert not knowledge.primary.database.exists()


def test_when_sqlite_vec_cannot_load_text_search_goes_on(rag, server, monkeypatch, tmp_path):
    knowledge = rag(server.settings())
    add_files(knowledge, {"a.md": "car"})
    monkeypatch.setattr(sqlite_vec, "loadable_path", lambda: str(tmp_path / "absent"))
    found = knowledge.search(Query(meaning="car"))
    assert len(found.hits) == 1
    assert "pip install" in found.notes[0]


def test_read_only_databases_are_searched_and_a_broken_one_is_left_alone(rag, server, tmp_path):
    library = rag(server.settings(), ragPrimary={"path": tmp_path / "library.db"})
    library.put_topic("pets", "a dog")
    library.close()
    before = (tmp_path / "library.db").read_bytes()
    (tmp_path / "broken.db").write_text("not a database " * 100)
    others = [{"path": tmp_path / name} for name in ("broken.db", "library.db", "absent.db")]
    knowledge = rag(server.settings(), ragSecondary={"docs": others})
    knowledge.put_topic("garage", "a car")

    found = knowledge.search(Query.of("puppy", Mode.HYBRID, 5))

    assert [hit.database for hit in found.hits] == ["library", "rag"]
    assert "broken.db" in found.notes[0]
    assert [hit.database for hit in knowledge.search(Query("a"), "rag").hits] == ["rag"]
    assert (tmp_path / "library.db").read_bytes() == before
    assert (tmp_path / "broken.db").exists()
    with pytest.raises(UsageError, match="rag, broken, library"):
        knowledge.search(Query("a"), "other")


def test_the_shortlist_finds_neighbours_among_one_sided_vectors_and_follows_removals(rag, monkeypatch):
    monkeypatch.setattr(vectors, "EXACT_LIMIT", 300)
    monkeypatch.setattr(vectors, "_SHORTLIST", 20)
    matrix = np.random.default_rng(0).random((900, 100), np.float32) + 1
    index, sources = rag().primary, [Source("topic", str(number), "") for number in range(9)]
    for source, part in zip(sources, np.split(matrix, 9), strict=True):
        chunks = [Chunk(0, 1, 1, 1, "", "x")] * 100
        index.put([Prepared(SourceText(source, "x"), chunks, [row.tobytes() for row in part], "made")])

    def nearest(row):
        with index.database.reading() as connection:
            space = vectors.find_space(connection, "made")
            assert space.centre
            return [
                chunk - 1 for chunk, _ in vectors.nearest(connection, space, matrix[row].tobytes(), 2, None)
            ]

    assert [nearest(row)[0] for row in range(0, 900, 50)] == list(range(0, 900, 50))
    index.remove(sources[:8])
    assert [row >= 800 for row in nearest(0)] == [True, True]
