"""A proposal holds what real git would commit, or there is a reason why it cannot."""

import base64

import pytest

from llmfun.check.redaction import Redactor
from llmfun.ci.proposal import NoProposal, propose
from llmfun.ci.publication import MAX_CONTENT_BYTES, MAX_FILES, MAX_SUMMARY
from tests.support import checkouts
from tests.support.project_fixtures import data_dir, root  # noqa: F401
from tests.support.projects import (
    Link,
    Script,
    agent_edits,
    commit,
    git,
    open_changes,
    write_tree,
)

LINES = "".join(f"line {number}\n" for number in range(12))


@pytest.fixture
def proposed(data_dir):  # noqa: F811
    def make(project, edits, task="", answer="", meanwhile=lambda: None):
        changes = open_changes(project, data_dir)
        try:
            changes.begin_work(1)
            agent_edits(changes, edits)
            meanwhile()
            return propose(changes, task, answer, Redactor(changes.config, project))
        finally:
            changes.close()

    return make


@pytest.fixture
def repo(root):  # noqa: F811
    return commit(root, {"a": LINES})


def contents(proposal):
    return {
        file.path: None if file.content is None else (file.mode, base64.b64decode(file.content))
        for file in proposal.files
    }


def staged_by_git(checkout):
    git(checkout, "add", "-A")
    fields = git(checkout, "diff", "--cached", "--raw", "-z", "--no-renames").split("\0")[:-1]
    rows = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
    return {
        path: None
        if row[4] == "D"
        else (row[1], git(checkout, "show", row[3]).encode(errors="surrogateescape"))
        for row, path in rows
    }


@pytest.mark.parametrize(
    "kind",
    [
        "packed_refs_and_tags",
        "shallow_and_detached",
        "worktree",
        "autocrlf_with_both_line_ends",
        "attributes",
    ],
)
def test_the_files_are_what_git_would_commit(root, proposed, kind):  # noqa: F811
    project = checkouts.CLEAN[kind](root) or root
    edits = {
        "a": None,
        "a/now a folder": "é\n",
        "docs/c": None,
        "docs": "now a file\n",
        "dos": b"1\r\n3\r\n",
        "empty": "",
        "image": bytes(range(256)),
        "src/b": Script(b"bee\nhive\n"),
        "run": Script(b"false\n"),
        "to": Link("src/b"),
    }
    proposal = proposed(project, edits)
    assert proposal.commit == git(project, "rev-parse", "HEAD").strip()
    assert contents(proposal) == staged_by_git(write_tree(project, edits))


def test_paths_of_a_project_in_a_subfolder_start_at_the_repository(repo, proposed):
    commit(repo, {"packages/one/x": "1\n"})
    assert contents(proposed(repo / "packages/one", {"x": "2\n"})) == {"packages/one/x": ("100644", b"2\n")}


def test_the_users_uncommitted_edits_stay_out(repo, proposed):
    mine = LINES.replace("line 0", "private")
    proposal = proposed(write_tree(repo, {"a": mine, "notes": "x"}), {"a": mine.replace("line 11", "fix")})
    assert contents(proposal) == {"a": ("100644", LINES.replace("line 11", "fix").encode())}


@pytest.mark.parametrize(
    ("on_disk", "edits", "reason"),
    [
        ({}, {}, "changed no files"),
        ({"a": "mine\n"}, {"a": "mine, fixed\n"}, "a: it depends on edits of yours"),
        ({"new": "mine\n"}, {"new": "fixed\n"}, "not in HEAD"),
        ({".gitattributes": "*.bin filter=lfs\n"}, {"x.bin": "data"}, "filter=lfs"),
        ({".gitattributes": "* text\n"}, {"a": LINES.replace("\n", "\r\n")}, "the same as HEAD's"),
        ({}, {"out": Link("../../x")}, "leads outside"),
        ({}, {"caf\udce9": "x"}, "not UTF-8"),
        ({}, {str(number): "x" for number in range(MAX_FILES + 1)}, "301 files"),
        ({}, dict.fromkeys("xy", bytes(MAX_CONTENT_BYTES // 2 + 1)), "20 MB"),
    ],
    ids=range(9),
)
def test_changes_that_cannot_be_a_commit_give_a_reason(repo, proposed, on_disk, edits, reason):
    with pytest.raises(NoProposal, match=reason):
        proposed(write_tree(repo, on_disk), edits)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda folder: write_tree(folder, {}), "not in a git checkout"),
        (checkouts.begin, "no commit yet"),
        (lambda folder: commit(checkouts.begin(folder, "--object-format=sha256"), {"a": "1"}), "SHA-256"),
    ],
)
def test_a_project_without_a_commit_to_build_on_gives_a_reason(root, proposed, make, reason):  # noqa: F811
    with pytest.raises(NoProposal, match=reason):
        proposed(make(root), {"x": "1"})


def test_a_commit_that_was_made_during_the_run_is_not_built_on(repo, proposed):
    with pytest.raises(NoProposal, match="HEAD went from"):
        proposed(repo, {"x": "1\n"}, meanwhile=lambda: commit(repo, {"later": "unchecked"}))


def test_a_key_in_an_untouched_line_of_a_changed_file_is_not_published(repo, proposed, monkeypatch):
    monkeypatch.setenv("LLMFUN_API_KEY", "the-models-key")
    commit(repo, {"a": f"the-models-key\n{LINES}"})
    with pytest.raises(NoProposal, match="a holds a model's key"):
        proposed(repo, {"a": f"the-models-key\n{LINES}more\n"})


@pytest.mark.parametrize(
    ("task", "answer", "title"),
    [
        (
            "Fix the issue",
            "Fixed the leak in v1.2's pool. It was in `close`.",
            "Fixed the leak in v1.2's pool",
        ),
        ("Fix the issue", "## Summary\n\n**Closed** the pool on exit:\n- more", "Closed the pool on exit"),
        ("Close the pool on exit.\nThanks", "Done.", "Close the pool on exit"),
        ("Close the pool", '{"fixed": "the pool is closed"}', "Close the pool"),
        ("!sed -i s/1/2/ a", "", "Update a"),
        ("", "long word " * 5000, ("long word " * 8)[:71] + "…"),
        ("", "Half a \ud83d pair", "Half a ? pair"),
    ],
    ids=range(7),
)
def test_the_title_comes_from_the_answer_or_else_the_task(repo, proposed, task, answer, title):
    proposal = proposed(repo, {"a": "2\n"}, task, answer)
    assert proposal.title == title
    assert proposal.description[:6] == (answer or task)[:6] and len(proposal.description) <= MAX_SUMMARY
