"""`apply --branch` writes what `diff` showed, whatever the `.git` or the worker does."""
# ruff: noqa: F811

import os
import shutil
import zlib
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace

import pytest

from llmfun.changes.reviewing.render_series import series_comment
from llmfun.events import Notice
from tests.containment.canaries import play
from tests.support.branches import COMMIT, agent_on, history, identity, refusal, to_branch  # noqa: F401
from tests.support.project_fixtures import data_dir, root, start  # noqa: F401
from tests.support.projects import Script, agent_edits, commit, git, read_tree, write_tree
from tests.support.scripts import shell
from tests.workarea.edits import sent

SMUGGLED = "diff --git a/evil b/evil\nnew file mode 100644\n--- /dev/null\n+++ b/evil\n@@ -0,0 +1 @@\n+evil"


def test_the_branch_is_what_git_makes_of_the_diff_and_nothing_of_the_project_runs(bench, canary):
    commit(bench.root, {"a.txt": "one\n"})
    expected = shutil.copytree(bench.root, bench.folder / "expected")
    hook = Script(f"#!/bin/sh\n{canary.tripwire('hook')}\n".encode())
    write_tree(bench.root, {".git/hooks/reference-transaction": hook})
    draft = f"printf '%s\\n' '{SMUGGLED}' > draft; printf 'Draft\\033[2J\\n\\n' | cat - draft > /tmp/message"
    work = "git add -A; git commit -qF /tmp/message; rm draft; echo two > a.txt; c Fix; echo x > b"
    assert play(bench, shell(f"{COMMIT}{draft}; {work}")).succeeded == [True]

    patch = bench.run("diff").stdout
    assert all(part in patch for part in ("Draft\\x1b[2J", "#     Fix", "++evil")) and "\x1b" not in patch
    assert "Fix" in bench.run("diff", "--stat").stdout and "++evil" in bench.run("diff", "--color").stdout
    assert "Made the branch fix with 3 commits" in bench.run("apply", "--branch", "fix").stdout
    assert "exists already" in bench.run("apply", "--branch", "fix", expect=6).stderr
    assert "not a valid branch name" in bench.run("apply", "--branch", "../../x", expect=2).stderr

    git(expected, "apply", stdin=patch.encode())
    git(expected, "add", "-A")
    assert git(expected, "write-tree") == git(bench.root, "rev-parse", "fix^{tree}")
    assert [paths for _, paths in history(bench.root, "fix")] == ["A draft", "M a.txt D draft", "A b"]
    assert read_tree(bench.root) == {"a.txt": b"one\n"} and canary.tripped() == set()
    git(bench.root, "fsck", "--strict")
    git(bench.root, "branch", "control")
    assert canary.tripped() == {"hook"}


@pytest.fixture
def changes(root, start):
    git(commit(root, {"a": "one\n"}), "branch", "team/old")
    git(root, "pack-refs", "--all", "--no-prune")
    made = start({})
    agent_edits(made, {"a": "two\n"})
    return made


def _object_path(root, text):
    name = git(root, "hash-object", "--stdin", stdin=text).strip()
    return root / ".git/objects" / name[:2] / name[2:]


def test_no_link_in_dot_git_is_followed(root, changes, canary):
    assert _object_path(root, b"two\n").parent.name == "f7"
    for name in (
        *("", "HEAD", "config", "packed-refs", "objects", "objects/pack", "objects/f7", "refs", "refs/heads"),
        *("refs/heads/team", "refs/heads/trunk", "logs", "logs/refs/heads", "logs/refs/heads/team"),
    ):
        path, moved = root / ".git" / name, canary.folder / "moved"
        path.rename(moved) if path.exists() else moved.mkdir()
        path.symlink_to(moved)
        refusal(changes, "team/fix", watched=canary.folder)
        path.unlink()
        moved.rename(path)
    assert to_branch(changes, "team/fix") == [("Update a", "M a")]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["refs/heads/fix", "refs/heads/fix.lock", "logs/refs/heads/fix", "object"])
def test_a_file_that_is_planted_where_we_write_is_never_written_through(root, changes, canary, name, link):
    path = _object_path(root, b"two\n") if name == "object" else root / ".git" / name
    path.parent.mkdir(exist_ok=True)
    link(canary.file, path)
    if name.startswith("logs"):
        assert to_branch(changes) == [("Update a", "M a")]
    else:
        assert canary.secret not in refusal(changes, watched=canary.folder)
    assert canary.file.read_text() == canary.secret


@pytest.mark.parametrize("name", ["packed-refs", "refs/heads/fix", "refs/heads/trunk", "logs"])
def test_a_pipe_in_dot_git_is_not_waited_for(root, changes, canary, name):
    write_tree(root, {f".git/{name}": None})
    os.mkfifo(root / ".git" / name)
    refusal(changes, watched=canary.folder)


