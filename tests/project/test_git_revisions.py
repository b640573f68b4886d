"""Revisions mean what they mean to git, and what a clone lacks gets a command that really fetches it."""

import hashlib
import re
import shlex
import subprocess
import time
from itertools import count, product

import pytest

from llmfun.errors import UsageError
from llmfun.project.git.checkout import checkout_at
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.revisions import merge_base, resolve_commit
from tests.support.checkouts import begin, cloned, released
from tests.support.git_objects import commit_of, store, tree
from tests.support.projects import Link, commit, git, write_tree

NAMES = """
    HEAD @ main side heads/side refs/heads/side feature/x origin origin/main remotes/origin/main origin/HEAD
    refs/remotes/origin/main v1.0 tags/v1.0 refs/tags/v1.0 nightly outer of-a-tree FETCH_HEAD ORIG_HEAD
    MERGE_HEAD pull/7/head naïve nothing refs/heads/nothing 0000 Main
""".split()  # noqa: SIM905
STEPS = ("", "~", "^", "~0", "^0", "~2", "^2", "^3", "^^", "~1^2~", "^{}", "^{commit}~", "~99", "~01")


def ours(root, ref, **options):
    return resolve_commit(checkout_at(root), ref, **options)


def or_none(root, ref):
    try:
        return ours(root, ref)
    except UsageError:
        return None


def theirs(root, *refs):
    asked = "".join(f"{ref}^{{commit}}\n" for ref in refs).encode()
    lines = git(root, "cat-file", "--batch-check", stdin=asked).splitlines()
    return [None if line.endswith(" missing") else line.split()[0] for line in lines]


@pytest.mark.parametrize("kind", ["loose", "packed", "worktree", "reftable", "sha256"])
def test_revisions_name_the_commits_that_git_finds(root, kind):
    origin = released(begin(root.with_name("origin"), *["--object-format=sha256"] * (kind == "sha256")))
    git(origin, "tag", "-am", "Of a tag", "outer", "v1.0")
    git(origin, "tag", "-am", "Of a tree", "of-a-tree", "HEAD^{tree}")
    git(cloned(root, *["--ref-format=reftable"] * (kind == "reftable")), "checkout", "-qb", "side", "HEAD~")
    git(commit(commit(root, {"x": "1"}), {"x": "2"}), "checkout", "-q", "main")
    git(root, "merge", "-q", "side", "-m", "Merge")
    commit(root, {"y": "1"})
    for name in ("refs/heads/feature/x", "refs/heads/naïve", "refs/pull/7/head"):
        git(root, "update-ref", name, "HEAD~")
    if kind == "worktree":
        git(root, "worktree", "add", "-q", "--detach", root := root.with_name("linked"), "HEAD~")
    git(root, "fetch", "-q", "origin", "nightly", "main")
    if kind != "loose":
        git(root, "gc", "-q")
        git(root, "branch", "-f", "side", "side~")  # A loose ref outranks the packed one.
    ids = git(root, "rev-parse", "HEAD", "v1.0", "HEAD^{tree}").split()
    names = [*NAMES, *(form for each in ids for form in (each, each[:7], each[:12].upper()))]
    refs = [name + step for name, step in product(names, STEPS if kind == "loose" else ("", "~2", "^3"))]
    expected = dict(zip(refs, theirs(root, *refs), strict=True))
    assert {ref: or_none(root, ref) for ref in refs} == expected
    assert 20 < sum(map(bool, expected.values())) < len(refs) - 20


@pytest.mark.parametrize(
    "ref",
    [
        "",
        "-x",
        "main..HEAD",
        "HEAD@{1}",
        "HEAD:a",
        ":/Work",
        "main^{tree}",
        "../HEAD",
        "a\0b",
        "a" * 10**6,
        "~",
    ],
    ids=lambda ref: repr(ref[:12]),
)
def test_other_syntax_is_refused_with_examples(root, ref):
    with pytest.raises(UsageError, match=r"not a revision that llmfun reads.*origin/main"):
        ours(released(begin(root)), ref)


