import tempfile
from pathlib import Path

import pytest
import skills_ref
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from llmfun.config.resources import RESOURCES
from llmfun.errors import UsageError
from llmfun.skills.scaffold import create_skill
from llmfun.skills.validation import validate
from tests.support.skills import write_skill

NAMES = [
    "pdf",
    "a-1",
    "007",
    "true",
    "résumé",
    "技能",
    "ﬁle",
    "PDF",
    "a_b",
    "-a",
    "a-",
    "a--b",
    "a" * 64,
    "a" * 65,
]
DESCRIPTIONS = [
    *(
        "Reads it.",
        "",
        "' '",
        "null",
        "12",
        "x" * 1024,
        "x" * 1025,
        "Use when: x",
        "'Use when: x'",
        "a --- b",
    ),
    *(
        '"a --- b"',
        "[a]",
        "a [b] {c}",
        ">\n  folded\n  text",
        "|\n  a: b",
        "\n  - a",
        "&a b",
        "!!str b",
        "a #1",
    ),
    *("a\tb", "`a`", "two\n  lines"),
]
EXTRAS = [
    *(
        "",
        "# comment",
        "license: MIT",
        "license:",
        "version: 1",
        "alwaysApply: true",
        "name: again",
        "Name: x",
    ),
    *("allowed-tools: Read Grep", "allowed-tools: [Read]", "allowed-tools:\n  - Read", "metadata: text"),
    *("metadata:\n  version: 1.0", "metadata: {}", "metadata:\n\ta: b", "metadata:\n  a:\n    b: c"),
    *(
        "metadata:\n  a: b\n  a: c",
        "metadata:\n  a: b\nlicense:\n    c: d",
        "compatibility:",
        "compatibility: 3",
    ),
    *("compatibility: " + "x" * 500, "compatibility: " + "x" * 501, "compatibility:\n  - git"),
]


def assert_same_verdict(name, text):
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent, name)
        folder.mkdir()
        (folder / "SKILL.md").write_bytes(text.encode())
        ours, theirs = validate(folder).errors, skills_ref.validate(folder)
    assert bool(ours) == bool(theirs), (text, ours, theirs)


def text_of(name="pdf", description="Reads it.", extra=""):
    return f"---\nname: {name}\ndescription: {description}\n{extra}\n---\nBody\n---\n"


def test_each_single_variation_gets_the_reference_validators_verdict():
    good = text_of()
    framings = [
        "\ufeff" + good,
        "\n" + good,
        good.replace("\n", "\r\n"),
        "---\nname: pdf",
        "",
        "---\n---",
        "Body",
    ]
    framings += ["---\nname: pdf\n---", "---\ndescription: d\n---", "---\n- a\n---", text_of("other")]
    for text in [
        *framings,
        *(text_of(description=d) for d in DESCRIPTIONS),
        *(text_of(extra=e) for e in EXTRAS),
    ]:
        assert_same_verdict("pdf", text)
    for name in NAMES:
        assert_same_verdict(name, text_of(name))


@settings(suppress_health_check=list(HealthCheck))
@given(st.sampled_from(NAMES), st.sampled_from(DESCRIPTIONS), st.lists(st.sampled_from(EXTRAS), max_size=3))
def test_combinations_get_the_reference_validators_verdict(name, description, extras):
    assert_same_verdict(name, text_of(name, description, "\n".join(extras)))


def test_an_error_gives_the_line_and_a_dead_link_is_only_advice(tmp_path):
    verdict = validate(
        write_skill(tmp_path / "pdf", header="version: 1", body="See [more](references/a.md).")
    )
    [error], [advice] = verdict.errors, verdict.advice
    assert "line 4: version is not a field" in error and "references/a.md" in advice


def test_the_built_in_skills_and_a_new_one_are_valid(tmp_path):
    built_in = sorted((RESOURCES / "skills").iterdir())
    assert len(built_in) == 14
    for folder in [*built_in, create_skill("mine", tmp_path)]:
        verdict = validate(folder)
        assert (verdict.errors, verdict.advice, skills_ref.validate(folder)) == ((), (), [])


def test_a_new_skill_needs_a_valid_and_free_name(tmp_path):
    with pytest.raises(UsageError, match="Try my-skill"):
        create_skill("../My Skill", tmp_path)
    write_skill(tmp_path / "taken", body="Mine.")
    with pytest.raises(UsageError, match="exists"):
        create_skill("taken", tmp_path)
    assert "Mine." in (tmp_path / "taken/SKILL.md").read_text()
