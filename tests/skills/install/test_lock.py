"""skills-lock.json: its format, its hashes, and the forms in which people save it."""

import json
import shutil
from pathlib import Path

import pytest

from llmfun.skills.files import SkillFile
from llmfun.skills.install.hashes import computed_hash, content_hash
from tests.support.skills import write_skill

SAMPLE = Path(__file__).parents[2] / "promises/samples/0.3/installed-skills"
NAMES = [
    "SKILL.md",
    "LICENSE.txt",
    "a_b",
    "a-b",
    "a.b",
    "a/b",
    "a1",
    "A2",
    "ab",
    "Ab2",
    "aB3",
    "é",
    "f",
    "_x",
]


@pytest.fixture
def sample(project):
    shutil.copytree(SAMPLE / "skills", project / ".agents/skills")
    return Path(shutil.copy(SAMPLE / "skills-lock.json", project))


def test_the_computed_hash_is_the_one_that_the_skills_tool_gave_for_these_files():
    files = {name: SkillFile(name.encode() * 2) for name in NAMES}
    assert computed_hash(files) == "6929a2d9f3afc8f0dbcfd8957ab827fe217c20d21e0c21688d13de54fef1efc3"


def test_the_content_hash_tells_apart_what_their_hash_cannot():
    one, two = {"a": SkillFile(b"1b2")}, {"a": SkillFile(b"1"), "b": SkillFile(b"2")}
    assert computed_hash(one) == computed_hash(two)
    assert content_hash(one) != content_hash(two)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_released_sample_opens_however_it_was_saved(skills, sample, encoding):
    sample.write_text(sample.read_text(), encoding, newline="\r\n")
    assert skills("sync").out == "Up to date: greet\n"


def test_entries_and_keys_of_other_tools_are_kept(skills, project, tmp_path):
    other = {"source": "pkg", "sourceType": "node_modules", "computedHash": "0", "note": "é"}
    before = {"version": 1, "skills": {"zeta": other, "alpha": other}, "skillsDir": "x"}
    (project / "skills-lock.json").write_text(json.dumps(before))
    skills("add", write_skill(tmp_path / "alpha"))
    after = json.loads(text := (project / "skills-lock.json").read_text())
    assert (after["skills"]["zeta"], after["skills"]["alpha"]["note"], after["skillsDir"]) == (
        other,
        "é",
        "x",
    )
    assert text.index('"alpha"') < text.index('"zeta"') and '"é"' in text and text.endswith("}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2, "skills": {}}', "Upgrade llmfun"),
        ('{"version": 1, "skills": {},}', "line 1"),
        ('{\n<<<<<<< HEAD\n"version": 1', "merge conflict"),
        ("[]", 'needs "version": 1'),
        ("[" * 100_000, "not JSON"),
        (" " * 2_000_000, "larger than the limit"),
        ('{"version": 1, "skills": {"a": 3}}', "not a skill's name with an object"),
        ('{"version": 1, "skills": {"..": {}}}', "not a skill's name"),
        ('{"version": 1, "skills": {"\\u2122": {}}}', "not a skill's name"),
        ('{"version": 1, "skills": {"a b": {}, "A-B": {}}}', "the same skill"),
        ('{"version": 1, "skills": {"a": {"source": "x", "source": "y"}}}', "twice"),
    ],
    ids=lambda value: value[:40],
)
def test_a_lock_that_cannot_be_used_is_left_as_it_is(skills, project, tmp_path, text, message):
    (project / "skills-lock.json").write_text(text)
    done = skills("add", write_skill(tmp_path / "alpha"))
    assert (done.code, message in done.err) == (2, True), done
    assert (project / "skills-lock.json").read_text() == text


def test_a_name_in_the_lock_cannot_reach_outside_the_skills_folder(skills, project, lock):
    write_skill(project / "src")
    lock({"../../src": {}})
    assert skills("remove", "src", "--force").code == 0
    assert (project / "src/SKILL.md").exists()
