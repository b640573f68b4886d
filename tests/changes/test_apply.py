import os

import pytest

from llmfun.changes.applying.apply import ApplyJournal
from llmfun.changes.reviewing.render import file_lines, note_lines, stat_lines
from llmfun.errors import ApplyRefused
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


def refused(changes, match, paths=(), **options):
    before = read_tree(changes.project.root)
    with pytest.raises(ApplyRefused, match=match):
        changes.apply(paths, **options)
    assert read_tree(changes.project.root) == before


def test_named_paths_are_applied_and_the_rest_waits(start, root):
    changes = start({"a": "1", "old/deep/b": "1"})
    agent_edits(changes, {"a": "2", "old/deep/b": None, "new/c": "3"})
    assert [file.path for file in changes.apply(["old", "new/c"])] == ["new/c", "old/deep/b"]
    assert sorted(os.listdir(root)) == ["a", "new"]
    assert changes.changed_paths() == ("a",)


def test_permissions_are_kept_and_new_files_follow_the_umask(start, root):
    changes = start({"private": "1", "tool": "1"})
    (root / "private").chmod(0o600)
    (root / "tool").chmod(0o640)
    agent_edits(changes, {"private": "2", "tool": Script(b"1"), "new": "3"})
    previous = os.umask(0o027)
    try:
        changes.apply()
    finally:
        os.umask(previous)
    assert [(root / name).stat().st_mode & 0o777 for name in ("private", "tool", "new")] == [
        0o600,
        0o750,
        0o640,
    ]


def test_a_hard_link_to_a_file_outside_is_not_written_through(start, root, tmp_path):
    changes = start({"a": "canary"})
    os.link(root / "a", tmp_path / "outside")
    agent_edits(changes, {"a": "new"})
    changes.apply()
    assert (tmp_path / "outside").read_text() == "canary"


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"../escape": "x"}, "not a plain path"),
        ({".git/hooks/pre-commit": "x"}, "spelling of .git"),
        ({"sub/.GiT/config": "x"}, "spelling of .git"),
        ({".g\u200cit/config": "x"}, "spelling of .git"),
        ({"GIT~1/config": "x"}, "spelling of .git"),
        ({".git. /config": "x"}, "spelling of .git"),
        ({".env": "x"}, "something of that name"),
        ({"readme": "x"}, "only in case"),
        ({"DOCS/new": "x"}, "only in case"),
        ({"Way": Link("docs"), "way/x": "x"}, "only in case"),
        ({"node_modules/x": "x"}, "is a link"),
        ({"docs/a": None, "docs": "x"}, "something of that name"),
        ({"link": Link("../outside")}, "leads outside"),
        ({"link": Link("node_modules/canary")}, "leads outside"),
        ({"link": Link(".git/config")}, "leads outside"),
    ],
)
def test_one_unsafe_path_stops_the_whole_apply(start, tmp_path, edit, reason):
    outside = write_tree(tmp_path / "outside", {"canary": "x"})
    changes = start(
        {"README": "", ".env": "", "docs/a": "", "docs/a.pyc": "", "node_modules": Link(str(outside))}
    )
    agent_edits(changes, {"fine": "x", **edit})
    refused(changes, reason)
    assert os.listdir(outside) == ["canary"]


def test_a_rename_that_changes_only_case_is_applied(start, root):
    changes = start({"readme": "1", "docs/a": "2"})
    agent_edits(changes, {"readme": None, "README": "1", "docs/a": None, "Docs/a": "2"})
    changes.apply()
    assert read_tree(root) == {"README": b"1", "Docs/a": b"2"}


def test_an_edit_made_while_apply_is_staging_is_not_overwritten(start, root, monkeypatch):
    changes = start({"a": "old", "b": "old"})
    agent_edits(changes, {"a": "agent", "b": "agent"})
    stage = ApplyJournal._stage_file
    monkeypatch.setattr(
        ApplyJournal, "_stage_file", lambda *args: (stage(*args), (root / "b").write_text("user"))
    )
    with pytest.raises(ApplyRefused, match="b: it has changed"):
        changes.apply()
    assert read_tree(root) == {"a": b"old", "b": b"user"}


def test_a_conflict_blocks_apply_but_not_of_other_paths(start, root):
    changes = start({"a": "old\n"})
    agent_edits(changes, {"a": "agent\n", "b": "x"})
    write_tree(root, {"a": "user\n"})
    refused(changes, "conflict")
    changes.apply(["b"])
    assert read_tree(root) == {"a": b"user\n", "b": b"x"}


