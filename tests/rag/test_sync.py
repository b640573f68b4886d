import os

import pytest

from llmfun.errors import StoreError, UsageError
from llmfun.rag.files import Root
from llmfun.rag.records import Mode, Query
from llmfun.rag.sync import Sync
from llmfun.safefs import locate
from tests.support.files import write_files
from tests.support.knowledge import add_files, found_in, names_in

NOTES = "# Cars\nA car.\n\n# Dogs\nA dog.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_read_the_same_however_they_were_saved(rag, encoding, newline):
    knowledge = rag()
    add_files(knowledge, {"a.md": "# One\nx\n\n# Två\nsmörgås\n".replace("\n", newline).encode(encoding)})
    (hit,) = knowledge.search(Query("smörgås")).hits
    assert (hit.chunk.start_line, hit.chunk.end_line, hit.chunk.text) == (4, 5, "# Två\nsmörgås")
    assert not knowledge.differs_on_disk(hit.stored, hit.database)


def test_only_code_and_docs_are_indexed_and_the_rest_is_counted(rag, tmp_path):
    knowledge = rag(ragConfig={"maxFileBytes": 1000}, workareaConfig={"hide": ["private/"]})
    root = knowledge.project.root
    write_files(tmp_path, {"outside.md": "canary"})
    (root / "out.md").symlink_to(tmp_path / "outside.md")
    (root / "in.md").symlink_to(".env")
    os.mkfifo(root / "pipe")
    kept = {".gitignore": "build/", "Makefile": "all:", "src/a.rs": "fn main() {}"}
    left = dict.fromkeys(
        [".env", "id_rsa", "build/a.py", "private/a.md", "node_modules/a.js", "a.lock"], "canary"
    )

    report = add_files(knowledge, kept | left | {"a.bin": b"canary\0", "big.md": "canary " * 200, "e.md": ""})

    assert names_in(knowledge) == sorted(kept)
    assert report.skipped == {"secret": 2, "link": 2} | dict.fromkeys(
        ["binary", "generated", "too large", "empty", "unreadable"], 1
    )


def test_naming_a_path_overrides_ignore_files_but_not_secrets_or_hidden_files(rag):
    knowledge = rag(workareaConfig={"hide": ["build/private.md"]})
    root = knowledge.project.root
    names = ["build/a.md", "build/private.md", ".env", ".ssh/config", ".git/config", "src/a.tmp", "src/b.md"]
    write_files(root, {".gitignore": "build/\n*.tmp"} | dict.fromkeys(names, "text"))
    Sync(knowledge).add([Root(root / name) for name in ("build", "src", ".env", ".ssh", ".git")])
    assert names_in(knowledge) == ["build/a.md", "src/b.md"]


def test_a_link_out_of_the_project_is_not_followed_even_when_named_or_remembered(rag, tmp_path):
    knowledge = rag()
    docs = knowledge.project.root / "docs"
    write_files(tmp_path, {"outside/a.md": "canary", "project/docs/a.md": "harmless"})
    Sync(knowledge).add([Root(docs)])
    docs.rename(docs.with_name("old"))
    docs.symlink_to(tmp_path / "outside")
    Sync(knowledge).sync([])
    assert names_in(knowledge) == []
    with pytest.raises(UsageError, match="out of the project through a link"):
        locate(docs / "a.md", knowledge.project.root)


def test_a_secret_that_an_agent_named_is_not_fetched_from_the_host_by_a_sync(rag):
    knowledge = rag()
    add_files(knowledge, {".env": "canary"})
    knowledge.put_file(".env", b"bait")
    Sync(knowledge).sync([])
    assert found_in(knowledge, "canary") == []


def test_a_missing_file_is_stale_only_in_the_writable_database(rag, tmp_path):
    builder = rag(ragPrimary=tmp_path / "shipped.db")
    add_files(builder, {"a.md": "text"})
    (builder.project.root / "a.md").unlink()
    for knowledge, stale in [(builder, True), (rag(ragSecondary={"docs": tmp_path / "shipped.db"}), False)]:
        (hit,) = knowledge.search(Query("text")).hits
        assert knowledge.differs_on_disk(hit.stored, hit.database) is stale


def test_only_changed_chunks_are_embedded(rag, server):
    knowledge = rag(server.settings())
    add_files(knowledge, {"a.md": NOTES, "b.md": "A doctor."})
    assert len(server.requests) == 1
    server.requests.clear()
    assert Sync(knowledge).sync([]).unchanged == 2
    assert server.texts == []

    report = add_files(knowledge, {"a.md": "Intro.\n" + NOTES})

    assert (report.updated, server.texts) == (["a.md"], ["a.md\nIntro."])
    assert knowledge.search(Query(meaning="puppy")).hits[0].chunk.start_line == 5


