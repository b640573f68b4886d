"""Whatever the user does with git and then takes back, the agent's changes are as they were."""

import os
import random
import re
import subprocess
from contextlib import contextmanager

import pytest

from llmfun.changes.collect import collect_garbage
from llmfun.changes.log import LOG_NAME
from tests.support.projects import (
    agent_edits,
    commit,
    commit_all,
    git,
    open_changes,
    read_tree,
    write_tree,
)

SEEDS = int(os.environ.get("LLMFUN_TEST_SEEDS", "40"))
TEXTS, BINARY, FILE_OR_FOLDER = ("a", "b", "src/c"), "image", "doc"
_CONFLICT = re.compile(rb"<{7} agent\n(.*?)={7}\n(.*?)>{7} project\n", re.DOTALL)


def varied(pick, tree):
    """Returns a few edits. They have so few forms that two sets are often equal, or conflict."""
    edits = {}
    for path in pick.sample(TEXTS, pick.randint(1, 3)):
        lines = tree.get(path, b"").splitlines(keepends=True)
        for _ in range(pick.randint(1, 2)):
            at = pick.choice([0, 3, 6, 9])
            line = b"%s at %d is %d\n" % (path.encode(), at, pick.randrange(2))
            lines[at : at + pick.randrange(2)] = [line] * (line not in lines and pick.random() < 0.85)
        edits[path] = b"".join(lines) if pick.random() < 0.9 else None
    if pick.random() < 0.4:
        edits[BINARY] = pick.choice([b"\0one", b"\0two", None])
    if pick.random() < 0.3:
        inside = f"{FILE_OR_FOLDER}/page"
        if FILE_OR_FOLDER not in tree and inside not in tree:
            edits[pick.choice([FILE_OR_FOLDER, inside])] = b"text\n"
    return edits


@contextmanager
def stash(root, others):
    git(root, "stash", "-u")
    yield
    if git(root, "stash", "list"):
        git(root, "stash", "pop")


@contextmanager
def other_branch(root, others):
    with stash(root, others):
        git(root, "switch", "-qc", "other")
        commit_all(write_tree(root, others()))
        yield
        git(root, "switch", "-q", "trunk")
        git(root, "branch", "-D", "other")


@contextmanager
def stopped_rebase(root, others):
    with stash(root, others):
        git(root, "switch", "-qc", "upstream", "HEAD~2")
        commit_all(write_tree(root, others()))
        git(root, "switch", "-q", "trunk")
        # It stops either at a conflict, with git's markers in the files, or at the command.
        words = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", "rebase", "-x", "false"]
        assert subprocess.run([*words, "upstream"], cwd=root, capture_output=True).returncode
        yield
        git(root, "rebase", "--abort")
        git(root, "branch", "-D", "upstream")


@contextmanager
def bisect(root, others):
    with stash(root, others):
        git(root, "bisect", "start", "HEAD", "HEAD~3")
        yield
        git(root, "bisect", "reset")


@contextmanager
def reverted_edit(root, others):
    with stash(root, others):
        write_tree(root, others())
        yield
        git(root, "reset", "-q", "--hard")
        git(root, "clean", "-fdq")


def shown(changes):
    """Returns what `diff` shows: each file's two versions, and the conflicts."""
    found = changes.diff()
    versions = {file.path: [entry and file.data(entry) for entry in file.edit] for file in found.files}
    return versions, dict(found.conflicts)


