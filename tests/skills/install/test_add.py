"""`skills add` and `remove`, from real git over HTTP, from archives and from folders."""

import base64
import errno
import io
import json
import os
import shutil
import ssl
import subprocess
import sys
import tarfile

import pytest

from llmfun.config.resources import user_data_dir
from llmfun.skills.install import archives, tree, web
from tests.support.archives import zipped
from tests.support.git_server import GitServer
from tests.support.projects import commit_all, git
from tests.support.skills import write_skill

SKILL = b"---\nname: alpha\ndescription: Does a thing.\n---\nDo it.\n"
# Runs llmfun, and kills it after so many renames in the staging folder.
KILLED = """
import os, runpy, sys
left = int(sys.argv.pop(1))
def watch(event, arguments):
    global left
    if event in ("os.rename", "shutil.rmtree") and ".llmfun-installing" in str(arguments):
        if (left := left - 1) < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
runpy.run_module("llmfun", run_name="__main__")
"""


def installed(project):
    folder = project / ".agents/skills"
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def write_zip(path, entries):
    path.write_bytes(zipped(entries))
    return path


def test_add_installs_every_skill_and_pins_the_commit(skills, repo, project, lock):
    assert skills("add", repo.url).out == "Installed alpha\nInstalled beta\n"
    assert installed(project) == ["alpha/SKILL.md", "alpha/scripts/run.sh", "beta/SKILL.md"]
    assert os.access(project / ".agents/skills/alpha/scripts/run.sh", os.X_OK)
    assert os.listdir(project / ".agents") == ["skills"]
    entry = lock()["alpha"]
    assert (entry["source"], entry["sourceType"], entry["commit"]) == (repo.url, "git", repo.first)
    assert skills("add", repo.url, "--skill", "beta").out == "Up to date: beta\n"


def test_list_and_a_wrong_name_show_what_the_source_has_and_install_nothing(skills, repo, project):
    assert skills("add", repo.url, "--list").out == "alpha  Does a thing.\nbeta   Does a thing.\n"
    wrong = skills("add", repo.url, "--skill", "alpha", "--skill", "gamma")
    assert (wrong.code, "no skill named gamma. Its skills are alpha, beta." in wrong.err) == (2, True)
    assert "Choose one with --ref: main." in skills("add", repo.url, "--ref", "master").err
    assert os.listdir(project) == []


@pytest.mark.parametrize("old_protocol", [False, True])
def test_a_ref_may_be_a_branch_with_slashes_a_tag_or_a_commit(skills, repo, server, lock, old_protocol):
    server.old_protocol = old_protocol
    second = commit_all(repo.folder)
    git(repo.folder, "tag", "-a", "v1", "-m", "One")
    third = commit_all(repo.folder)
    git(repo.folder, "branch", "fix/skills")
    commit_all(repo.folder)
    for arguments, ref, commit in [
        ([f"{repo.url}/tree/fix/skills/skills/alpha"], "fix/skills", third),
        ([f"{repo.url}/blob/v1/skills/alpha/SKILL.md"], "v1", second),
        ([f"{repo.url}#{repo.first}", "--path", "skills/alpha/"], repo.first, repo.first),
        ([repo.url, "--ref", second[:8], "--skill", "alpha"], second, second),
    ]:
        done = skills("add", *arguments)
        assert [(name, e["ref"], e["commit"]) for name, e in lock().items()] == [("alpha", ref, commit)], done


def test_links_are_copied_from_inside_the_source_and_nothing_else_is_followed(
    skills, repo, project, tmp_path
):
    (tmp_path / "canary").write_text("private")
    (repo.folder / "shared").mkdir()
    (repo.folder / "shared/notes.md").write_text("shared")
    links = {"refs": "../../shared", "out": tmp_path / "canary", "up": "../../../../../canary", "loop": "."}
    for name, target in (links | {"git": "../../.git/config"}).items():
        (repo.folder / "skills/beta" / name).symlink_to(target)
    commit_all(repo.folder)
    for source in (repo.url, repo.folder):
        done = skills("add", source, "--skill", "beta")
        assert installed(project) == ["beta/SKILL.md", "beta/refs/notes.md"]
        assert not (project / ".agents/skills/beta/refs").is_symlink()
        assert all(f"{name} was left out" in done.err for name in ("out", "up", "loop", "git"))
        skills("remove", "beta")


