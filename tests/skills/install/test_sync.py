"""`skills sync` and `update`, which follow a lock file that may be a stranger's."""

import os
import pty
import shutil
import sys
from types import SimpleNamespace

import pytest

from llmfun.skills.install.hashes import content_hash
from llmfun.skills.install.installed import Installed
from llmfun.skills.install.lock import Entry
from tests.support.git_server import GitServer
from tests.support.projects import commit_all, git


@pytest.fixture
def cloned(skills, repo, server, project):
    """The project as a colleague clones it: with the lock file, and without the skills."""
    skills("add", repo.url)
    shutil.rmtree(project / ".agents")
    server.requests.clear()
    return ["--yes", "--allow-net", server.host]


def publish(repo):
    (repo.folder / "skills/alpha/scripts/run.sh").write_text("#!/bin/sh\necho two \x1b[2J\n")
    return commit_all(repo.folder)


def script(project):
    return project / ".agents/skills/alpha/scripts/run.sh"


@pytest.mark.parametrize("old_protocol", [False, True])
def test_sync_installs_the_pinned_commit_after_the_branch_moved(
    skills, cloned, repo, server, project, old_protocol
):
    server.old_protocol = old_protocol
    publish(repo)
    before = (project / "skills-lock.json").read_bytes()
    assert skills("sync", *cloned).out == "Installed alpha\nInstalled beta\n"
    assert "echo one" in script(project).read_text()
    server.requests.clear()
    assert (skills("sync").out, server.requests) == ("Up to date: alpha\nUp to date: beta\n", [])
    assert (project / "skills-lock.json").read_bytes() == before


@pytest.mark.parametrize("command", ["sync", "update", "update --dry-run"])
def test_the_sources_are_shown_as_text_and_not_contacted_without_consent(
    skills, cloned, repo, server, lock, command
):
    lock({"alpha": lock()["alpha"] | {"ref": "main\n\x1b[2K\u202e"}})
    done = skills(*command.split(), *cloned[1:])
    assert (done.code, server.requests) == (6, [])
    assert f"{repo.url} at main\\n\\x1b[2K\\u202e" in done.err
    assert (f"(commit {repo.first[:12]})" in done.err) == (command == "sync")


@pytest.fixture
def answer(monkeypatch):
    """Gives the command a terminal, at which these lines are typed."""
    ours, theirs = pty.openpty()

    def type_in(*lines):
        terminal = SimpleNamespace(isatty=lambda: True, fileno=lambda: theirs, readline=iter(lines).__next__)
        monkeypatch.setattr(sys, "stdin", terminal)

    yield type_in
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize(("line", "code"), [("y\n", 0), ("\n", 6), ("", 6)])
def test_only_a_yes_at_the_terminal_is_consent(skills, cloned, project, answer, line, code):
    answer(line)
    assert (skills("sync", *cloned[1:]).code, script(project).exists()) == (code, code == 0)


@pytest.mark.parametrize("command", ["sync", "update"])
def test_a_private_address_is_not_contacted_until_it_is_allowed(skills, cloned, server, lock, command):
    by_name = server.host.replace("127.0.0.1", "localhost")
    lock({"alpha": lock()["alpha"] | {"sourceUrl": f"http://{by_name}/team/skills"}, "beta": lock()["beta"]})
    done = skills(command, "--yes")
    assert (done.code, done.err.count("private address"), server.requests) == (6, 2, [])
    assert skills(command, *cloned, "--allow-net", by_name).code == 0


@pytest.mark.parametrize("command", ["sync", "update"])
def test_no_credentials_are_sent(skills, cloned, repo, server, lock, home, monkeypatch, command):
    (home / ".netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    helper = "[credential]\nhelper = !echo username=me; echo password=hunter2; :\n"
    (home / ".gitconfig").write_text(f"{helper}[http]\nextraHeader = Authorization: hunter2\n")
    monkeypatch.setenv("GITHUB_TOKEN", "hunter2")
    lock({"alpha": lock()["alpha"] | {"sourceUrl": repo.url.replace("://", "://me:hunter2@")}})
    server.authorization = "required"
    done = skills(command, *cloned)
    assert "it is private" in done.err and "hunter2" not in done.err
    assert {request.get("Authorization") for request in server.requests} == {None}


@pytest.mark.parametrize("kind", ["local", "git", "github", "download", "node_modules"])
def test_a_local_source_is_refused_however_it_is_spelled(skills, cloned, repo, project, lock, kind):
    pins = {key: lock()["alpha"][key] for key in ("computedHash", "contentHash")}
    spellings = [repo.folder, "../served/team/skills", f"file://{repo.folder}", f"git+file://{repo.folder}"]
    for source in [*spellings, "ext::sh -c touch% ran", "--upload-pack=touch ran", "C:\\skills", "~/x"]:
        lock({"alpha": {"source": str(source), "sourceType": kind, **pins}})
        for done in (skills("sync", *cloned), skills("update", "alpha", *cloned)):
            assert (done.code, "names these sources" in done.err) == (6, False), done
    assert os.listdir(project) == ["skills-lock.json"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"contentHash": "sha256:" + "0" * 64}, "differs from the hash"),
        ({"computedHash": "0" * 64, "contentHash": None}, "differs from the hash"),
        ({"computedHash": None, "contentHash": None}, "has no hash"),
        ({"commit": "1" * 40}, "It has no commit 1111"),
        ({"commit": "main"}, "not 40 hexadecimal digits"),
        ({"skillPath": "../../SKILL.md"}, "not a plain path"),
        ({"skillPath": "\ud800/SKILL.md"}, "no skill named alpha"),
        ({"skillPath": "skills/beta/SKILL.md"}, "no skill named alpha"),
    ],
)
def test_sync_refuses_what_is_not_pinned_and_installs_the_rest(
    skills, cloned, project, lock, fields, message
):
    lock(lock() | {"alpha": lock()["alpha"] | fields})
    done = skills("sync", *cloned)
    assert (done.code, message in done.err) == (1, True), done
    assert os.listdir(project / ".agents/skills") == ["beta"]


