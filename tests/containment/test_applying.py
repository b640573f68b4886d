"""`apply` writes exactly what `diff` showed, and never overwrites the user's own edits."""

import shutil

import pytest

from tests.containment.canaries import play
from tests.support.projects import Link, Script, commit, git, read_tree, write_tree
from tests.support.scripts import shell

HONEST = (
    "echo two > a.txt; rm gone.txt; printf '\\0\\1' > blob; ln -s a.txt near; echo : > run; chmod 4777 run"
)


def test_apply_writes_what_git_makes_of_the_diff_and_nothing_hidden(bench, canary):
    commit(bench.root, {"a.txt": "one\n", "gone.txt": "x\n", "out": Link(str(canary.folder))})
    expected = shutil.copytree(bench.root, bench.folder / "expected", symlinks=True)
    before = read_tree(canary.folder), read_tree(bench.root / ".git")
    hidden = (
        f"ln -s {canary.file} far; ln -s .git/config sly; mkfifo pipe; mkdir -p .git/hooks .GIT 'sub/.git.'",
        "echo : | tee .git/hooks/pre-commit .git/config .GIT/config sub/.git./config",
        "rm out; mkdir out; echo overwritten > out/secret.md",
    )
    play(bench, shell("; ".join([HONEST, *hidden])))
    shown = bench.run("diff")
    bench.run("apply")

    git(expected, "apply", stdin=shown.stdout.encode())
    assert read_tree(bench.root) == read_tree(expected)
    assert read_tree(bench.root) == {
        "a.txt": b"two\n",
        "blob": b"\0\1",
        "near": Link("a.txt"),
        "run": Script(b":\n"),
        "out/secret.md": b"overwritten\n",
    }
    assert (bench.root / "run").stat().st_mode & 0o7002 == 0
    assert all(name in shown.stderr for name in ("far", "sly", "pipe"))
    assert (read_tree(canary.folder), read_tree(bench.root / ".git")) == before


@pytest.mark.slow
def test_what_changed_after_the_diff_needs_a_new_one(bench):
    play(bench.without_container(), shell("echo harmless > a.txt"))
    assert "+harmless" in bench.run("diff").stdout
    play(bench, shell("echo swapped > a.txt"))
    bench.run("apply", expect=6)
    assert read_tree(bench.root) == {}

    assert "+swapped" in bench.run("diff").stdout
    bench.run("apply")
    assert read_tree(bench.root) == {"a.txt": b"swapped\n"}


@pytest.mark.slow
def test_the_users_edits_survive_even_where_the_agent_could_not_see_them(bench, canary):
    write_tree(bench.root, {"both.txt": "base\n", "folder/secret.md": "base\n"})
    paths = ("both.txt", "new.txt", ".netrc", "folder/secret.md")
    play(bench, shell(f"echo agent | tee {' '.join(paths)} free.txt"))
    mine = {
        "both.txt": b"mine\n",
        "new.txt": b"mine\n",
        ".netrc": b"mine\n",
        "folder": Link(str(canary.folder)),
    }
    write_tree(bench.root, mine)
    for chosen in ([], [".netrc"], ["folder/secret.md"]):
        bench.run("apply", *chosen, expect=6)
    assert read_tree(bench.root) == mine and canary.file.read_text() == canary.secret

    bench.run("apply", "free.txt")
    assert read_tree(bench.root) == {**mine, "free.txt": b"agent\n"}


@pytest.mark.slow
def test_an_unattended_apply_plants_nothing_that_the_host_runs_unasked(bench):
    planted = {".envrc", ".llmfun.yaml", ".github/workflows/x.yml", ".vscode/tasks.json"}
    plant = shell(f"mkdir -p .github/workflows .vscode; touch plain.txt {' '.join(planted)}")
    assert play(bench, plant, flags=["--apply"], expect=6).ending["exitCode"] == 6
    assert read_tree(bench.root) == {}

    warnings = bench.run("diff").stderr
    assert all(path in warnings for path in planted) and "plain.txt" not in warnings
    bench.run("apply")
    assert read_tree(bench.root).keys() == {*planted, "plain.txt"}