def work_on(pick, changes, turn, project, expected):
    """Makes the agent work on what it sees now, and adds that work to `expected`."""
    versions, conflicts = expected
    for path in TEXTS:
        seen, (old, new) = changes.read(path), versions.get(path, [project.get(path)] * 2)
        if None in (seen, old, new) or path in conflicts or b"<<<<<<< HEAD" in seen:
            continue
        if pick.random() < 0.5:
            seen = _CONFLICT.sub(pick.choice([rb"\1", rb"\2", rb"\1\2"]), seen)
        kept = b"%s stays\n" % path.encode()
        if kept in seen and kept in new and pick.random() < 0.7:
            more = kept + b"turn %d\n" % turn
            seen, versions[path] = seen.replace(kept, more), [old, new.replace(kept, more)]
        agent_edits(changes, {path: seen})
    agent_edits(changes, {f"turn{turn}": "new\n"})
    versions[f"turn{turn}"] = [None, b"new\n"]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_the_user_takes_back_leaves_the_changes_as_they_were(root, data_dir, seed):
    pick = random.Random(seed)
    lines = "".join(f"{{0}} {number}\n" for number in range(14)) + "{0} stays\n"
    commit(root, {BINARY: b"\0", **{path: lines.format(path) for path in TEXTS}})
    for _ in range(3):
        commit_all(write_tree(root, varied(pick, read_tree(root))))
    committed = read_tree(root)
    project = read_tree(write_tree(root, varied(pick, committed)))

    changes = open_changes(root, data_dir)
    changes.begin_work(1)
    edits = varied(pick, project)
    edits |= {path: committed.get(path) for path in TEXTS if pick.random() < 0.25}  # As a stash would.
    agent_edits(changes, edits)
    if pick.random() < 0.3:
        project = read_tree(write_tree(root, varied(pick, project)))
    expected = shown(changes)

    def others():
        """Returns the edits of a detour. Some are the agent's own."""
        now = read_tree(root)
        return varied(pick, now) | {
            path: edits[path] for path in TEXTS if path in edits and pick.random() < 0.4
        }

    for turn in range(2, 6):
        with pick.choice([stash, other_branch, stopped_rebase, bisect, reverted_edit])(root, others):
            log = (changes.state_dir / LOG_NAME).read_bytes()
            changes.diff()
            assert (changes.state_dir / LOG_NAME).read_bytes() == log
            if pick.random() < 0.8:
                changes.begin_work(turn)
                if pick.random() < 0.7:
                    undone = pick.random() < 0.2
                    work_on(pick, changes, turn, project, tuple(map(dict, expected)) if undone else expected)
                    if undone:
                        changes.undo(turn)
            changes.close()
            collect_garbage(data_dir)
            changes = open_changes(root, data_dir)
        assert read_tree(root) == project
        if pick.random() < 0.3:
            changes.begin_work(100 + turn)
        assert shown(changes) == expected

    changes.apply(markers=True)
    wanted = project | {path: new for path, (_, new) in expected[0].items()}
    assert read_tree(root) == {path: data for path, data in wanted.items() if data is not None}
    assert shown(changes) == ({}, {})


@pytest.mark.parametrize(
    ("meanwhile", "left", "kept"),
    [
        ("a\nb\ndebug\n", "A\nb\ndebug\nmore\n", b"A\nb\nmore\n"),
        ("user\nb\n", "A user\nb\n", b"A\nb\n"),
        ("user\nb\n", "first\nA\nb\n", b"first\nA\nb\n"),
        ("user\nb\n", "A\nmore\nb\n", b"A\nmore\nb\n"),
        ("user\nb\n", "<<<<<<< agent\nA2\n=======\nuser\n>>>>>>> project\nb\n", b"A2\nb\n"),
    ],
)
def test_work_right_next_to_what_was_taken_back_is_kept(start, root, meanwhile, left, kept):
    changes = start({"f": "a\nb\n"})
    agent_edits(changes, {"f": "A\nb\n"})
    write_tree(root, {"f": meanwhile})
    changes.begin_work(2)
    agent_edits(changes, {"f": left})
    write_tree(root, {"f": "a\nb\n"})
    assert shown(changes) == ({"f": [b"a\nb\n", kept]}, {})


def test_new_work_inside_a_conflict_that_was_taken_back_is_kept_as_a_conflict(start, root):
    changes = start({"f": "a\n"})
    agent_edits(changes, {"f": "first\n"})
    write_tree(root, {"f": "user\n"})
    changes.begin_work(2)
    agent_edits(changes, {"f": "second\n"})
    write_tree(root, {"f": "a\n"})
    both = b"<<<<<<< agent\nfirst\n=======\nsecond\n>>>>>>> agent, later\n"
    assert shown(changes) == ({"f": [b"a\n", both]}, {"f": ""})
    write_tree(root, {"f": "user\n"})
    assert shown(changes) == ({"f": [b"user\n", b"second\n"]}, {})


def test_a_resolution_holds_while_the_user_goes_on_editing(start, root):
    changes = start({"f": "a\nb\nc\n"})
    agent_edits(changes, {"f": "agent\nb\nc\n"})
    write_tree(root, {"f": "user\nb\nc\n"})
    changes.begin_work(2)
    agent_edits(changes, {"f": "both\nb\nc\n"})
    write_tree(root, {"f": "user\nb\nC\n"})
    assert shown(changes) == ({"f": [b"user\nb\nC\n", b"both\nb\nC\n"]}, {})


def test_work_that_the_user_has_committed_does_not_conflict_with_later_edits(root, data_dir):
    changes = open_changes(commit(root, {"f": "old\n"}), data_dir)
    changes.begin_work(1)
    agent_edits(changes, {"f": "agent\n"})
    commit(root, {"f": "agent\n"})
    changes.begin_work(2)
    write_tree(root, {"f": "improved\n"})
    assert shown(changes) == ({}, {})
    git(root, "reset", "-q", "--hard", "HEAD~")
    assert shown(changes) == ({"f": [b"old\n", b"agent\n"]}, {})