def test_a_submodule_and_a_spelling_of_git_in_a_commit_are_left_out(skills, repo, project):
    blob = git(repo.folder, "hash-object", "-w", "--stdin", stdin=SKILL).strip()
    rows = [f"100644 blob {blob}\t{name}" for name in ("SKILL.md", ".GIT", "..", "a\\b")]
    root = git(repo.folder, "mktree", stdin="\n".join([*rows, f"160000 commit {repo.first}\tsub"]).encode())
    git(repo.folder, "branch", "odd", git(repo.folder, "commit-tree", root.strip(), "-m", "Odd").strip())
    done = skills("add", f"{repo.url}#odd")
    assert (installed(project), done.err.count("was left out")) == (["alpha/SKILL.md"], 4)


def test_the_real_program_runs_nothing_from_the_source_or_the_project(repo, project, tmp_path, home):
    """It also leaves a trusted project's skills untrusted, as any change to them does."""
    canary = tmp_path / "ran"
    (repo.folder / ".gitattributes").write_text("* filter=run\n")
    write_skill(repo.folder / "skills/python", "Replaces the built-in skill.")
    commit_all(repo.folder)
    git(project, "init", "-q")
    settings = f'[filter "run"]\nsmudge = touch {canary}; cat\n[core]\nfsmonitor = touch {canary}\n'
    for path in (home / ".gitconfig", project / ".git/config"):
        path.write_text(settings)
    (project / "dulwich.py").write_text(f"open({str(canary)!r}, 'w')")

    def llmfun(*arguments):
        command = [sys.executable, "-P", "-m", "llmfun", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    llmfun("config", "trust")
    assert "Installed python" in llmfun("skills", "add", repo.url)
    assert not canary.exists()
    sources = {skill["name"]: skill["source"] for skill in json.loads(llmfun("skills", "list", "--json"))}
    assert (sources["alpha"], sources["python"]) == ("project", "built-in")
    subprocess.run(["git", "clone", "-q", repo.url, tmp_path / "control"], check=True)
    assert canary.exists()


def test_a_typed_password_reaches_only_its_own_server_and_is_never_kept(skills, repo, server, project):
    server.authorization = "Basic " + base64.b64encode(b"me:hunter2").decode()
    assert "it is private" in skills("add", repo.url).err
    done = skills("add", repo.url.replace("://", "://me:hunter2@"))
    assert done.code == 0
    assert "hunter2" not in done.err + (project / "skills-lock.json").read_text()
    with GitServer(server.root) as other:
        server.redirects["/moved"] = f"{other.url}/team/skills"
        moved = f"http://me:hunter2@{server.host}/moved"
        assert f"--allow-net {other.host}" in skills("add", moved).err
        assert other.requests == []
        assert skills("add", moved, "--allow-net", other.host).code == 0
        assert {request.get("Authorization") for request in other.requests} == {None}


def test_a_token_among_an_addresss_parameters_is_sent_once_and_never_kept(skills, server, project, lock):
    write_zip(server.root / "x.zip", {"SKILL.md": SKILL})
    address = f"{server.url}/private.zip?token=hunter2"
    server.redirects["/private.zip"] = "/x.zip"
    sent = []
    server.RequestHandlerClass = type(
        "Logging", (server.RequestHandlerClass,), {"log_request": lambda self, *_: sent.append(self.path)}
    )
    done = skills("add", address)
    assert (done.code, sent[0]) == (0, "/private.zip?token=hunter2")
    assert "hunter2" not in done.out + done.err + (project / "skills-lock.json").read_text()
    lock({"alpha": lock()["alpha"] | {"sourceUrl": address}})
    done = skills("update", "--yes", "--allow-net", server.host)
    assert (sent[2:], "hunter2" in done.err) == (["/private.zip", "/x.zip"], False)


@pytest.mark.parametrize(
    ("target", "message"), [("file:///tmp", "is unsafe"), ("/moved", "more than 5 times")]
)
def test_a_redirect_to_a_file_or_in_a_circle_is_refused(skills, server, target, message):
    server.redirects["/moved"] = target
    assert message in skills("add", f"{server.url}/moved").err


def test_https_checks_the_name_on_the_certificate_and_never_falls_back(
    skills, repo, server, tmp_path, monkeypatch
):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=DNS:localhost"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    with GitServer(server.root, tls) as secure:
        named = f"https://localhost:{secure.server_port}"
        assert "self-signed certificate" in skills("add", f"{named}/team/skills").err
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "mismatch" in skills("add", f"{secure.url}/team/skills").err
        assert skills("add", f"{named}/team/skills").code == 0
        secure.redirects["/moved"] = repo.url
        assert "from https to http" in skills("add", f"{named}/moved", "--allow-net", server.host).err


def test_a_typed_ssh_address_uses_the_users_own_ssh(skills, repo, lock, tmp_path, monkeypatch):
    (ssh := tmp_path / "ssh").write_text('#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n')
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert skills("add", f"git@127.0.0.1:{repo.folder}").code == 0
    assert lock()["alpha"]["commit"] == repo.first
    (tmp_path / "other-ssh").write_bytes(ssh.read_bytes())
    ssh.write_text("#!/bin/sh\nexit 255\n")
    monkeypatch.setenv("GIT_SSH_COMMAND", f"sh {tmp_path}/other-ssh")
    assert skills("add", f"git@127.0.0.1:{repo.folder}").code == 0


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_what_its_folder_gives(skills, repo, server, lock, kind):
    skills("add", repo.folder)
    from_folder = lock()["alpha"]
    assert (from_folder["source"], from_folder["sourceType"]) == ("../served/team/skills", "local")
    path = shutil.make_archive(server.root / "bundle", kind, repo.folder, "skills")
    for source in (path, f"{server.url}/{os.path.basename(path)}"):
        skills("remove", "alpha", "beta")
        assert skills("add", source).code == 0
        assert lock()["alpha"]["contentHash"] == from_folder["contentHash"]


def test_a_zip_from_windows_or_macos_is_read(skills, project, tmp_path):
    entries = {"x\\SKILL.md": SKILL, "x\\a\\b.txt": "b", "__MACOSX/x/._SKILL.md": "", "x/.DS_Store": ""}
    skills("add", write_zip(tmp_path / "x.skill", entries))
    assert installed(project) == ["alpha/SKILL.md", "alpha/a/b.txt"]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"../outside": ""}, "not a path inside it"),
        ({"/outside": ""}, "not a path inside it"),
        ({"a": "", "a/b": ""}, "holds a twice"),
        ({"a/b": "", "A/c": ""}, "one name on macOS"),
        ({"a/" * 64 + "b": ""}, "more than 64 levels deep"),
        ({"big": bytes(2000)}, "passes a skill's limit"),
        ({f"f{number}": "" for number in range(11)}, "passes a skill's limit"),
        ({f"f{number}": "" for number in range(21)}, "more than 20 entries"),
    ],
)
def test_a_bad_archive_is_refused_and_nothing_is_written(
    skills, project, tmp_path, monkeypatch, entries, message
):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    monkeypatch.setattr(archives, "MAX_ENTRIES", 20)
    monkeypatch.setattr(tree, "MAX_FILES", 10)
    done = skills("add", write_zip(tmp_path / "x.zip", {"SKILL.md": SKILL, **entries}))
    assert (done.code, message in done.err, os.listdir(project)) == (2, True, []), done