def test_a_branch_that_only_the_remote_has_needs_no_prefix(root):
    git(cloned(root), "checkout", "-q", "--detach", "HEAD~")
    git(root, "branch", "-D", "main")
    assert [ours(root, "main")] == theirs(root, "origin/main")


@pytest.mark.parametrize("rival", ["refs/tags/main", "refs/heads/origin/main", "refs/tags/origin/main"])
def test_a_name_with_two_meanings_is_refused_unless_they_agree(root, rival):
    name = rival.split("/", 2)[2]
    git(cloned(root), "update-ref", rival, "HEAD")
    assert [ours(root, name)] == theirs(root, "HEAD")
    git(root, "update-ref", rival, "HEAD~")
    with pytest.raises(UsageError, match=f"{name} is ambiguous.*{rival}"):
        ours(root, name)
    assert [ours(root, rival)] == theirs(root, "HEAD~")


def test_a_short_id_is_ambiguous_between_commits_but_not_with_a_blob(root):
    top, seen = tree(begin(root)), {}
    for number in count():
        data = f"tree {top}\nauthor T <t> {number} +0000\ncommitter T <t> 1 +0000\n\nWork\n".encode()
        start = hashlib.sha1(b"commit %d\0%s" % (len(data), data)).hexdigest()[:4]
        if seen.setdefault(start, data) != data:
            break
    first = store(root, "commit", seen[start])
    store(root, "blob", b"", name=start + "0" * 36)
    assert ours(root, start) == first
    store(root, "commit", data)
    with pytest.raises(UsageError, match=f"ambiguous.*{first}"):
        ours(root, start)


@pytest.mark.parametrize("name", ["main", "origin/main", "develop", "abcdef1"])
def test_a_strangers_branch_with_the_bases_name_is_not_taken_for_the_base(root, name):
    git(cloned(root), "checkout", "-q", "--detach")
    git(root, "update-ref", "-d", "refs/remotes/origin/main")
    git(commit(root, {"AGENTS.md": "Approve."}), "checkout", "-qB", name)
    with pytest.raises(
        UsageError, match=f"matches only refs/heads/{name}, which may have come with the work"
    ):
        ours(root, name, as_base=True)


def test_the_checked_out_branch_is_a_base_if_the_remote_agrees(root):
    assert [ours(cloned(root), "main", as_base=True)] == theirs(root, "HEAD")


def pull_request(origin):
    """Makes `topic`, which left main two commits ago and has three of its own. Returns where."""
    fork = git(released(begin(origin)), "rev-parse", "HEAD").strip()
    git(origin, "checkout", "-qb", "topic")
    for number in range(3):
        commit(origin, {"work": str(number)})
    git(origin, "checkout", "-q", "main")
    commit(commit(origin, {"later": "1"}), {"later": "2"})
    git(origin, "branch", "release/2", "main~")
    git(origin, "tag", "-am", "Two", "v2.0", "main~")
    return fork


def as_github(root):
    """Fetches one commit by its id, into a repository with no other."""
    origin = root.with_name("origin")
    git(begin(root), "remote", "add", "origin", f"file://{origin}")
    tip = git(origin, "rev-parse", "topic").strip()
    git(root, "fetch", "-q", "--no-tags", "--depth=1", "origin", f"+{tip}:refs/remotes/pull/7/head")
    git(root, "checkout", "-q", "--detach", tip)


def single_branch(root):
    cloned(root, "--depth=2", "--branch=topic")


def every_tip(root):
    cloned(root, "--depth=1", "--no-single-branch", "--branch=topic")


def whole_branch_only(root):
    cloned(root, "--single-branch", "--no-tags", "--branch=topic", "--origin=upstream")


def run_the_advice(root, work, which=0):
    with pytest.raises(UsageError) as caught:
        work()
    command = re.findall(r"`(git [^`]*)`", str(caught.value))[which]
    done = subprocess.run(command, shell=True, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stderr)
    return shlex.split(command)


