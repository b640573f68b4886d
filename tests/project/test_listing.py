import os

import pytest

from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.project.git.checkout import checkout_at
from llmfun.project.listing import list_files
from llmfun.project.root import Project
from tests.support.projects import Link, commit, git, write_tree


def listing(root, **settings):
    return list_files(root, Config.model_validate({"workarea_config": settings}))


def test_tracked_files_go_in_whatever_they_look_like_and_untracked_secrets_do_not(root):
    commit(root, {".gitignore": "*.log\nbuild/\n", "build/kept.c": "", "test.pem": "", "a.py": ""})
    write_tree(
        root, {"new.py": "", "x.log": "", "build/x.o": "", "node_modules/m.js": "", ".env.example": ""}
    )
    write_tree(root, {".env": "", "deploy/ID_RSA": "", ".ssh/config": ""})
    found = listing(root)
    assert set(found.files) == {".gitignore", "build/kept.c", "test.pem", "a.py", "new.py", ".env.example"}
    assert set(found.withheld) == {".env", "deploy/ID_RSA", ".ssh/"}


def test_settings_hide_tracked_files_and_include_ignored_ones(root):
    commit(root, {".gitignore": "out/\n", "private/plan.txt": ""})
    write_tree(root, {".env": "", "out/gen/api.py": "", "out/gen/junk": "", "out/other": ""})
    found = listing(root, hide="private/", include=[".env", "out/gen/api.py"])
    assert set(found.files) == {".gitignore", ".env", "out/gen/api.py"}
    assert found.hides_tracked


def test_links_are_not_followed_and_special_or_huge_files_are_listed_as_withheld(root, tmp_path):
    write_tree(tmp_path / "outside", {"canary": ""})
    write_tree(root, {"out": Link(str(tmp_path / "outside")), "big": bytes((1 << 20) + 1)})
    os.mkfifo(root / "pipe")
    os.mkfifo(root / ".gitignore")
    found = listing(root, max_file_mb=1)
    assert set(found.files) == {"out"}
    assert set(found.withheld) == {"big", "pipe", ".gitignore"}


def test_the_data_folder_never_goes_in(root):
    write_tree(root, {"a": "", "state/projects/x": ""})
    assert set(list_files(root, Config(data_dir=root / "state")).files) == {"a"}


@pytest.mark.parametrize(
    ("settings", "key"), [({"max_project_mb": 1}, "maxProjectMb"), ({"max_files": 2}, "maxFiles")]
)
def test_too_large_a_project_is_refused_with_its_largest_folders(root, settings, key):
    write_tree(root, {"a.py": "", **{f"assets/{number}": bytes(400_000) for number in range(4)}})
    with pytest.raises(UsageError, match=f"largest folders: assets/ .*{key}"):
        listing(root, **settings)


def test_ignore_files_outside_a_subfolder_apply_to_it(root, home):
    commit(root, {".gitignore": "/app/out\n", "app/kept.tmp": ""})
    write_tree(
        root,
        {".git/info/exclude": "*.tmp\r\n", "app/out": "", "app/x.tmp": "", "app/x.bak": "", "app/new": ""},
    )
    write_tree(home, {"config/git/ignore": "\ufeff*.bak\n"})
    assert set(listing(root / "app").files) == {"kept.tmp", "new"}


@pytest.mark.parametrize("option", ["--index-version=2", "--index-version=4", "--split-index"])
@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_every_index_format_is_read(root, option, object_format):
    git(root, "init", "-q", f"--object-format={object_format}")
    paths = {"a", "deep/" + "n" * 200, "deep/other", "z\udcff"}
    commit(root, dict.fromkeys(paths, ""))
    git(root, "update-index", "--skip-worktree", "a")
    git(root, "update-index", option)
    assert set(checkout_at(root).tracked()) - {""} == paths


def test_a_damaged_index_makes_files_untracked_so_secrets_stay_out(root):
    commit(root, {"a.pem": "", "b": ""})
    (root / ".git/index").write_bytes((root / ".git/index").read_bytes()[:40])
    assert set(listing(root).files) == {"b"}


def test_a_git_pointer_is_followed_only_if_it_points_back(root, tmp_path):
    other = commit(tmp_path / "other", {"a": ""})
    git(other, "worktree", "add", "-q", "-b", "side", tmp_path / "linked")
    assert Project(tmp_path / "linked", tmp_path).branch() == "side"
    for pointer in (f"gitdir: {other}/.git", f"gitdir: {other}/.git/worktrees/linked", Link(f"{other}/.git")):
        assert checkout_at(write_tree(root, {".git": pointer})) is None


def test_the_branch_is_none_when_detached_and_found_from_a_subfolder(root, data_dir):
    commit(root, {"src/a": ""})
    git(root, "checkout", "-qb", "feature/x")
    assert Project(root / "src", data_dir).branch() == "feature/x"
    git(root, "checkout", "-q", "--detach")
    assert Project(root, data_dir).branch() is None
