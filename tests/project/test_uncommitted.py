import pytest

from llmfun.config.schema import Config
from llmfun.project.git.checkout import checkout_at
from llmfun.project.git.commit_files import CommitFiles
from llmfun.project.listing import list_files
from llmfun.project.uncommitted import uncommitted
from tests.support.projects import commit, git, write_tree


def found(root):
    checkout = checkout_at(root)
    return uncommitted(root, checkout, checkout.head(), list_files(root, Config()))


@pytest.mark.parametrize(
    ("command", "reads_trees"),
    [
        ("status", False),
        ("update-index --split-index", False),
        ("add -A", True),
        ("add -N new", True),
        ("rm --cached -q same", True),
    ],
)
def test_the_commits_trees_are_read_only_if_something_is_staged(root, monkeypatch, command, reads_trees):
    commit(root, dict.fromkeys(("same", "deep/edited", "deep/gone"), "one\n"))
    write_tree(root, {"deep/edited": "two\n", "new": ""})
    (root / "deep/gone").unlink()
    git(root, *command.split())
    reads, below = [], CommitFiles.below
    monkeypatch.setattr(CommitFiles, "below", lambda *given: reads.append(1) or below(*given))
    assert found(root) == ["deep/edited", "deep/gone", "new"]
    assert bool(reads) == reads_trees


def test_an_index_that_matches_another_commit_is_not_taken_for_head(root):
    commit(root, {"a": "one\n"})
    commit(root, {"a": "two\n"})
    git(root, "reset", "--soft", "HEAD~")
    assert found(root) == ["a"]


def test_a_path_outside_the_project_in_the_index_is_never_named(root):
    commit(root, {"a": "", "zz/gone": ""})
    index = root / ".git/index"
    index.write_bytes(index.read_bytes().replace(b"zz/gone", b"../gone"))
    assert found(root) == ["zz/gone"]
