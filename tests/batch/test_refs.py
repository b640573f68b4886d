"""A line's `ref`: the task gets that commit's files, and the checkout is left alone."""

import subprocess

import pytest

from tests.batch.support import commit, result_of, text_of, write_tasks
from tests.support.model_server import system_of
from tests.support.projects import git


@pytest.fixture
def old(bench, server):
    """The id of the commit `v1`. The checkout has moved on, and has lost its tests."""
    files = {"notes.txt": "old\n", "AGENTS.md": "Old rules.", "Makefile": "test:\n\tgrep two notes.txt\n"}
    first = commit(bench, files | {"private.txt": "hunter2"}, "v1")
    (bench.root / "Makefile").unlink()
    commit(bench, {"notes.txt": "new\n", "AGENTS.md": "New rules.", "later.txt": ""}, "v2")
    bench.write({"notes.txt": "uncommitted\n"})
    return first


def test_a_task_works_on_its_commit_and_its_patch_and_receipt_fit_that(bench, server, old):
    bench.configure(workareaConfig={"hide": ["private.txt"]})
    before = git(bench.root, "status", "--porcelain")
    prompts = {"a": "echo two $(ls) $(git log --oneline --all | wc -l) >> notes.txt"}
    run = bench.run(*write_tasks(bench, prompts, a={"ref": "v2~1", "check": "auto", "receipt": True}))

    assert "lacks the object" not in run.stderr
    assert text_of(bench, "a/changes.patch").endswith(" old\n+two AGENTS.md Makefile notes.txt 1\n")
    assert result_of(bench, "a")["projectDigest"] == old
    assert "Old rules." in system_of(server.requests[0])
    assert git(bench.root, "status", "--porcelain") == before
    assert not list(bench.data_dir.glob("projects/*/contents"))
    git(bench.root, "checkout", "-qf", "v1")
    bench.run("check", "--receipt", bench.folder / "out/a/receipt.json")
    subprocess.run(["git", "apply", bench.folder / "out/a/changes.patch"], cwd=bench.root, check=True)


def test_instructions_can_come_from_another_commit_than_the_files(bench, server, old):
    command = write_tasks(bench.without_container(), {"a": "cp AGENTS.md seen"}, a={"ref": "v2"})
    bench.run(*command, "--instructions-from", "v1")
    system = system_of(server.requests[0])
    assert "Old rules." in system and "New rules." not in system
    assert "+New rules." in text_of(bench, "a/changes.patch")


def test_only_a_ref_that_has_moved_makes_its_task_stale(bench, old):
    git(bench.without_container().root, "branch", "topic", "v1")
    command = write_tasks(bench, {"a": "true", "b": "true"}, a={"ref": old}, b={"ref": "topic"})
    bench.run(*command)
    git(bench.write({"more.txt": ""}).root, "branch", "-f", "topic", "v2")
    assert [event["stale"] for event in bench.events(*command)] == [None, "project"]


def test_a_commits_settings_are_never_read_though_the_checkout_is_trusted(bench, server):
    commit(bench.without_container(), {".llmfun.yaml": "agent: {maxSteps: 1}\n"}, "v1")
    commit(bench, {".llmfun.yaml": "agent: {maxSteps: 9}\n"}, "v2")
    bench.run(*write_tasks(bench, {"a": "true\ntrue"}, a={"ref": "v1"}), "--trusted-config")


def test_a_ref_that_cannot_work_is_named_before_anything_starts(bench, server, old):
    (bench.folder / "plain").mkdir()
    more = {"b": {"ref": "v9"}, "c": {"ref": "v1", "project": "plain"}, "d": {"ref": "--all"}}
    said = bench.run(*write_tasks(bench, dict.fromkeys("abcd", "true"), **more), expect=2).stderr
    assert all(text in said for text in ("has no v9", "line 3: ref needs a git checkout", "line 4: '--all'"))
    said = bench.run(*write_tasks(bench, {"a": "true"}, a={"ref": "v1"}), "--in-place", expect=2).stderr
    assert "ref cannot be used with --in-place" in said and server.requests == []


def test_a_project_that_the_commit_lacks_is_an_error(bench, server, old):
    bench.write({"lib/a.txt": ""})
    bench.run(*write_tasks(bench, {"a": "true"}, a={"ref": "v1", "project": "project/lib"}), expect=2)
    assert "has no files in" in result_of(bench, "a")["error"] and server.requests == []