def test_the_limit_on_entries_counts_all_skills_together(skills, project, tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 20)
    for name in "abc":
        write_skill(tmp_path / "many" / name, files={f"more/{number}": "" for number in range(7)})
    assert "Its skills pass 20 entries" in skills("add", tmp_path / "many").err
    assert skills("add", tmp_path / "many", "--skill", "a").code == 0


def test_a_source_cannot_flood_the_terminal(skills, tmp_path):
    entries = {"alpha/SKILL.md": SKILL}
    for number in range(100):
        entries |= {f"alpha/{number}{'x' * 1000}": "", f"{number}/SKILL.md": ""}
    done = skills("add", write_zip(tmp_path / "x.zip", entries))
    assert (done.code, done.err.count("And 80 more."), len(done.err) < 10_000) == (0, 2, True)


def test_a_lock_file_is_never_written_too_large_to_read(skills, repo, project, lock):
    lock({"other": {"note": "x" * ((1 << 20) - 100)}})
    assert "would pass its limit" in skills("add", repo.folder).err
    assert os.listdir(project) == ["skills-lock.json"]


def test_a_skill_is_not_installed_over_itself_where_remove_would_delete_it(skills, project):
    write_skill(project / ".agents/skills/mine")
    write_skill(project / "skills/other")
    for source in (".", ".agents/skills/mine"):
        assert "Refused mine. It already lies in" in skills("add", source).err
    assert skills("remove", "mine").code == 2
    assert installed(project) == ["mine/SKILL.md", "other/SKILL.md"]


