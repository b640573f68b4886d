import os

import pytest

from llmfun.errors import UsageError
from tests.support.projects import Link, Script, agent_edits, open_changes, read_tree, write_tree

TEXT = "".join(f"line {number}\n" for number in range(12))


def edited(**words):
    text = TEXT
    for name, word in words.items():
        text = text.replace(f"line {name[1:]}\n", f"{word}\n")
    return text.encode()


def test_the_users_edits_flow_in_line_by_line_and_are_not_changes(start, root):
    changes = start({"a": TEXT, "gone": "x"})
    agent_edits(changes, {"a": edited(n1="agent")})
    write_tree(root, {"a": Script(edited(n9="user")), "new": "y", "gone": None})
    assert changes.flow_in() == ()
    assert changes.changed_paths() == ("a",)
    changes.apply()
    assert read_tree(root) == {"a": Script(edited(n1="agent", n9="user")), "new": b"y"}


def test_an_edit_that_keeps_size_and_modification_time_flows_in(start, root, monkeypatch):
    monkeypatch.setattr("llmfun.changes.capture._TICK", -(10**10))  # So that the status is cached at once.
    changes = start({"a": "one"})
    before = (root / "a").stat()
    while (root / "a").stat().st_ctime_ns == before.st_ctime_ns:
        (root / "a").write_text("two")
        os.utime(root / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    changes.flow_in()
    assert changes.read("a") == b"two"


def test_a_conflict_keeps_both_until_the_agent_takes_the_markers_out(start, root):
    changes = start({"a": "one\r\n"})
    agent_edits(changes, {"a": "agent\r\n"})
    write_tree(root, {"a": "user"})
    assert changes.flow_in() == ("a",)
    assert changes.read("a") == b"<<<<<<< agent\r\nagent\r\n=======\r\nuser\r\n>>>>>>> project\r\n"
    agent_edits(changes, {"a": changes.read("a") + b"more\n"})
    assert set(changes.diff().conflicts) == {"a"}
    agent_edits(changes, {"a": "both\n"})
    assert not changes.diff().conflicts


@pytest.mark.parametrize(
    ("agent", "user", "kept"),
    [
        ({"a": b"\0agent"}, {"a": b"\0user"}, {"a": b"\0user", "a.conflict": b"\0agent"}),
        ({"a": Link("b")}, {"a": b"user"}, {"a": b"user", "a.conflict": Link("b")}),
        ({"a": None}, {"a": b"user"}, {"a": b"user"}),
        ({"a": b"agent"}, {"a": None}, {"a": b"agent"}),
        ({"b": b"agent"}, {"b/c": b"user"}, {"a": b"old", "b/c": b"user", "b.conflict": b"agent"}),
        ({"b/c": b"agent"}, {"b": b"user"}, {"a": b"old", "b/c": b"agent", "b.conflict": b"user"}),
    ],
)
@pytest.mark.parametrize("ending", ["markers", "discard"])
def test_conflicts_without_lines_lose_neither_side(start, root, agent, user, kept, ending):
    changes = start({"a": "old"})
    agent_edits(changes, agent)
    users = read_tree(write_tree(root, user))
    (conflict,) = changes.flow_in()
    if ending == "discard":
        changes.discard([conflict])
    changes.apply(markers=ending == "markers")
    assert read_tree(root) == (kept if ending == "markers" else users)
    assert not changes.diff().conflicts


def test_undo_reverses_one_turn_at_a_time_and_keeps_what_flowed_in_during_it(start, root):
    changes = start({"a": TEXT})
    agent_edits(changes, {"a": edited(n1="first"), "new": "x"})
    changes.begin_work(2)
    agent_edits(changes, {"a": edited(n1="second"), "new": None})
    write_tree(root, {"a": edited(n5="user")})
    changes.flow_in()
    agent_edits(changes, {"a": edited(n1="second", n5="user", n9="late")})
    assert changes.undo(2) == changes.undo(2) == ()
    assert (changes.read("a"), changes.read("new")) == (edited(n1="first", n5="user"), b"x")
    changes.undo(1)
    assert changes.changed_paths() == ()


def test_undo_after_apply_shows_the_reversal_and_leaves_the_project(start, root, data_dir):
    changes = start({"a": "old\n"})
    agent_edits(changes, {"a": "new\n"})
    changes.apply()
    open_changes(root, data_dir).undo(1)
    assert read_tree(root) == {"a": b"new\n"}
    assert b"-new\n+old\n" in changes.diff().patch()


def test_discard_takes_folders_and_refuses_unknown_paths(start):
    changes = start({"src/a": "1", "src2": "1", "d/x": "1"})
    agent_edits(changes, {"src/a": "2", "src/b": "2", "src2": "2", "d/x": None, "d": "file"})
    with pytest.raises(UsageError, match="No file matches sr"):
        changes.discard(["sr"])
    assert changes.discard(["src/", "d/x"]) == ("d", "d/x", "src/a", "src/b")
    assert changes.changed_paths() == ("src2",)


def test_forks_merge_back_three_ways(start, root):
    parent = start({"a": TEXT})
    agent_edits(parent, {"shared": "parent\n"})
    left, right = (parent.fork(parent.state_dir / name) for name in ("left", "right"))
    write_tree(root, {"later": "user"})
    left.begin_work(1)
    assert (left.read("shared"), left.read("later"), left.changed_paths()) == (b"parent\n", None, ())
    agent_edits(left, {"a": edited(n1="left"), "shared": "left\n"})
    agent_edits(right, {"a": edited(n9="right"), "shared": "right\n"})
    assert [parent.merge_from(child, parent.turn) for child in (left, right, right)] == [(), ("shared",), ()]
    assert parent.read("a") == edited(n1="left", n9="right")
    assert b"left\n=======\nright\n" in parent.read("shared")


def test_outputs_stay_out_also_for_a_later_process(start, root, data_dir):
    start({"a": ""}, outputs=[root / "out.patch", root / "results"])
    later = open_changes(write_tree(root, {"out.patch": "x", "results/1": "y"}), data_dir)
    later.flow_in()
    assert later.read("out.patch") is later.read("results/1") is None


def test_an_applied_secret_file_is_withheld_once_the_user_fills_it_in(start, root):
    changes = start({})
    agent_edits(changes, {".env": "KEY=\n"})
    changes.apply()
    changes.flow_in()
    assert changes.read(".env") == b"KEY=\n"
    write_tree(root, {".env": "KEY=canary\n"})
    found = changes.diff()
    changes.flow_in()
    assert (changes.read(".env"), found.files, set(found.withheld)) == (None, (), {".env"})
