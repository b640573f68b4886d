"""`--in-place` mounts the project itself: as its owner, and with what runs on the host read-only."""

import os
import subprocess
from dataclasses import replace

import pytest

from llmfun.environments.environment import Mount
from llmfun.errors import SandboxError
from llmfun.project.git.checkout import checkout_at
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.sandbox.docker import containers
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.in_place import as_owner, protective_mounts, worktree_mounts
from tests.support.projects import git
from tests.support.sandboxes import BASE, open_launcher, output_of


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "-m", "first")
    return folder


def in_place(project):
    return WorkareaId("project", "main", throwaway=True, mounted=project)


async def test_files_belong_to_the_owner_and_git_settings_and_data_are_out_of_reach(project):
    (project / ".llmfun.yaml").write_text("kept")
    if os.getuid() == 0:
        subprocess.run(["chown", "-R", "1001:1002", project], check=True)
    events = []
    async with open_launcher(project / "data", events.append) as launcher:
        sandbox = await launcher.open(BASE, in_place(project))
        assert await output_of(sandbox, "touch new ~/new; ls -A data; git log --format=%s") == "first\n"
        for line in ("touch .git/hooks/pre-commit", "mv .git old", "echo >> .llmfun.yaml", "rm .llmfun.yaml"):
            assert (await sandbox.run(Command(line))).exit_code != 0
    new, owner = (project / "new").stat(), project.stat()
    assert (new.st_uid, new.st_gid) == (owner.st_uid, owner.st_gid)
    assert sorted(os.listdir(project)) == [".git", ".llmfun.yaml", "data", "new"]
    assert (project / ".llmfun.yaml").read_text() == "kept"
    assert any("--in-place" in getattr(event, "text", "") for event in events)


async def test_git_reads_a_worktree_but_cannot_write_to_its_repository(project, tmp_path):
    git(project, "worktree", "add", tmp_path / "tree")
    async with open_launcher(tmp_path / "data") as launcher:
        sandbox = await launcher.open(BASE, in_place(tmp_path / "tree"))
        assert await output_of(sandbox, "git log --format=%s") == "first\n"
        assert "Read-only" in (await sandbox.run(Command("git branch other"))).stderr


async def test_an_engine_that_mounts_another_folder_is_noticed(project, tmp_path, monkeypatch):
    """An engine on another machine finds its own folder at the project's path."""
    (other := tmp_path / "other").mkdir()
    mount = containers.Containers._mount
    monkeypatch.setattr(
        containers.Containers, "_mount", lambda *given: {**mount(*given), "Source": str(other)}
    )
    async with open_launcher(tmp_path / "data") as launcher:
        with pytest.raises(SandboxError, match="another folder than the project"):
            await launcher.open(BASE, in_place(project))
    assert os.listdir(project) == [".git"]


def test_a_project_cannot_have_other_host_files_mounted(project, tmp_path):
    git(project, "worktree", "add", tmp_path / "tree")
    (hostile := tmp_path / "hostile").mkdir()
    (hostile / ".llmfun.yaml").symlink_to(project / ".git" / "config")
    (hostile / ".git").write_text(f"gitdir: {project}/.git/worktrees/tree\n")
    assert worktree_mounts(hostile) == []
    assert [mount.target for mount in protective_mounts(hostile, "/workarea")] == ["/workarea/.git"]


def test_only_a_linked_worktrees_repository_outside_the_project_is_mounted(project, tmp_path):
    git(project, "worktree", "add", tree := tmp_path / "tree")
    assert worktree_mounts(tree) == [Mount(str(project / ".git"), str(project / ".git"), read_only=True)]
    (tree / ".git").write_text("gitdir: ../project/.git/worktrees/tree\n")
    assert worktree_mounts(tree) == [Mount(str(project / ".git"), "/project/.git", read_only=True)]
    git(tmp_path, "init", "--separate-git-dir", tmp_path / "apart.git", apart := tmp_path / "apart")
    git(apart, "config", "core.worktree", apart)
    git(tmp_path, "clone", "--bare", project, tmp_path / "bare")
    git(tmp_path / "bare", "worktree", "add", outer := tmp_path / "outer")
    (tmp_path / "bare").rename(outer / "bare")
    (outer / ".git").write_text("gitdir: bare/worktrees/outer\n")
    assert checkout_at(apart) and checkout_at(outer)
    assert worktree_mounts(project) == worktree_mounts(apart) == worktree_mounts(outer) == []


@pytest.mark.parametrize("form", ["link", "blank line", "NUL", "oversized"])
def test_a_back_pointer_that_git_did_not_write_gets_nothing_mounted(project, tmp_path, form):
    git(project, "worktree", "add", tree := tmp_path / "tree")
    back = project / ".git/worktrees/tree/gitdir"
    line = back.read_text().strip()
    if form == "link":
        back.symlink_to(back.rename(back.with_name("elsewhere")))
    else:
        back.write_text({"blank line": f"\n{line}", "NUL": f"{line}\0x", "oversized": line.ljust(5000)}[form])
    assert worktree_mounts(tree) == []


async def test_a_project_that_the_engine_cannot_see_is_named(project, tmp_path, monkeypatch):
    mount, elsewhere = containers.Containers._mount, {"Source": f"{project}-elsewhere"}
    monkeypatch.setattr(containers.Containers, "_mount", lambda *given: mount(*given) | elsewhere)
    async with open_launcher(tmp_path / "data") as launcher:
        with pytest.raises(SandboxError, match=f"needs the engine to see {project},"):
            await launcher.open(BASE, in_place(project))
    assert os.listdir(project) == [".git"]


def test_a_rootless_engine_gets_the_user_that_maps_to_the_owner(project):
    docker = replace(Engine().facts, name="Docker", rootless=True)
    assert as_owner(BASE.options, project, docker) == replace(BASE.options, user="0:0")
    assert as_owner(BASE.options, project, replace(docker, name="Podman")).user_namespace == "keep-id"
