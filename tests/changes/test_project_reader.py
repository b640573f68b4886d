"""`diff` skips the files that the work does not touch, and that never alters what it shows."""

import hashlib
import random

import pytest

from tests.support.projects import Link, agent_edits, commit, git, read_tree, write_tree

NAMES = ["a", "b", "a.conflict", "d", "d/e", "d/f", ".env", ".gitignore", "tests/t"]
CONTENTS = [None, None, "1\n2\n3\n", "one\n2\n3\n", "1\n2\nthree\n", b"\0", b"\0\0", "b\n", Link("b")]


def some_edits(pick, present):
    """Returns edits to a tree with the paths `present`, in which `d` is a file or a folder, but not both."""
    edits = {name: pick.choice(CONTENTS) for name in pick.sample(NAMES, 4)}
    if edits.get("d"):
        edits |= {"d/e": None, "d/f": None}
    elif edits.get("d/e") or edits.get("d/f"):
        edits["d"] = None
    return {name: content for name, content in edits.items() if content or name in present}


def facts(found):
    notes = [(file.path, file.call_out, file.test_change) for file in found.files]
    return found.patch(markers=True), notes, found.conflicts, found.withheld


@pytest.mark.parametrize("seed", range(40))
def test_diff_is_the_same_as_after_a_look_at_every_file(start, root, seed):
    pick = random.Random(seed)
    changes = start(dict.fromkeys(["a", "b", "d/e", "tests/t"], "1\n2\n3\n"))
    for turn in (2, 3, 4):
        changes.begin_work(turn)
        with changes.state() as state:
            head = set(state.head)
        agent_edits(changes, some_edits(pick, head))
        write_tree(root, some_edits(pick, read_tree(root)))
        skipping = facts(changes.diff())
        changes.flow_in()
        assert skipping == facts(changes.diff())


def test_a_module_that_the_user_has_since_declared_a_test_is_called_out(start, root):
    changes = start({"src/lib.rs": "mod m;\n", "src/m.rs": "fn a() {}\n"})
    agent_edits(changes, {"src/m.rs": "fn b() {}\n"})
    write_tree(root, {"src/lib.rs": "#[cfg(test)]\nmod m;\n"})
    assert [file.test_change for file in changes.diff().files] == ["it changes tests or their data"]


def test_a_file_in_the_way_of_revived_work_is_shown_as_it_is_now(start, root):
    commit(root, {"a": "a"})
    changes = start({})
    agent_edits(changes, {"d/e": "agent"})
    commit(root, {"d/e": "agent"})
    write_tree(root, {"d": "first"})
    changes.begin_work(2)
    git(root, "reset", "HEAD~")
    write_tree(root, {"d": "second"})
    assert "d" in changes.diff().conflicts
    changes.apply(markers=True)
    assert read_tree(root) == {"a": b"a", "d/e": b"agent", "d.conflict": b"second"}


def test_diff_reads_no_other_file_but_apply_gives_a_running_turn_all_of_the_users_edits(start, root):
    changes = start({"worked": "old", "old_name": "text", "importer": "old_name"})
    agent_edits(changes, {"worked": "agent"})
    write_tree(root, {"old_name": None, "new_name": "text", "importer": "new_name"})
    changes.diff()
    assert hashlib.sha256(b"new_name").digest() not in changes.blobs
    changes.apply()
    assert [changes.read(path) for path in ("old_name", "new_name", "importer")] == [
        None,
        b"text",
        b"new_name",
    ]