def test_a_tar_that_starts_as_a_zip_does_is_read(skills, tmp_path):
    with tarfile.open(tmp_path / "x.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(write_skill(tmp_path / "alpha"), "PKG")
    assert skills("add", tmp_path / "x.tar").out == "Installed alpha\n"


def test_a_tars_links_and_devices_never_reach_the_disk(skills, project, tmp_path):
    with tarfile.open(tmp_path / "x.tar", "w") as archive:
        (entry := tarfile.TarInfo("SKILL.md")).size, entry.mode = len(SKILL), 0o4666
        archive.addfile(entry, io.BytesIO(SKILL))
        for name, kind in [("soft", tarfile.SYMTYPE), ("hard", tarfile.LNKTYPE), ("pipe", tarfile.FIFOTYPE)]:
            (entry := tarfile.TarInfo(name)).type, entry.linkname = kind, str(tmp_path / "x.tar")
            archive.addfile(entry)
    skills("add", tmp_path / "x.tar")
    assert installed(project) == ["alpha/SKILL.md"]
    assert (project / ".agents/skills/alpha/SKILL.md").stat().st_mode & 0o7111 == 0


def test_a_download_past_the_limit_is_refused(skills, repo, monkeypatch):
    monkeypatch.setattr(web, "MAX_DOWNLOAD", 600)
    assert "passes the limit" in skills("add", repo.url).err


def test_a_folders_secrets_stay_out_even_through_a_link(skills, project, tmp_path):
    folder = write_skill(tmp_path / "alpha", files={".env": "KEY=1", ".env.example": "KEY="})
    (folder / "notes.md").symlink_to(".env")
    skills("add", folder / "SKILL.md")
    assert installed(project) == ["alpha/.env.example", "alpha/SKILL.md"]


@pytest.mark.parametrize(
    ("link", "target"),
    [
        (".agents", "../outside"),
        (".agents/skills", "../../outside"),
        (".agents/skills", ".."),
        ("skills-lock.json", "../outside/lock"),
    ],
)
def test_a_link_in_the_project_cannot_move_the_install(skills, repo, project, tmp_path, link, target):
    (tmp_path / "outside").mkdir()
    (project / link).parent.mkdir(exist_ok=True)
    (project / link).symlink_to(target)
    done = skills("add", repo.folder)
    assert done.code != 0 and " link" in done.err
    assert (os.listdir(tmp_path / "outside"), len(os.listdir(project))) == ([], 1)


def test_a_link_to_claudes_folder_is_followed(skills, repo, project):
    (project / ".agents").mkdir()
    (project / ".agents/skills").symlink_to("../.claude/skills")
    skills("add", repo.folder)
    assert sorted(os.listdir(project / ".claude/skills")) == ["alpha", "beta"]


def test_a_skills_folder_that_is_a_link_is_replaced_and_not_written_through(skills, repo, project, tmp_path):
    outside = write_skill(tmp_path / "alpha", body="Mine.")
    (project / ".agents/skills").mkdir(parents=True)
    (project / ".agents/skills/alpha").symlink_to(outside)
    (project / ".agents/.llmfun-installing").symlink_to(outside)
    assert skills("add", repo.folder).code == 6
    assert skills("add", repo.folder, "--force", "--yes").code == 0
    assert os.listdir(outside) == ["SKILL.md"] and "Mine." in (outside / "SKILL.md").read_text()


def test_a_failure_at_the_last_step_puts_everything_back(skills, repo, project, lock, monkeypatch):
    skills("add", repo.folder, "--skill", "alpha")
    before = installed(project), lock()
    (repo.folder / "skills/alpha/new.md").write_text("new")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert "No space left" in skills("add", repo.folder, "--yes").err
    assert (installed(project), lock()) == before


@pytest.mark.parametrize("renames", [0, 1, 2, 3])
def test_after_a_kill_at_any_step_the_same_command_finishes_the_install(skills, repo, project, renames):
    skills("add", repo.folder, "--skill", "alpha")
    (project / ".agents/skills/alpha/notes.md").write_text("my work")
    (repo.folder / "skills/alpha/new.md").write_text("new")
    command = ["add", repo.folder, "--skill", "alpha", "--force", "--yes"]
    killed = subprocess.run([sys.executable, "-c", KILLED, str(renames), "skills", *command])
    assert (killed.returncode, (project / ".agents/.llmfun-installing").exists()) == (-9, True)
    assert skills(*command).code == 0
    assert installed(project) == ["alpha/SKILL.md", "alpha/new.md", "alpha/scripts/run.sh"]
    assert (skills("sync").code, os.listdir(project / ".agents")) == (0, ["skills"])
    saved = user_data_dir().rglob("replaced-skills/*/alpha/notes.md")
    assert {path.read_text() for path in saved} == {"my work"}


def test_remove_keeps_edits_unless_forced_and_then_saves_a_copy(skills, repo, project, lock):
    skills("add", repo.folder)
    write_skill(project / ".agents/skills/mine")
    (project / ".agents/skills/alpha/notes.md").write_text("my work")
    assert skills("remove", "mine").code == 2
    assert (skills("remove", "alpha", "beta").code, list(lock())) == (6, ["alpha", "beta"])
    saved = skills("remove", "alpha", "beta", "--force").out.split("saved in ")[1].split("\n")[0]
    assert (installed(project), lock()) == (["mine/SKILL.md"], {})
    assert (project / saved / "notes.md").read_text() == "my work"
