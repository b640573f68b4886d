"""A chat session with a commit, a conflict and a review, as 0.2 stores them, opens in every later release."""

from pathlib import Path

import pytest

from llmfun.interactive.setup_offer import offer_record
from tests.support.projects import commit, git

SAMPLE = Path(__file__).with_name("samples") / "0.2"


@pytest.fixture
def bench(bench, with_store):
    commit(bench.without_container().root, {"calc.txt": "one\n", "notes.txt": "start\n"})
    git(bench.root, "config", "user.name", "Test")
    git(bench.root, "config", "user.email", "test@example.org")
    bench.write({"notes.txt": "mine\n"})
    return with_store(bench, SAMPLE)


def test_the_conflict_is_open_until_the_users_edit_is_taken_back(bench):
    assert "notes.txt" in bench.run("apply", expect=6).stderr
    git(bench.root, "stash")
    assert "-start\n+agent\n" in bench.run("diff").stdout


def test_the_commit_reaches_a_branch(bench):
    bench.run("discard", "notes.txt")
    bench.run("diff")
    bench.run("apply", "--branch", "fix")
    assert git(bench.root, "log", "-1", "--format=%s", "--name-only", "fix~").split("\n\n") == [
        "Count to two",
        "calc.txt\n",
    ]
    assert git(bench.root, "show", "fix:new.txt") == "new\n"


def test_the_answer_to_the_offer_of_setup_is_kept(bench):
    assert offer_record(bench.invocation().project).read().accepted
