"""The spellings of a source. These are only parsed, and never looked up."""

import pytest

from llmfun.errors import UsageError
from llmfun.skills.install.lock import Entry
from llmfun.skills.install.source import Source, parse_source
from llmfun.skills.install.tree import FoundSkill

HUB = "https://github.com/o/r.git"
OWN = "https://example.org/o/r"


def page(location, rest):
    return Source("git", location, rest, ref_has_path=True)


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("o/r", Source("git", HUB)),
        (" github:o/r\n", Source("git", HUB)),
        ("o/r.git", Source("git", HUB)),
        ("o/r/skills/pdf#v1", Source("git", HUB, "v1", "skills/pdf")),
        ("o/r@pdf", Source("git", HUB, skill="pdf")),
        ("github.com/o/r/", Source("git", HUB)),
        ("https://www.github.com/o/r?tab=readme-ov-file#readme", Source("git", HUB)),
        ("https://github.com/o/r/tree/fix/x/my%20skills", page(HUB, "fix/x/my skills")),
        ("https://github.com/o/r/blob/main/pdf/SKILL.md#L3", page(HUB, "main/pdf/SKILL.md")),
        ("https://raw.githubusercontent.com/o/r/main/SKILL.md", page(HUB, "main/SKILL.md")),
        ("https://ex\u0430mple.org/o/r", Source("git", "https://xn--exmple-4nf.org/o/r")),
        ("gitlab:g/s/r", Source("git", "https://gitlab.com/g/s/r.git")),
        (
            "https://example.org/g/s/r/-/tree/main/a?ref_type=heads",
            page("https://example.org/g/s/r", "main/a"),
        ),
        (f"{OWN}/src/branch/main/a", page(OWN, "main/a")),
        (f"git+{OWN}.git/skills#main", Source("git", f"{OWN}.git", "main", "skills")),
        ("https://me:p%40ss@example.org/o/r", Source("git", OWN, login=("me", "p@ss"))),
        ("git@example.org:o/r.git#v2", Source("git", "git@example.org:o/r.git", "v2")),
        ("ssh://git:secret@example.org:22/o/r", Source("git", "ssh://git@example.org:22/o/r")),
        (f"{OWN}/blob/main/a.skill", Source("download", f"{OWN}/raw/main/a.skill")),
        (f"{OWN}/archive.tar.gz?sha=v1", Source("download", f"{OWN}/archive.tar.gz?sha=v1")),
        (f"{OWN}/a.zip?sig=x&dl=1", Source("download", f"{OWN}/a.zip?dl=1", secret_query="sig=x&dl=1")),
    ],
)
def test_a_pasted_address_is_understood(text, source, project):
    assert parse_source(text) == source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("./missing", "no folder or archive"),
        ("dist/missing.zip", "no folder or archive"),
        ("ext::sh -c true", "not an address"),
        ("ssh://-oProxyCommand=true/r", "not an address"),
        ("https://me:secret@example.org:port/r", "not an address"),
        ("https://me:[secret]@example.org/r", "percent-encoding"),
        ("file://[/missing", "no folder or archive"),
        ("o/r/../../x", "not a plain path"),
        ("https://example.org/\x1b[2J", "printable"),
    ],
)
def test_what_is_no_source_is_refused_with_the_reason(text, message, project):
    with pytest.raises(UsageError, match=message) as refusal:
        parse_source(text)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "fields", "fetched_from"),
    [
        ("o/r", {"source": "o/r", "sourceType": "github"}, HUB),
        ("gitlab:g/r", {"sourceType": "gitlab"}, "https://gitlab.com/g/r.git"),
        ("git@github.com:o/r.git", {"source": "git@github.com:o/r.git", "sourceType": "git"}, HUB),
        ("ssh://git@example.org:2222/o/r", {"sourceType": "git"}, OWN),
    ],
)
def test_the_lock_spells_a_source_as_the_skills_tool_does_and_never_uses_ssh(
    text, fields, fetched_from, project
):
    skill = FoundSkill("a", "", "a/SKILL.md", {}, "", False, ())
    entry = Entry.of(skill, parse_source(text), None, project)
    assert fields.items() <= entry.fields.items()
    assert entry.source() == Source("git", fetched_from)