def test_an_archive_that_changed_on_its_server_is_refused(skills, repo, server, project):
    shutil.make_archive(server.root / "bundle", "zip", repo.folder, "skills/alpha")
    skills("add", f"{server.url}/bundle.zip")
    shutil.rmtree(project / ".agents")
    (repo.folder / "skills/alpha/scripts/run.sh").chmod(0o644)
    shutil.make_archive(server.root / "bundle", "zip", repo.folder, "skills/alpha")
    assert "differs from the hash" in skills("sync", "--yes", "--allow-net", server.host).err


def test_an_entry_of_the_skills_tool_syncs_by_its_own_hash_and_update_pins_it(skills, cloned, repo, lock):
    theirs = {key: lock()["alpha"][key] for key in ("source", "sourceType", "computedHash")}
    lock({"Alpha": theirs | {"subagents": [""]}})
    assert skills("sync", *cloned).out == "Installed alpha\n"
    assert skills("update", *cloned).out == "Up to date: alpha\n"
    assert (lock()["Alpha"]["commit"], lock()["Alpha"]["subagents"]) == (repo.first, [""])


def test_their_hash_skips_links_so_it_cannot_vouch_for_a_skill_with_one(skills, cloned, repo, lock):
    lock({"alpha": {key: lock()["alpha"][key] for key in ("source", "sourceType", "computedHash")}})
    (repo.folder / "skills/alpha/more.md").symlink_to("../beta/SKILL.md")
    commit_all(repo.folder)
    assert "no hash that covers all of its files" in skills("sync", *cloned).err


def test_update_shows_the_diff_first_and_then_pins_it(skills, cloned, repo, project, lock, answer):
    skills("sync", *cloned)
    second = publish(repo)
    answer("y\n", "n\n")
    for flags, code in [([], 6), (["--dry-run", "--yes"], 0)]:
        done = skills("update", *cloned[1:], *flags)
        assert (done.code, "-echo one\n+echo two \\x1b[2J\n" in done.out) == (code, True)
        assert "echo one" in script(project).read_text()
    assert skills("update", *cloned).out.endswith("Updated alpha\nUp to date: beta\n")
    assert "echo two" in script(project).read_text()
    assert [entry["commit"] for entry in lock().values()] == [second, second]


def test_update_repairs_a_pin_whose_commit_was_rewritten(skills, cloned, repo, project):
    git(repo.folder, "commit", "--amend", "-m", "Reworded")
    git(repo.folder, "reflog", "expire", "--expire=now", "--all")
    git(repo.folder, "gc", "--prune=now")
    assert "It has no commit" in skills("sync", *cloned).err
    skills("update", *cloned)
    shutil.rmtree(project / ".agents")
    assert skills("sync", *cloned).out == "Installed alpha\nInstalled beta\n"


def test_what_a_checkout_on_windows_changes_is_named(skills, cloned, project):
    skills("sync", *cloned)
    script(project).chmod(0o644)
    assert "Its executable bits differ" in skills("sync").err
    script(project).write_bytes(script(project).read_bytes().replace(b"\n", b"\r\n"))
    assert "have become CRLF" in skills("remove", "alpha").err
    script(project).write_bytes(b"my work\r\n")
    assert "holds edits" in skills("sync").err


def test_a_lock_file_cannot_pin_what_was_never_read(skills, project, lock):
    (project / ".agents/skills").mkdir(parents=True)
    (mine := project / ".agents/skills/notes.md").write_text("my work")
    installed = Installed(SimpleNamespace(root=project))
    lock({"notes.md": {"contentHash": content_hash(installed.files(Entry("notes.md", {})))}})
    assert (skills("remove", "notes.md").code, mine.read_text()) == (6, "my work")


def test_update_stays_on_the_ref_that_was_added(skills, repo, server):
    git(repo.folder, "tag", "v1")
    skills("add", f"{repo.url}#v1", "--skill", "alpha")
    publish(repo)
    assert skills("update", "--yes", "--allow-net", server.host).out == "Up to date: alpha\n"


@pytest.mark.parametrize("command", ["sync", "update"])
def test_an_edit_is_kept_unless_forced_and_then_saved(skills, cloned, repo, project, command):
    skills("sync", *cloned)
    publish(repo)
    script(project).write_text("my work")
    assert (skills(command, *cloned).code, script(project).read_text()) == (6, "my work")
    saved = skills(command, "alpha", "--force", *cloned).out.split("saved in ")[1].strip()
    assert (project / saved / "scripts/run.sh").read_text() == "my work"
    assert script(project).read_text().startswith("#!/bin/sh")


def test_an_edit_made_while_the_question_is_open_stops_the_update(skills, cloned, repo, project, monkeypatch):
    skills("sync", *cloned)
    publish(repo)
    monkeypatch.setattr(
        "llmfun.cli.commands.skills.install._confirm",
        lambda question, yes: question.startswith("Install") and script(project).write_text("my work"),
    )
    assert "changed meanwhile" in skills("update", *cloned).err
    assert script(project).read_text() == "my work"


def test_the_hosts_proxy_is_used(skills, cloned, server, monkeypatch):
    with GitServer(server.root) as proxy:
        proxy.authorization = "refuses everything"
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        skills("sync", *cloned)
    assert ([request["Host"] for request in proxy.requests], server.requests) == ([server.host], [])
