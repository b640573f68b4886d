"""`apply --branch` on the host's side: real git judges what it wrote."""

import os
import random
import shutil

import pytest

from llmfun.changes.branch import BranchRequest, apply_to_branch
from llmfun.errors import ApplyRefused, UsageError
from tests.support.branches import history, identity, refusal, to_branch  # noqa: F401
from tests.support.projects import (
    Link,
    Script,
    agent_edits,
    commit,
    git,
    open_changes,
    read_tree,
    write_tree,
)


@pytest.fixture
def edited(root, data_dir):
    """Returns changes in which the agent has made these edits, by default to `a` in a new checkout."""

    def edit(tree=None, at=root):
        if at == root and not (root / ".git").exists():
            commit(root, {"a": "one\n", "b": "one\n"})
        changes = open_changes(at, data_dir)
        changes.begin_work(1)
        agent_edits(changes, tree or {"a": "two\n"})
        return changes

    return edit


def test_the_branch_is_the_users_and_has_a_reflog_and_the_changes_stay(root, edited):
    changes = edited()
    assert to_branch(changes, "topic/fix") == [("Update a", "M a")]
    people = git(root, "log", "-1", "--format=%an <%ae>, %cn <%ce>", "topic/fix")
    assert people == "Zoë User <zoe@example.org>, Zoë User <zoe@example.org>\n"
    assert "Created by llmfun" in git(root, "reflog", "topic/fix")
    assert [file.path for file in changes.diff().files] == ["a"]
    git(root, "merge", "-q", "--ff-only", "topic/fix")
    assert changes.diff().files == ()


VALUES = ["text\n", "other\r\n", b"\0\xff", "", Script(b":\n"), Link("a"), None, None]
NAMES = ["a", "a.b", "a-b", "a0", "d", "d/x", "d/e/y", "d.txt", "sp ace", "é", os.fsdecode(b"\xff"), "n\nl"]


def _without_clashes(tree):
    return {p: v for p, v in tree.items() if v is not None and not any(q.startswith(f"{p}/") for q in tree)}


@pytest.mark.parametrize("seed", range(12))
def test_the_tip_is_the_tree_that_git_makes_after_a_plain_apply(root, edited, seed):
    chance = random.Random(seed)
    old, new = (_without_clashes({n: chance.choice(VALUES) for n in chance.sample(NAMES, 8)}) for _ in "12")
    git(root, "init", "-q")
    git(root, "config", "core.autocrlf", chance.choice(["true", "false"]))
    commit(root, {**old, "kept/file": "x"})
    if seed % 2:
        git(root, "gc", "-q")
    changes = edited({**dict.fromkeys(old), **new})
    to_branch(changes)
    changes.apply()
    git(root, "add", "-A")
    assert git(root, "write-tree") == git(root, "rev-parse", "fix^{tree}")


@pytest.mark.parametrize(
    ("rules", "autocrlf", "new_rules"),
    [
        ("", "true", None),
        ("* text=auto\n", "false", None),
        ("*.txt eol=crlf\n", "false", None),
        ("* -text\n", "true", None),
        ("", "false", "* text\n"),
        ("* text\n", "false", "* -text\n"),
    ],
)
def test_line_ends_are_converted_as_git_add_does(root, edited, rules, autocrlf, new_rules):
    commit(root, {"was-crlf.txt": "one\r\n"})
    git(root, "config", "core.autocrlf", autocrlf)
    commit(root, {".gitattributes": rules, "sub/a.txt": "one\r\n"})
    edits = dict.fromkeys(("was-crlf.txt", "sub/a.txt", "new.txt"), "one\r\ntwo\r\n")
    changes = edited(edits | ({".gitattributes": new_rules} if new_rules else {}))
    to_branch(changes)
    changes.apply()
    git(root, "add", "-A")
    assert git(root, "write-tree") == git(root, "rev-parse", "fix^{tree}")


