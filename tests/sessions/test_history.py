import pytest

from llmfun.agent.context.pairing import sendable
from llmfun.chat import Image, Message, ProviderState, ToolCall
from llmfun.models.memo import Memo
from llmfun.sessions.history import History, recent_entries

CALLS = (ToolCall("c1", "readFile", '{"path'), ToolCall("c2", "readFile", ""))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.jsonl"


def ask(history, text):
    history.next_turn()
    return history.add("task", Message("user", text))


def test_every_field_survives_a_restart(path):
    history = History(path)
    ask(history, "bad byte \udcff, line\u2028separator")
    state = ProviderState("example.org", {"signature": ["x", None]})
    history.add("reply", Message("assistant", "a", "why", CALLS, (Image("image/png", "AA=="),), state))
    history.add("result", Message("tool", "no", call_id="c1", tool="readFile", ok=False), {"keep": True})
    assert History(path).entries == history.entries


def test_turn_ids_are_never_used_twice(path):
    history = History(path)
    ask(history, "one")
    history.undo(ask(history, "two").turn)
    history.clear()
    assert History(path).next_turn() == 3


def test_undo_also_takes_back_a_compaction_made_during_the_turn(path):
    history = History(path)
    first = ask(history, "one")
    second = ask(history, "two")
    history.compact([first], summary="about one and two")
    history.undo(second.turn)
    assert History(path).context == history.context == [first]


@pytest.mark.parametrize("damage", [b'{"type":"entry","en', b"\0\0\0\n", b'{"type":"entry"}\n'])
def test_a_damaged_line_is_kept_aside_and_the_rest_opens(path, damage):
    ask(History(path), "one")
    path.write_bytes(damaged := path.read_bytes() + damage)
    ask(History(path), "two")
    assert [entry.message.content for entry in History(path).entries] == ["one", "two"]
    assert path.with_name("history.jsonl.corrupt").read_bytes() == damaged


def test_a_reader_leaves_a_line_that_is_being_written_alone(path):
    ask(History(path), "one")
    path.write_bytes(half_written := path.read_bytes() + b'{"type":')
    assert len(History(path, read_only=True).entries) == 1
    assert path.read_bytes() == half_written


def test_calls_and_results_that_lost_their_partners_are_mended_for_sending(path):
    history = History(path)
    ask(history, "one")
    history.add("result", Message("tool", "orphan", call_id="c0"))
    history.add("reply", Message("assistant", calls=CALLS))
    history.add("result", Message("tool", "second", call_id="c2"))
    sent = [(message.role, message.call_id) for message in sendable(history.context, Memo())]
    assert sent == [("user", ""), ("assistant", ""), ("tool", "c1"), ("tool", "c2")]


def test_recent_entries_agree_with_a_full_read(path):
    history = History(path)
    ask(history, "cleared")
    history.clear()
    for text in "abcd":
        ask(history, text)
    history.undo(history.turn)
    assert recent_entries(path, 2) == history.entries[-2:]
    assert recent_entries(path, 99) == history.entries