def test_apply_is_held_to_what_diff_showed(start, root, data_dir):
    changes = start({})
    agent_edits(changes, {"a": "1", "b": "1"})
    changes.diff(["a"])
    refused(changes, "did not show these changes to b")
    changes.diff(["b"])
    agent_edits(changes, {"a": "2"})
    refused(changes, "did not show these changes to a")
    open_changes(root, data_dir, "two").diff()
    refused(changes, "another chat session")
    changes.diff()
    changes.discard(["b"])
    changes.apply()
    agent_edits(changes, {"c": "1"})
    changes.apply()
    assert read_tree(root) == {"a": b"2", "c": b"1"}


@pytest.mark.parametrize(
    "edit",
    [
        {".llmfun.yaml": ""},
        {"sub/.ENVRC": ""},
        {".husky/x": ""},
        {".vscode/tasks.json": ""},
        {".github/workflows/ci.yml": ""},
        {".github": Link("other")},
        {"setup.py": ""},
        {"bare/HEAD": ""},
        {"package.json": '{"scripts": {"postinstall": "x"}}'},
        {"package.json": "[not json"},
        {"pyproject.toml": "[build-system]\nbackend-path = ['.']\n"},
    ],
)
def test_files_that_run_on_the_host_are_called_out_and_need_a_review(start, edit):
    changes = start({"package.json": "{}"})
    agent_edits(changes, edit)
    refused(changes, "need a look", unattended=True)
    assert next(iter(edit)) in "".join(line.text for line in note_lines(changes.diff()))
    assert changes.apply()


def test_an_unattended_apply_takes_only_this_runs_changes(start, root, data_dir):
    changes = start({"package.json": "{}"})
    agent_edits(changes, {"package.json": '{"version": "2"}'})
    assert changes.apply(unattended=True)
    agent_edits(changes, {"left": "x"})
    later = open_changes(root, data_dir)
    later.begin_work(2)
    refused(later, "earlier runs left changes to left", unattended=True)


def test_escape_codes_never_reach_the_terminal_and_the_patch_still_applies(start, root):
    changes = start({"a": "plain\n"})
    hostile = {"a": b"plain\n\x1b[2Jvisible\rover\xc2\x9b\n", "\x1b]0;x\x07\nname\u202e": b"\x1b[8m"}
    agent_edits(changes, hostile)
    found = changes.diff()
    lines = [*stat_lines(found.files), *(line for file in found.files for line in file_lines(file))]
    for text in ("".join(line.text for line in lines), found.patch().decode().replace("\n", "")):
        assert text.isprintable()
        assert r"+\x1b[2Jvisible\rover" in text
    git(root, "apply", stdin=found.patch())
    assert read_tree(root) == hostile


def test_a_change_of_line_endings_is_visible(start):
    changes = start({"a": "x\n"})
    agent_edits(changes, {"a": "x\r\n"})
    assert [line.text for line in file_lines(changes.diff().files[0])][-2:] == ["-x", r"+x\r"]


def test_unattended_apply_refuses_after_a_branch_switch(root, data_dir):
    changes = open_changes(commit(root, {"f": "old\n"}), data_dir)
    changes.begin_work(1)
    agent_edits(changes, {"f": "new\n"})
    git(root, "switch", "-qc", "other")
    with pytest.raises(ApplyRefused, match="from trunk to other"):
        changes.apply(unattended=True)
    git(root, "switch", "-q", "trunk")
    commit(root, {"unrelated": "x"})
    assert [file.path for file in changes.apply(unattended=True)] == ["f"]


def test_after_one_diff_a_called_out_file_needs_a_diff_that_showed_it(start, root):
    changes = start({"f": "old\n"})
    agent_edits(changes, {"f": "new\n"})
    changes.diff()
    changes.apply()
    agent_edits(changes, {".envrc": "run\n"})
    with pytest.raises(ApplyRefused, match=r"no diff has shown the changes to \.envrc"):
        changes.apply()
    changes.diff()
    changes.apply()
    assert read_tree(root) == {"f": b"new\n", ".envrc": b"run\n"}


def test_a_refusal_after_undo_names_the_new_edits_and_not_the_undone_ones(start):
    changes = start({})
    agent_edits(changes, {"undone": "x"})
    changes.diff()
    changes.undo(1)
    changes.begin_work(2)
    agent_edits(changes, {"fresh": "x"})
    with pytest.raises(ApplyRefused, match=r"changes to fresh\. "):
        changes.apply()