def test_the_users_uncommitted_work_stays_out_and_a_change_on_top_of_it_is_refused(root, edited):
    commit(root, {"a": "one\n", "b": "one\n", "gone": "x\n", "mode": "x\n"})
    write_tree(root, {"b": "mine\n", "untracked": "mine\n", "gone": None, "mode": Script(b"x\n")})
    git(root, "add", "b")
    changes = edited(
        {"a": "two\n", "b": "mine\nmore\n", "untracked": None, "gone": "y\n", "mode": Script(b"y")}
    )
    message = refusal(changes)
    assert all(f"  {path}: it depends on edits of yours" in message for path in ("b", "untracked", "gone"))
    assert to_branch(changes, paths=["a", "mode"]) == [("Update a, mode", "M a M mode")]
    assert git(root, "ls-tree", "fix", "mode").startswith("100644")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_change_is_lifted_off_uncommitted_edits_of_other_lines(root, edited, end):
    def lines(words):
        return "".join(word + end for word in words.split())

    commit(root, {".gitattributes": "* text=auto\n", "a": lines("1 2 3 4 5"), "run": b"\0"})
    write_tree(root, {"a": lines("mine 1 2 3 4 5"), "run": b"\0mine"})
    changes = edited({"a": lines("mine 1 2 3 four 5"), "run": Script(b"\0mine")})
    summary = apply_to_branch(changes, BranchRequest("fix")).summary()
    assert git(root, "show", "fix:a", "fix:run") == "1\n2\n3\nfour\n5\n\0"
    assert git(root, "ls-tree", "fix", "run").startswith("100755")
    assert "edits to a, run." in summary and "`git merge --autostash fix`" in summary
    git(root, "-c", f"core.autocrlf={end != chr(10)}", "merge", "-q", "--autostash", "fix")
    assert changes.diff().files == ()


def test_a_change_that_touches_or_takes_back_an_uncommitted_edit_is_refused(root, edited):
    agents = {
        "beside": "mine\ntwo\n3\n4\n",
        "rewritten": "ours\n2\n3\n4\n",
        "reverted": "1\n2\n3\nfour\n",
        "removed": None,
        "binary": b"mine\n2\n3\n\0",
    }
    commit(root, dict.fromkeys(agents, "1\n2\n3\n4\n"))
    write_tree(root, dict.fromkeys(agents, "mine\n2\n3\n4\n"))
    message = refusal(edited(agents))
    assert all(f"  {path}: it depends on edits of yours" in message for path in agents)
    assert "Commit your own edits" in message


def test_the_branch_starts_at_the_users_later_commit(root, edited):
    commit(root, {"a": "1\n2\n3\n4\n5\n"})
    changes = edited({"a": "one\n2\n3\n4\n5\n"})
    commit(root, {"a": "1\n2\n3\n4\nfive\n"})
    to_branch(changes)
    assert git(root, "rev-parse", "fix^") == git(root, "rev-parse", "HEAD")
    assert git(root, "show", "fix:a") == "one\n2\n3\n4\nfive\n"


def test_a_conflict_is_refused_unless_markers_are_asked_for(root, edited):
    changes = edited()
    commit(root, {"a": "mine\n"})
    assert "conflict" in refusal(changes)
    apply_to_branch(changes, BranchRequest("fix"), markers=True)
    assert "<<<<<<<" in git(root, "show", "fix:a")


def test_what_the_diff_did_not_show_is_refused(edited):
    changes = edited()
    changes.diff()
    agent_edits(changes, {"a": "three\n"})
    assert "did not show" in refusal(changes)


@pytest.mark.parametrize("kind", ["worktree", "detached", "shallow", "submodule", "subfolder"])
def test_each_kind_of_checkout_gets_its_branch(tmp_path, edited, kind):
    first = commit(commit(tmp_path / "first", {"old": "x"}), {"a": "one\n", "sub/a": "one\n"})
    place = first / "sub" if kind == "subfolder" else first if kind == "detached" else tmp_path / "second"
    if kind == "worktree":
        git(first, "worktree", "add", "-q", place)
        commit(place, {"later": "x"})
    elif kind == "detached":
        git(first, "checkout", "-q", "--detach")
    elif kind == "shallow":
        git(tmp_path, "clone", "-q", "--depth=1", first.as_uri(), place)
    elif kind == "submodule":
        git(commit(place, {"x": "x"}), "submodule", "add", "-q", first, "inner")
        place /= "inner"
    assert to_branch(edited(at=place)) == [("Update a", "M sub/a" if kind == "subfolder" else "M a")]
    assert git(place, "rev-parse", "fix^") == git(place, "rev-parse", "HEAD")