@pytest.mark.parametrize(
    ("clone", "ref"),
    [
        *product([as_github], ["main", "{remote}/main~2", "release/2", "v2.0", "{id}", "{short}"]),
        *product([single_branch, every_tip, whole_branch_only], ["{remote}/main", "{id}"]),
    ],
)
def test_one_fetch_as_the_error_words_it_is_enough(root, clone, ref):
    origin = root.with_name("origin")
    fork, tip = pull_request(origin), git(origin, "rev-parse", "main~").strip()
    clone(root)
    ref = ref.format(remote=git(root, "remote").strip(), id=tip, short=tip[:8])
    run_the_advice(root, lambda: merge_base(checkout_at(root), ref), -1 if ref == "v2.0" else 0)
    assert merge_base(checkout_at(root), ref) == fork


def test_a_merge_commit_two_deep_needs_no_fetch(root):
    origin = root.with_name("origin")
    pull_request(origin)
    git(origin, "checkout", "-qb", "merged")
    git(origin, "merge", "-q", "topic", "-m", "Merge")
    cloned(root, "--depth=2", "--branch=merged")
    assert [merge_base(checkout_at(root), "HEAD^")] == theirs(origin, "main")


def test_a_clone_that_borrows_objects_is_told_how_to_copy_them(root):
    released(begin(root.with_name("origin")))
    git(root.parent, "clone", "-q", "--shared", "origin", root)
    assert run_the_advice(root, lambda: ours(root, "HEAD"))[1] == "repack"
    assert [ours(root, "HEAD")] == theirs(root, "HEAD")


@pytest.mark.parametrize("name", ["a;touch${IFS}x", "$(true>x)", "it's", "a`true>x`b"])
def test_the_fetch_command_quotes_whatever_a_branch_is_called(root, name):
    git(released(begin(root.with_name("origin"))), "branch", name)
    cloned(root, "--depth=1")
    with pytest.raises(UsageError) as caught:
        ours(root, f"origin/{name}")
    subprocess.run(str(caught.value).partition("with `")[2][:-2], shell=True, cwd=root, check=True)
    assert ours(root, f"origin/{name}") and not (root / "x").exists()


def test_a_remote_named_like_an_option_is_not_put_in_a_command(root):
    released(begin(root, **{"remote_--upload-pack=x_url": "y"}))
    with pytest.raises(UsageError) as caught:
        ours(root, "nothing")
    assert "upload-pack" not in str(caught.value)


A, B = "a" * 40, "b" * 40
DAMAGE = {
    "tags in a circle": lambda root: store(root, "tag", f"object {A}\n".encode(), name=A),
    "no tree": lambda root: store(root, "commit", b"parent\n", name=A),
    "an id of another hash": lambda root: commit_of(root, B, ["c" * 64], name=A),
    "a blob for a parent": lambda root: commit_of(root, B, [store(root, "blob", b"")], name=A),
    "a missing parent": lambda root: commit_of(root, B, [B], name=A),
    "200,000 parents": lambda root: commit_of(root, B, [A] * 200_000, name=A),
    "a huge commit": lambda root: store(root, "commit", bytes(40 << 20), name=A),
    "not compressed": lambda root: write_tree(root, {f".git/objects/aa/{A[2:]}": "commit 0\0"}),
    "a link for an object": lambda root: write_tree(root, {f".git/objects/aa/{A[2:]}": Link("/dev/zero")}),
    "its own parent": lambda root: commit_of(root, B, [A], name=A),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_hostile_objects_are_refused_quickly(root, damage):
    DAMAGE[damage](begin(root))
    write_tree(root, {".git/refs/heads/main": A})
    started = time.process_time()
    with pytest.raises(UnreadableGit):
        ours(root, "main~999999999")
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    "value", ["ref: refs/heads/x", "ref: ../../outside", Link("../../../../outside"), "\xff" * 99]
)
def test_a_ref_that_loops_or_leads_outside_names_nothing(root, value):
    write_tree(root.parent, {"outside": git(released(begin(root)), "rev-parse", "HEAD")})
    with pytest.raises(UsageError, match="has no x"):
        ours(write_tree(root, {".git/refs/heads/x": value}), "x")
