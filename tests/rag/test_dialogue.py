import pytest

from llmfun.chat import Entry, Message
from llmfun.errors import UsageError
from llmfun.rag.dialogue import Dialogue
from llmfun.rag.records import Query, SearchScope
from tests.support.knowledge import turn

SESSION = "20260301-120000-0a1f"


@pytest.fixture
def start(rag):
    def start(embedder=None, emit=print, **settings):
        knowledge = rag(embedder, **settings)
        return Dialogue(knowledge.config, knowledge.project, emit, knowledge.embeddings)

    return start


def said(dialogue, words="", meaning="", kind="dialogue", since=0, session=SESSION):
    hits = dialogue.search(session, Query(words, meaning, 10, SearchScope(kind, since))).hits
    return [(hit.stored.source.last_turn, hit.chunk.text) for hit in hits]


def test_the_same_text_in_two_turns_stays_two_episodes(start):
    dialogue = start()
    dialogue.index_later(SESSION, turn(1, "retry", "done") + turn(2, "retry", "done"))
    assert said(dialogue, "retry") == [(number, "user: retry\n\nassistant: done") for number in (1, 2)]
    assert [number for number, _ in said(dialogue, "retry", since=2)] == [2]
    assert said(dialogue, "retry", session="20260301-120000-ffff") == []


def test_a_split_turn_merges_and_indexing_twice_changes_nothing(start):
    dialogue, (task, reply) = start(), turn(1, "which port?", "8080")
    dialogue.index_later(SESSION, [reply])
    dialogue.index_later(SESSION, [task])
    before = dialogue.search(SESSION, Query("port"))
    dialogue.index_later(SESSION, [task, reply])
    dialogue.index_later(SESSION, [task])
    assert dialogue.search(SESSION, Query("port")) == before
    assert said(dialogue, "port") == [(1, "user: which port?\n\nassistant: 8080")]


def test_what_a_crash_left_unindexed_is_caught_up(start):
    evicted = turn(1, "alpha", "ok") + turn(2, "beta", "ok")
    first = start()
    first.index_later(SESSION, evicted[:3])
    first.flush()
    second = start()
    second.index_later(SESSION, evicted)
    assert [text for _, text in said(second, "beta")] == ["user: beta\n\nassistant: ok"]
    assert second.summary(SESSION).episodes == 2


def test_tool_traffic_and_nudges_stay_out_but_the_answer_goes_in(start):
    dialogue = start()
    entries = [
        Entry(1, 1, "nudge", Message("user", "noise")),
        Entry(2, 1, "result", Message("tool", "noise")),
        Entry(3, 1, "result", Message("tool", "done"), notes={"answer": "signal \ud800"}),
    ]
    dialogue.index_later(SESSION, entries)
    assert said(dialogue, "noise signal") == [(1, "assistant: signal ?")]


def test_the_embedder_waits_for_a_search_by_meaning_and_kinds_stay_apart(start, server):
    dialogue = start(server.settings())
    dialogue.index_later(SESSION, turn(1, "my dog", "ok") + turn(2, "my car", "ok"))
    for _ in range(2):
        dialogue.add_reasoning(SESSION, 1, 2, "dropped the car idea")
    assert [number for number, _ in said(dialogue, "car")] == [2]
    assert not server.requests
    assert [number for number, _ in said(dialogue, meaning="automobile")] == [2, 1]
    assert said(dialogue, meaning="automobile", kind="reasoning") == [(2, "dropped the car idea")]


def test_the_oldest_turns_are_pruned_and_stay_out(start):
    dialogue = start(ragConfig={"maxDialogueTurns": 2})
    for number in (1, 2, 3, 1):
        dialogue.index_later(SESSION, turn(number, "hello", "ok"))
    assert [number for number, _ in said(dialogue, "hello")] == [2, 3]


def test_a_broken_store_only_warns(start, rag):
    events = []
    (rag().project.store_dir / "dialogue").write_text("in the way")
    dialogue = start(emit=events.append)
    dialogue.index_later(SESSION, turn(1, "hello", "ok"))
    dialogue.flush()
    assert [event.level for event in events] == ["warning"]


def test_deleting_leaves_no_file_and_an_id_is_never_a_path(start, rag):
    dialogue = start()
    dialogue.index_later(SESSION, turn(1, "hello", "ok"))
    dialogue.delete(SESSION)
    assert list((rag().project.store_dir / "dialogue").iterdir()) == []
    with pytest.raises(UsageError, match="not a chat session id"):
        dialogue.search("../rag", Query("hello"))