def test_a_submodule_is_kept_and_a_change_inside_it_is_refused(tmp_path, root, edited):
    git(commit(root, {"a": "one\n"}), "submodule", "add", "-q", commit(tmp_path / "lib", {"x": "1"}), "lib")
    git(root, "commit", "-qm", "Add lib")
    changes = edited({"a": "two\n", "lib/x": "2", "lib/new": "3"})
    assert refusal(changes).count("it lies in a submodule") == 2
    assert to_branch(changes, paths=["a"]) == [("Update a", "M a")]


def test_an_unborn_head_gives_a_root_commit_but_its_own_branch_is_not_made(root, edited):
    git(root, "init", "-q", "-b", "trunk")
    changes = edited({"new": "x\n"})
    assert "trunk exists" in refusal(changes, "trunk")
    assert to_branch(changes) == [("Add new", "A new")]


def test_removing_every_file_gives_the_empty_tree(edited):
    assert to_branch(edited({"a": None, "b": None})) == [("Remove a, b", "D a D b")]


@pytest.mark.parametrize("packed", [False, True])
def test_no_ref_is_moved_or_put_beside_a_clashing_one(root, edited, packed):
    changes = edited()
    for name in ("old", "team/one/x", "gone/away"):
        git(root, "branch", name)
    git(root, "branch", "-qD", "gone/away")
    git(root, "symbolic-ref", "refs/heads/dangling", "refs/heads/nowhere")
    if packed:
        git(root, "pack-refs", "--all")
    for folder in ("refs", "logs/refs"):
        (root / ".git" / folder / "heads/gone/away").mkdir(parents=True, exist_ok=True)
    for name in ("old", "trunk", "dangling"):
        assert f"{name} exists already" in refusal(changes, name)
    for name, other in (("old/new", "old"), ("old/a/b", "old"), ("team", "team/one/x")):
        assert f"beside the branch {other}." in refusal(changes, name)
    git(root, "symbolic-ref", "-d", "refs/heads/dangling")
    assert to_branch(changes, "gone") == to_branch(changes, "team/two") == [("Update a", "M a")]


@pytest.mark.parametrize(
    "name",
    [
        *(
            "",
            ".",
            "..",
            "../x",
            "a/../../../x",
            "/abs",
            "a/",
            "a//b",
            ".a",
            "a/.b",
            "a.",
            "a.lock",
            "a.lock/b",
        ),
        *(
            "-x",
            "HEAD",
            "@",
            "a@{1}",
            "a b",
            "a~",
            "a^",
            "a:",
            "a?",
            "a*",
            "a[",
            "a\\b",
            "a\n",
            "a\0",
            "\x1b[2J",
        ),
        *("a\u202e", "\udcff", "n" * 201),
    ],
)
def test_a_bad_name_is_a_usage_error(name):
    with pytest.raises(UsageError, match="branch name") as error:
        BranchRequest(name)
    assert str(error.value).isprintable()


@pytest.mark.parametrize(
    ("option", "reason"), [("--object-format=sha256", "SHA-256"), ("--ref-format=reftable", "reftable")]
)
def test_a_format_that_we_cannot_write_is_named(root, edited, option, reason):
    git(root, "init", "-q", option)
    commit(root, {"a": "one\n"})
    assert reason in refusal(edited())


def test_borrowed_objects_an_unknown_extension_and_a_plain_folder_are_refused(tmp_path, root, edited):
    changes = edited()
    git(tmp_path, "clone", "-q", "--shared", root, "borrower")
    assert "lacks the object" in refusal(edited(at=tmp_path / "borrower"))
    git(root, "config", "extensions.future", "yes")
    assert "extensions.future" in refusal(changes)
    shutil.rmtree(root / ".git")
    assert "not in a git checkout" in refusal(changes)


def test_a_filtered_path_is_refused_and_the_others_can_go(root, edited):
    commit(root, {".gitattributes": "*.bin filter=lfs\n", "a": "one\n"})
    changes = edited({"a": "two\n", "big.bin": "x"})
    message = refusal(changes)
    assert "big.bin: it has the attribute filter=lfs" in message and "your own edits" not in message
    assert to_branch(changes, paths=["a"]) == [("Update a", "M a")]


