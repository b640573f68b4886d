"""A repository's settings and its git folder are found as git finds them, but never outside it."""

from llmfun.project.git.checkout import checkout_at
from tests.support.projects import Link, commit, git, write_tree


def test_settings_are_read_as_git_reads_them(root):
    text = (
        '\ufeff# A comment\r\n[User] name = "  A \\"B\\" "  C ; said\r\n[core]\nbare = false\nflag\n'
        '[Remote "Up.stream"]\n\turl = one\\\n two#three\n[old.Style]\nkey=\n[include]\npath = more\n'
    )
    write_tree(commit(root, {"a": ""}), {".git/config": text, ".git/more": "[a]\nb = c\\td\n"})
    listed = git(root, "config", "--local", "--includes", "--list", "-z").replace("flag\0", "flag\ntrue\0")
    settings = checkout_at(root).config().untrusted().settings
    assert "".join(f"{key}\n{value}\0" for key, value, _ in settings) == listed


def test_a_repository_includes_no_file_from_outside_and_the_user_may(root, tmp_path, monkeypatch):
    outside = "[user]\nname = Outside\n"
    write_tree(tmp_path, {"outside": outside, "own": f'[includeIf "gitdir:{root}/"]\npath = outside\n'})
    includes = f"[include]\npath = {tmp_path}/outside\npath = link\npath = config\npath = config\n"
    write_tree(commit(root, {"a": ""}), {".git/config": includes, ".git/link": Link(f"{tmp_path}/outside")})
    assert checkout_at(root).config().get("user.name") != "Outside"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "own"))
    assert checkout_at(root).config().find("user.name") == ("user.name", "Outside", True)


def test_a_separate_git_dir_is_followed_only_from_its_own_checkout(root, tmp_path):
    git(commit(root, {"a": "1\n"}), "init", "-q", f"--separate-git-dir={tmp_path / 'store'}")
    assert checkout_at(root).tracked() == ["a"]
    stranger = write_tree(tmp_path / "stranger", {"a": "1\n", ".git": (root / ".git").read_text()})
    assert checkout_at(stranger) is None