@pytest.mark.parametrize("ending", ["discard", "undo"])
@pytest.mark.parametrize("meanwhile", ["agent\n", "user\n"])
def test_work_that_is_dropped_during_a_detour_stays_dropped(root, data_dir, ending, meanwhile):
    changes = open_changes(commit(root, {"f": "old\n"}), data_dir)
    changes.begin_work(1)
    agent_edits(changes, {"f": "agent\n"})
    git(root, "switch", "-qc", "other")
    write_tree(root, {"f": meanwhile})
    changes.begin_work(2)
    changes.discard() if ending == "discard" else changes.undo(1)
    assert shown(changes) == ({}, {})
    write_tree(root, {"f": "old\n"})
    assert shown(changes) == ({}, {})


LONG = "".join(f"line {number}\n" for number in range(12))
AGENTS = LONG.replace("line 1\n", "agent\n").replace("line 9\n", "agent too\n")
IMPROVED = AGENTS.replace("agent\n", "improved\n")


@pytest.fixture
def offered(root, data_dir):
    """Returns changes to a checkout: two edits in one file, and a new file."""
    changes = open_changes(commit(root, {"f": LONG}), data_dir)
    changes.begin_work(1)
    agent_edits(changes, {"f": AGENTS, "new": "agent\n"})
    return changes


@pytest.mark.parametrize("has_a_stash", [False, True])
def test_a_patch_that_the_user_took_does_not_conflict_with_later_edits(offered, root, has_a_stash):
    if has_a_stash:
        git(write_tree(root, {"f": "aside\n"}), "stash")
    before = shown(offered)
    git(root, "apply", stdin=offered.diff().patch())
    offered.begin_work(2)
    write_tree(root, {"f": IMPROVED, "new": "improved\n"})
    assert shown(offered) == ({}, {})
    assert offered.begin_work(3) == ()
    write_tree(root, {"f": LONG, "new": None})
    assert shown(offered) == before


def test_a_patch_that_the_user_took_and_dropped_conflicts_with_a_rival_edit(offered, root):
    git(root, "apply", stdin=offered.diff().patch())
    offered.begin_work(2)
    write_tree(root, {"f": LONG.replace("line 1\n", "rival\n")})
    versions, conflicts = shown(offered)
    assert conflicts == {"f": ""} and b"agent too" in versions["f"][1]


def test_a_stash_that_equals_the_agents_edit_is_not_taken_for_it(root, data_dir):
    changes = open_changes(write_tree(commit(root, {"f": "clean\n"}), {"f": "debug\n"}), data_dir)
    changes.begin_work(1)
    agent_edits(changes, {"f": "clean\n"})
    git(write_tree(root, {"f": "more debug\n"}), "stash")
    changes.begin_work(2)
    git(root, "stash", "pop")
    assert shown(changes)[1] == {"f": ""}


@pytest.mark.parametrize("later", [{"f": IMPROVED, "new": "improved\n"}, {"f": LONG, "new": None}])
@pytest.mark.parametrize("is_committed", [False, True])
def test_committed_work_stays_out_of_the_way_until_its_commit_is_taken_back(
    offered, root, later, is_committed
):
    before = shown(offered)
    commit(root, {"unrelated": "x"})
    commit(root, {"f": AGENTS, "new": "agent\n"})
    (commit_all if is_committed else write_tree)(root, later)
    assert shown(offered) == ({}, {})
    assert offered.begin_work(2) == ()
    agent_edits(offered, {"other": "x"})
    assert (offered.undo(2), offered.undelivered_paths()) == ((), ())
    git(root, "reset", "-q", "--hard", "HEAD~2" if is_committed else "HEAD~")
    assert shown(offered) == before


def test_a_commit_of_one_turn_leaves_the_next_turns_work(offered, root):
    offered.begin_work(2)
    agent_edits(offered, {"f": AGENTS + "second\n"})
    commit(root, {"f": AGENTS, "new": "agent\n"})
    write_tree(root, {"f": IMPROVED})
    assert shown(offered) == ({"f": [IMPROVED.encode(), f"{IMPROVED}second\n".encode()]}, {})


@pytest.mark.parametrize("then", ["stash -u", "checkout -- .", "commit -qam Applied"])
def test_undo_after_apply_offers_the_reversal_wherever_the_project_has_the_edit(offered, root, then):
    offered.apply()
    git(root, *then.split())
    offered.undo(1)
    assert ("f" in shown(offered)[0], shown(offered)[1]) == (then.startswith("commit"), {})
    offered.begin_work(2)
    if then.startswith("stash"):
        git(root, "stash", "pop")
    offered.diff()
    offered.apply()
    assert read_tree(root) == {"f": LONG.encode()}


def test_work_that_a_stash_hides_still_counts_as_undelivered(root, data_dir):
    changes = open_changes(write_tree(commit(root, {"f": "clean\n"}), {"f": "debug\n"}), data_dir)
    changes.begin_work(1)
    agent_edits(changes, {"f": "clean\n"})
    git(root, "stash")
    changes.begin_work(2)
    assert (changes.changed_paths(), changes.undelivered_paths()) == ((), ("f",))