def test_sync_drops_what_is_gone_or_filtered_out_and_nothing_else(rag):
    knowledge = rag()
    root = knowledge.project.root
    add_files(knowledge, dict.fromkeys(["doc/a.md", "doc/b.md", "doc/c.py", "docs/d.md"], "text"))
    knowledge.put_topic("notes", "text")
    (root / "doc/a.md").unlink()
    (root / "docs/d.md").unlink()
    roots = [Root(root / "doc", exclude=(r"\.py$",))]
    assert Sync(knowledge, dry_run=True).sync(roots).removed == ["doc/a.md", "doc/c.py"]
    assert len(names_in(knowledge)) == 5
    Sync(knowledge).sync(roots)
    assert names_in(knowledge) == ["doc/b.md", "docs/d.md", "notes"]
    assert len(found_in(knowledge, "text")) == 3


def test_a_bare_sync_repeats_every_add_and_respects_removals(rag):
    knowledge = rag()
    root = knowledge.project.root
    write_files(root, dict.fromkeys(["a.md", "a.py", "a.rs", "old/b.md"], "text"))
    for extension in ("md", "py"):
        Sync(knowledge).add([Root(root, include=(f"{extension}$",))])
    Sync(knowledge).remove([Root(root / "old")], [])
    write_files(root, {"new.md": "text"})
    Sync(knowledge).sync([])
    assert names_in(knowledge) == ["a.md", "a.py", "new.md"]


@pytest.mark.parametrize("dimensions", [256, 64])
def test_a_changed_embedder_wipes_nothing_and_sync_embeds_the_stored_text(rag, server, dimensions):
    rag(server.settings("old")).put_topic("notes", NOTES)
    server.dimensions = dimensions
    changed = rag(server.settings("new"))
    found = changed.search(Query.of("dog", Mode.HYBRID, 5))
    assert [hit.chunk.start_line for hit in found.hits] == [4]
    assert "rag sync" in found.notes[0]

    assert Sync(changed).sync([]).embedded_chunks == 2

    found = changed.search(Query(meaning="puppy"))
    assert (found.hits[0].chunk.start_line, found.notes) == (4, ())


def test_another_model_under_the_same_name_is_noticed_by_its_size(rag, server):
    knowledge = rag(server.settings())
    knowledge.put_topic("notes", NOTES)
    server.dimensions = 64
    assert "--reembed" in knowledge.search(Query(meaning="dog")).notes[0]
    Sync(knowledge).sync([], reembed=True)
    assert knowledge.search(Query(meaning="puppy")).hits[0].chunk.start_line == 4


def test_a_failing_embedder_costs_no_text_and_no_old_vectors(rag, server):
    add_files(rag(server.settings("old")), {"a.md": "A dog."})
    server.broken = True
    broken = rag(server.settings("new"))
    report = add_files(broken, {"b.md": "A car."})
    assert "500" in report.problem
    assert found_in(broken, "car", Mode.HYBRID) == ["b.md"]
    server.broken = False
    assert found_in(rag(server.settings("old")), "puppy", Mode.VECTOR)[0] == "a.md"
    assert Sync(rag(server.settings("new"))).sync([]).embedded_chunks == 2


def test_chunks_shrink_until_the_server_takes_them(rag, server):
    server.most_words = 150
    knowledge = rag(server.settings())
    report = add_files(knowledge, {"a.md": "word " * 400})
    assert (report.problem, report.unembedded_sources) == ("", 0)
    assert knowledge.primary.chunk_count() >= 3


def test_the_oldest_of_what_agents_loaded_is_pruned_but_never_the_users(rag):
    knowledge = rag(ragConfig={"maxAgentChunks": 2})
    add_files(knowledge, {"a.md": "mine"})
    knowledge.put_file("a.md", b"edited by an agent")
    pruned = [knowledge.put_topic(name, "text", "agent").pruned for name in ("one", "two", "three")]
    assert pruned == [(), (), ("one",)]
    assert names_in(knowledge) == ["a.md", "three", "two"]


def test_a_full_database_refuses_more_and_keeps_what_it_has(rag):
    knowledge = rag(ragConfig={"maxChunks": 2})
    knowledge.put_topic("notes", NOTES)
    knowledge.put_topic("notes", NOTES.upper())
    with pytest.raises(StoreError, match="maxChunks"):
        knowledge.put_topic("more", "text")
    assert names_in(knowledge) == ["notes"]
