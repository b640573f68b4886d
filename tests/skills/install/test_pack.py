"""`skills pack`."""

import os
import shutil
import zipfile

import skills_ref

from tests.support.projects import git
from tests.support.skills import write_skill

KEPT = {
    "scripts/run.sh": "#!/bin/sh\n",
    "references/é.md": "text",
    ".env.example": "",
    "tests/unit.py": "",
    "assets/.gitignore": "",
}
SECRETS = [".env", "scripts/id_rsa", ".aws/config", "credentials.json"]
JUNK = [
    "scripts/__pycache__/a.pyc",
    "a.pyc",
    ".DS_Store",
    "SKILL.md~",
    "node_modules/a/b",
    "old.skill",
    "out.log",
]
TESTS = ["evals/evals.json", "tests/one/case.yaml", "tests/one/input/a"]


def test_the_archive_holds_the_skill_alone_and_the_reference_validator_takes_it(skills, project, tmp_path):
    files = KEPT | dict.fromkeys([*SECRETS, *JUNK, *TESTS], "x") | {".gitignore": "*.log"}
    folder = write_skill(project / ".agents/skills/alpha", files=files)
    (tmp_path / "canary").write_text("private")
    (folder / "outside.md").symlink_to(tmp_path / "canary")
    (folder / "inside.md").symlink_to(".env")
    done = skills("pack", "alpha")
    with zipfile.ZipFile(project / "alpha.skill") as archive:
        assert archive.namelist() == sorted(f"alpha/{name}" for name in ("SKILL.md", *KEPT))
        archive.extractall(tmp_path / "unpacked")
    assert skills_ref.validate(tmp_path / "unpacked/alpha") == []
    assert all(f"alpha: {name} was left out" in done.err for name in (*SECRETS, "outside.md", "evals"))


def test_the_bytes_do_not_depend_on_times_modes_or_place_and_add_takes_them(skills, project, tmp_path):
    folder = write_skill(tmp_path / "alpha", files=KEPT)
    copy = shutil.copytree(folder, tmp_path / "elsewhere/alpha")
    os.utime(copy / "SKILL.md", (1, 1))
    (copy / "SKILL.md").chmod(0o600)
    skills("pack", folder, "--out", "dist")
    for _ in range(2):  # The second time, the first archive lies in the skill.
        skills("pack", copy, "--out", copy / "alpha.zip")
    assert (project / "dist/alpha.skill").read_bytes() == (copy / "alpha.zip").read_bytes()
    assert skills("add", "dist/alpha.skill").out == "Installed alpha\n"
    assert os.access(project / ".agents/skills/alpha/scripts/run.sh", os.X_OK)


def test_a_skill_in_a_folder_that_git_ignores_is_still_packed(skills, project):
    git(project, "init", "-q")
    (project / ".gitignore").write_text(".agents/\n")
    write_skill(project / ".agents/skills/alpha", files=KEPT)
    assert "6 files" in skills("pack").out


def test_an_invalid_skill_or_a_private_key_stops_every_archive(skills, project, tmp_path):
    key = f"-----BEGIN RSA PRIVATE KEY-----\n{'A' * 64}\n"
    good = write_skill(tmp_path / "good")
    for folder, message in [
        (write_skill(tmp_path / "invalid", header="version: 1"), "version is not a field"),
        (write_skill(tmp_path / "keyed", files={"notes.txt": key}), "private key in notes.txt"),
    ]:
        done = skills("pack", good, folder)
        assert (done.code, message in done.err, os.listdir(project)) == (1, True, [])