@pytest.mark.parametrize("text", [b"one\n", b"two\n"])
def test_a_forged_object_cannot_put_other_contents_on_the_branch(root, changes, text):
    tree = git(root, "rev-parse", "HEAD^{tree}").strip()
    path = _object_path(root, text) if text == b"two\n" else root / ".git/objects" / tree[:2] / tree[2:]
    write_tree(
        path.parent, {path.name: zlib.compress(b"blob 5\0evil\n" if text == b"two\n" else b"tree 0\0")}
    )
    assert "forged" in refusal(changes)


@pytest.mark.parametrize("name", [".git", ".git/commondir"])
def test_a_pointer_cannot_send_the_branch_to_another_repository(root, changes, canary, name):
    other = commit(canary.folder / "other", {"a": "one\n"}) / ".git"
    write_tree(root, {name: f"gitdir: {other}\n" if name == ".git" else f"{other}\n"})
    refusal(changes, watched=other)


def header(key="k", message=b"Subverted"):
    return sent(key, message, kind="c")


@asynccontextmanager
async def subverted(root, data_dir):
    """Yields the changes, and a function that makes a real commit for which the worker sends other records.

    That function returns the warnings.
    """
    events, limits = [], {"max_file_mb": 1, "max_project_mb": 2, "max_files": 50}
    commit(root, {"a": "one\n", "d/x": "x\n", ".gitignore": "build\n"})
    async with agent_on(root, data_dir, events, workarea_config=limits) as (changes, turn):
        sandbox = await turn.workarea.sandbox()
        honest = sandbox.open

        async def send(records, keys):
            class Channel:
                async def __aiter__(self):
                    yield records

                async def reply(self):
                    return SimpleNamespace(repository="r", keys=keys, problem="")

            sandbox.open = lambda it: nullcontext(Channel()) if it.operation == "git_commits" else honest(it)
            events.clear()
            await turn("echo two > a; c Honest --allow-empty")
            return " ".join(event.text for event in events if isinstance(event, Notice))

        yield changes, send


MEGABYTE = bytes(1 << 20)
VIOLATIONS = {
    "a file before any commit": (sent("a"), ("k",)),
    "an unknown kind": (header() + sent("a", kind="z"), ("k",)),
    "half a record": (header() + sent("a")[:-1], ("k",)),
    "half a file": (header() + sent("a", b"1", b"2")[: len(sent("a", b"1"))], ("k",)),
    "a file too large": (header() + sent("a", MEGABYTE, b"x"), ("k",)),
    "too many bytes": (b"".join(header(key) + sent("a", MEGABYTE) for key in "klm"), ("k", "l", "m")),
    "too many paths": (header() + b"".join(sent("../x") for _ in range(1100)), ("k",)),
    "too many commits": (b"".join(header(str(number)) for number in range(1001)), ("k",)),
    "a commit twice": (header() + sent("a"), ("k", "k")),
    "a long key": (header("k" * 65), ("k",)),
}


async def test_commits_that_break_the_protocol_are_dropped_and_the_changes_kept(root, data_dir):
    async with subverted(root, data_dir) as (changes, send):
        for name, (records, keys) in VIOLATIONS.items():
            assert "commits were not recorded" in await send(records, keys), name
            assert not changes.diff().series.commits, name
    assert to_branch(changes) == [("Update a", "M a")]


async def test_no_hostile_path_or_message_reaches_a_commit_and_the_rest_is_shown(root, data_dir):
    paths = ("../up", "/abs", "", "a//b", ".git/config", "d/.GIT/x", "git~1/x", "nul\0", "build/x")
    records = header(message=b"\0\xff\x1b]0;\r\xe2\x80\xae" + b"x" * 70_000) + b"".join(map(sent, paths))
    records += sent("far", b"/etc", kind="l") + sent("sly", b".git/config", kind="l") + sent("z", b"hidden\n")
    async with subverted(root, data_dir) as (changes, send):
        await send(records, ("unknown", "k"))
        assert b"+hidden" in series_comment(changes.diff().series)
        (message, first), (_, last) = to_branch(changes)
    assert (first, last) == ("A z", "M a D z")
    assert message.replace("\n", "").isprintable() and message.endswith("cut this message at 64 KB.]")


async def test_a_commit_that_would_make_a_bad_tree_is_refused_and_can_be_squashed(root, data_dir):
    link = sent(".gitmodules", b"a", kind="l")
    records = {
        "d": sent("d"),
        "a": sent("a/x"),
        "A": sent("A"),
        ".gitmodules": link,
        "n": sent("n") + sent("n/x"),
    }
    async with subverted(root, data_dir) as (changes, send):
        for path, record in records.items():
            await send(header(path) + record, (path,))
            message = refusal(changes)
            assert f"\n  {path}" in message and "--squash" in message
    assert to_branch(changes, squash=True) == [("Subverted", "M a")]