def test_the_author_comes_from_git_and_cannot_add_a_header(root, edited, home, monkeypatch):
    changes = edited()
    (home / ".gitconfig").unlink()
    assert "git config --global user.name" in refusal(changes)
    git(root, "config", "user.name", "A <x>\nparent 0")
    git(root, "config", "user.email", "a@example.org")
    monkeypatch.setenv("GIT_COMMITTER_NAME", "B")
    to_branch(changes)
    assert git(root, "log", "-1", "--format=%an|%ae|%cn", "fix") == "A xparent 0|a@example.org|B\n"


MODULE = '[submodule "{}"]\n\tpath = {}\n\turl = {}\n'


UNSOUND = [
    {".gitmodules": Link("a")},
    {"sub/GITMOD~1": Link("x")},
    {".gitmodules/x": ""},
    {".gitattributes/x": ""},
    {".gitattributes": "x" * 3000},
    {".gitmodules": MODULE.format("../../hooks", "x", "../x")},
    {".gitmodules": MODULE.format("x", "-x", "../x")},
    {".gitmodules": MODULE.format("x", "x", "-oProxyCommand:x")},
    {".gitmodules": MODULE.format("x", "x", "https://example.org/%0ahost")},
    {".gitmodules": MODULE.format("x", "x", "https:///x")},
    {".gitmodules": MODULE.format("x", "x", "../x\n\tupdate = !touch x")},
    {"A": ""},
    {"far": Link("../outside")},
]


def test_a_file_that_git_or_a_forge_would_reject_is_refused(edited):
    changes = edited()
    for tree in UNSOUND:
        changes.discard()
        agent_edits(changes, tree)
        assert next(iter(tree)) in refusal(changes), tree


def test_a_plain_gitmodules_is_written(edited):
    urls = ("https://example.org/a.git", "git@example.org:a/b.git", "../c")
    text = "".join(MODULE.format(f"lib/{number}", f"lib/{number}", url) for number, url in enumerate(urls))
    assert to_branch(edited({".gitmodules": text})) == [("Add .gitmodules", "A .gitmodules")]


def test_a_long_default_message_lists_the_files_in_its_body(edited):
    [(message, _)] = to_branch(edited({f"folder/file-{number:02}": "" for number in range(22)}))
    assert message.startswith("Add 22 files\n\nfolder/file-00\n") and message.endswith("-19\nand 2 more")


def test_a_failure_at_any_write_leaves_a_sound_repository_and_no_branch(root, edited, monkeypatch):
    changes, rename = edited({"a": "two\n", "d/new": "x\n"}), os.rename
    for allowed in range(20):
        left = iter(range(allowed))

        def failing(*names, left=left, **folders):
            if folders and next(left, None) is None:
                raise OSError(28, "No space left on device")
            rename(*names, **folders)

        monkeypatch.setattr(os, "rename", failing)
        try:
            apply_to_branch(changes, BranchRequest("fix"))
            break
        except ApplyRefused as error:
            assert "No space" in str(error)
        git(root, "fsck", "--strict")
        assert git(root, "branch", "--list", "fix") == ""
        assert not [name for name in read_tree(root / ".git") if "tmp_" in name or name.endswith(".lock")]
    assert allowed >= 3 and history(root, "fix") == [("Update a, d/new", "M a A d/new")]


def test_another_programs_lock_is_left_alone(root, edited):
    changes = edited()
    write_tree(root, {".git/refs/heads/fix.lock": "theirs"})
    with pytest.raises(ApplyRefused, match=r"fix\.lock exists"):
        apply_to_branch(changes, BranchRequest("fix"))
    assert (root / ".git/refs/heads/fix.lock").read_text() == "theirs"
    assert git(root, "branch", "--list", "fix") == ""


def test_a_link_in_a_folder_that_replaces_a_link_is_judged_from_that_folder(root, edited, tmp_path):
    commit(root, {"d": Link("sub/deep"), "sub/deep/a": ""})
    (root / ".git/info/exclude").write_text("/out\n")
    (root / "out").symlink_to(tmp_path)
    assert "leads outside" in refusal(edited({"d": None, "d/link": Link("../out")}))
