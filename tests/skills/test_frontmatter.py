import contextlib
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from llmfun.errors import ConfigError
from llmfun.skills.skill import parse_skill, split_front_matter

PROPERTY = settings(suppress_health_check=list(HealthCheck))
FILE = Path("/skills/pdf/SKILL.md")


def skill(text):
    return parse_skill(text, FILE, "user")


@pytest.mark.parametrize(
    "text",
    [
        "---\nname: pdf\ndescription: Read it.\n---\nA\n---\nB",
        "\n\n<!-- licence\n--- -->\n---  \nname: pdf\ndescription: Read it.\n--- \n\nA\n---\nB\n",
        "---\nName: PDF\nDESCRIPTION: >\n  Read\n  it.\n...\nA\n---\nB",
        "---\n  description: [Read it.]\n  tags: {a: b}\n---\nA\n---\nB",
    ],
)
def test_any_usual_layout_gives_the_same_skill(text):
    loaded = skill(text)
    assert (loaded.name, loaded.description, loaded.body, loaded.warning) == (
        "pdf",
        "Read it.",
        "A\n---\nB",
        None,
    )


@pytest.mark.parametrize(
    ("entry", "description"),
    [
        ("description: Use when: x", "Use when: x"),
        ("description: Use\n  when: x", "Use when: x"),
        ("description: Use\nwhen asked to", "Use when asked to"),
        ('description: "Say "hi" first"', 'Say "hi" first'),
        ("description: `pdf` files", "`pdf` files"),
        ("description: **Bold** start", "**Bold** start"),
        ("argument-hint: [a] [b]\ndescription: 'Quoted: yes'", "Quoted: yes"),
        ("name: again\ndescription: Twice named", "Twice named"),
    ],
)
def test_a_slip_is_forgiven_with_one_warning_that_gives_the_line(entry, description):
    loaded = skill(f"---\nname: pdf\n{entry}\nmetadata:\n\tllmfun-environment: node\n\tnote: a: b\n---\nBody")
    assert (loaded.name, loaded.description, loaded.environment) == ("pdf", description, "node")
    assert loaded.warning.startswith((f"{FILE}, line 3: ", f"{FILE}, line 4: "))


def test_an_unquoted_version_keeps_its_spelling():
    assert skill("---\ndescription: d\nmetadata: {version: 1.10}\n---").version == "1.10"


def test_a_name_never_becomes_a_path():
    loaded = skill("---\nname: ../../My Skill\ndescription: d\n---")
    assert loaded.name == "my-skill" and "differs" in loaded.warning


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Only a body", "no front matter"),
        ("---\nname: pdf\n", "never closed"),
        ("---\nname: pdf\n---", "no description"),
        ("---\n- a\n---", "key: value"),
        ("---\ndescription: d\nx: " + "[" * 100 + "]" * 100 + "\n---", "deeper than the limit"),
        ("---\ndescription: " + "x" * 70_000 + "\n---", "passes the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_skill_that_cannot_load_names_the_cause(text, cause):
    with pytest.raises(ConfigError, match=cause):
        skill(text)


@PROPERTY
@given(st.dictionaries(st.from_regex(r"[a-z][a-z-]{0,8}", fullmatch=True), st.text(), min_size=1), st.text())
def test_any_fields_and_body_come_back_as_written(fields, body):
    front = split_front_matter(f"---\n{yaml.safe_dump(fields, default_style=chr(34))}---\n{body}", "f")
    assert (front.fields, front.body, front.slip) == (fields, body.strip(), None)


@PROPERTY
@given(
    st.lists(
        st.sampled_from([*"[]{}:-&*!|>#'\"\t\n @", "\n---\n", "name: ", "\ndescription: ", "metadata:", "a"])
    )
)
def test_any_header_gives_a_usable_skill_or_a_config_error(pieces):
    with contextlib.suppress(ConfigError):
        loaded = skill(f"---\n{''.join(pieces)}\n---\n")
        assert loaded.name.replace("-", "").isalnum()
        assert loaded.description and "\n" not in loaded.description
