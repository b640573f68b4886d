import json

import pytest

from llmfun.errors import StoreError, UsageError
from llmfun.sessions.store import SessionStore


@pytest.fixture
def store(tmp_path):
    return SessionStore(tmp_path)


@pytest.mark.parametrize("bad", ["../../etc", "20260301-120000-0A1F", "20260301-120000-0a1f\n", ".", "٢" * 8])
def test_a_malformed_id_reaches_no_folder(store, bad):
    store.create()
    assert store.get(bad) is None
    for attempt in (lambda: store.find(bad), lambda: store.create(session_id=bad)):
        with pytest.raises(UsageError):
            attempt()


def test_a_chat_session_is_found_by_number_id_or_title(store):
    older, newer = store.create(), store.create()
    older.rename("Fix  the Parser")
    assert [store.find(name).id for name in ("1", older.id, "fix the parser")] == [
        newer.id,
        older.id,
        older.id,
    ]


def test_a_held_chat_session_can_be_neither_run_nor_deleted(store):
    session = store.create()
    with session.held(), pytest.raises(UsageError, match="--new"):
        store.delete(session)
    store.delete(session)
    assert store.listing() == []


def test_unknown_keys_are_kept_and_a_newer_version_is_left_alone(store):
    session = store.create()
    path = session.folder / "meta.json"
    path.write_text('{"version": 1, "colour": "red"}')
    session.rename("New")
    assert json.loads(path.read_text())["colour"] == "red"
    path.write_text('{"version": 2}')
    with pytest.raises(StoreError, match="newer"):
        session.rename("Newer")


def test_damaged_state_is_kept_aside(store, tmp_path):
    (tmp_path / "state.json").write_text("{")
    assert store.active() is None
    assert (tmp_path / "state.json.corrupt").read_text() == "{"
