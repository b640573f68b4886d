"""A conflict stays open until it is resolved, and its markers reach nothing unasked."""

import json

import pytest

from llmfun.changes.log import LOG_NAME
from llmfun.changes.merging import merge
from llmfun.changes.snapshot import FILE, TreeEntry, encode
from llmfun.changes.storage import framed
from llmfun.changes.sync_state import SyncState
from llmfun.errors import ApplyRefused
from tests.support.projects import agent_edits, git, open_changes, read_tree, write_tree


def conflicts_in(changes):
    with changes.state() as state:
        return dict(state.conflicts)


@pytest.fixture
def conflicted(start, root):
    """Returns changes in their second turn, in which the agent's and the user's edits conflict."""

    def make(agent=b"agent\n", user=b"user\n"):
        changes = start({"f": "old\n", "other": "old\n"})
        agent_edits(changes, {"f": agent, "other": "new\n"})
        write_tree(root, {"f": user})
        assert changes.begin_work(2) == ("f",)
        return changes

    return make


def held_by_a_command(changes):
    """Returns a function that checkpoints a workarea which holds head as it is now."""
    with changes.state() as state:
        held = SyncState.of_head(state)

    def checkpoint(path, data):
        nonlocal held
        found = {path: TreeEntry(FILE, changes.blobs.add(data))}
        _, held = changes.record_checkpoint("tests", held, found, {}, leftover=False)

    return checkpoint


KINDS = [
    (b"agent\n", b"user\n", {"f": "both\n"}),
    (b"agent\n", b"user\n", {"f": None}),
    (b"\0agent", b"\0user", {"f": b"\0agent", "f.conflict": None}),
    (b"\0agent", b"\0user", {"f": None}),
    (None, b"user\n", {"f": None}),
    (b"agent\n", None, {"f": "kept\n"}),
]


@pytest.mark.parametrize(("agent", "user", "resolution"), KINDS)
@pytest.mark.parametrize("applied", [False, True])
def test_undoing_a_resolution_opens_the_conflict_again(conflicted, root, agent, user, resolution, applied):
    changes = conflicted(agent, user)
    before = conflicts_in(changes), changes.read("f"), changes.read("f.conflict")
    agent_edits(changes, resolution)
    assert (conflicts_in(changes), changes.read("f.conflict")) == ({}, None)
    if applied:
        changes.apply()
    assert changes.undo(2) == ("f",)
    assert (conflicts_in(changes), changes.read("f"), changes.read("f.conflict")) == before
    with pytest.raises(ApplyRefused, match="conflict"):
        changes.apply()


@pytest.mark.parametrize(("agent", "user"), [kind[:2] for kind in KINDS[::2]])
def test_a_patch_leaves_a_conflict_out_and_says_so(conflicted, root, agent, user):
    changes = conflicted(agent, user)
    assert changes.patch() == changes.diff().patch()
    assert changes.patch().startswith(b"# Left out, as it has a conflict: f\n")
    git(root, "apply", stdin=changes.patch())
    assert read_tree(root) == {"f": user, "other": b"new\n"}


def test_markers_are_a_conflict_wherever_the_agent_puts_them(conflicted):
    changes = conflicted()
    marked = changes.read("f")
    assert b"+<<<<<<< agent" in changes.diff().patch(markers=True)
    agent_edits(changes, {"f": None, "moved": marked})
    assert set(conflicts_in(changes)) == {"moved"}
    agent_edits(changes, {"f": marked, "moved": None})
    assert set(conflicts_in(changes)) == {"f"}
    assert b"<<<<<<<" not in changes.patch()


def test_a_file_about_gits_markers_can_be_resolved(start, root):
    manual = "<<<<<<< HEAD\n=======\n>>>>>>> topic\n\n"
    changes = start({"f": manual + "old\n"})
    agent_edits(changes, {"f": manual + "agent\n"})
    write_tree(root, {"f": manual + "user\n"})
    assert changes.begin_work(2) == ("f",)
    agent_edits(changes, {"f": manual + "both\n"})
    assert conflicts_in(changes) == {}


@pytest.mark.parametrize("old", [None, "old\n"])
def test_an_edit_stays_discarded_while_a_command_goes_on_writing_the_file(start, old):
    changes = start({"f": old})
    agent_edits(changes, {"f": "edit\n"})
    checkpoint = held_by_a_command(changes)
    changes.discard(["f"])
    checkpoint("f", b"edit\nmore\n")
    checkpoint("f", b"edit\nmore\nand more\n")
    assert (changes.changed_paths(), conflicts_in(changes)) == ((), {})
    agent_edits(changes, {"f": "again\n"})
    assert changes.read("f") == b"again\n"


def test_a_late_checkpoint_conflicts_only_while_the_users_edit_lasts(start, root):
    changes = start({"f": "old\n"})
    checkpoint = held_by_a_command(changes)
    write_tree(root, {"f": "user\n"})
    changes.begin_work(2)
    checkpoint("f", b"agent\n")
    assert set(conflicts_in(changes)) == {"f"}
    write_tree(root, {"f": "old\n"})
    changes.apply()
    assert read_tree(root) == {"f": b"agent\n"}


def test_many_binary_conflicts_take_one_pass_over_the_tree(start, root, monkeypatch):
    names = [f"{'long' * 15}{number}" for number in range(300)]
    changes = start(dict.fromkeys(names, b"\0"))
    agent_edits(changes, dict.fromkeys(names, b"\0agent"))
    write_tree(root, dict.fromkeys(names, b"\0user"))
    passes, clashes = [], merge.clashes
    monkeypatch.setattr(merge, "clashes", lambda *trees: passes.append(1) or clashes(*trees))
    assert (len(set(changes.diff().conflicts.values())), len(passes)) == (300, 1)


def test_the_work_in_a_log_of_the_first_format_survives_a_detour(root, data_dir):
    changes = open_changes(write_tree(root, {"f": "old\n"}), data_dir)
    old, new = ({"f": TreeEntry(FILE, changes.blobs.add(data))} for data in (b"old\n", b"agent\n"))

    def record(base, head, **facts):
        line = json.dumps({"matches": {}, "same": False, **facts}).encode()
        return framed(line + b"\n" + encode(base) + encode(head))

    log = changes.state_dir / LOG_NAME
    log.parent.mkdir(parents=True)
    log.write_bytes(first := b"llmfun snapshots 1\n" + record(old, old) + record({}, new, turn=1))
    before = changes.diff().patch()
    assert b"-old\n+agent\n" in before and log.read_bytes() == first
    write_tree(root, {"f": "user\n"})
    assert changes.begin_work(2) == ("f",)
    write_tree(root, {"f": "old\n"})
    assert log.read_bytes().startswith(b"llmfun snapshots 2\n")
    assert open_changes(root, data_dir).diff().patch() == before
