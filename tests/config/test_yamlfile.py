import contextlib
import json
import os
from typing import Literal

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from llmfun.config.normalise import Normaliser
from llmfun.config.section import Section, Strings
from llmfun.config.yamlfile import parse_yaml, read_yaml
from llmfun.errors import ConfigError

PROPERTY = settings(suppress_health_check=list(HealthCheck))


class Step(Section):
    name: str
    max_loops: int = 1
    mode: Literal["fanOut", "single"] = "single"
    quiet: bool = False
    words: Strings = ()


class Plan(Section):
    steps: tuple[Step, ...] = ()


def plan(text):
    return parse_yaml(text, "plan.yaml").validate(Plan)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_same_data_and_lines(tmp_path, encoding, newline):
    path = tmp_path / "plan.yaml"
    path.write_bytes("\nsteps:\n\n  - name: café\n".replace("\n", newline).encode(encoding))
    document = read_yaml(path)
    assert document.data == {"steps": [{"name": "café"}]}
    assert document.line_of(("steps", 0, "name")) == 4


@pytest.mark.parametrize("text", ["", "# c\n", "---\n", "---\n# c\n---\n", "steps:\n"])
def test_a_file_with_nothing_in_it_means_the_defaults(text):
    assert plan(text) == Plan()


def test_unquoted_words_keep_their_spelling_where_text_is_wanted():
    words = ["off", "no", "1.10", "22:22", "0755", "0.5", "1e3", "2026-01-02", "true", "+1", "1_000"]
    assert plan(f"steps: [{{name: 1.10, words: [{', '.join(words)}]}}]").steps == (
        Step(name="1.10", words=tuple(words)),
    )


def test_numbers_are_still_numbers_in_free_form_data():
    assert (
        json.dumps(parse_yaml("{a: 0.90, yes: 007, 1: null}", "f").data) == '{"a": 0.9, "yes": 7, "1": null}'
    )


def test_keys_and_choices_may_be_in_any_case():
    loose = plan("STEPS:\n- {Name: a, max_loops: '3', MODE: fan-out, quiet: Yes}")
    assert loose.steps == (Step(name="a", max_loops=3, mode="fanOut", quiet=True),)


def test_anchors_and_merge_keys_work():
    steps = plan("steps:\n- &a {name: a, maxLoops: 2}\n- {name: b, <<: *a}").steps
    assert [(step.name, step.max_loops) for step in steps] == [("a", 2), ("b", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "steps:\n- name: a\n  MaxLoops: many",
            r"line 3: steps\[0\].maxLoops must be a whole number.*'many'",
        ),
        ("steps:\n- name: a\n- quiet: true", r"line 3: steps\[1\].name is required"),
        ("steps:\n- {name: a, mode: x}", r"line 2: steps\[0\].mode must be 'fanOut' or 'single'"),
        ("steps:\n- name: {a: b}", r"line 2: .*must be text.*quotes"),
        ("- a", "line 1: the top level must be a map"),
        ("steps: []\n\nsteps: []", "line 3: The key steps is also on line 1"),
        ("steps: []\nSteps: []", "line 2: Steps is given in two spellings"),
        ("steps:\n\t- name: a", "line 2: .*spaces, not tabs"),
        ("a: 1\nb: use when: x", "line 2: .*Quote a value that holds a colon"),
        ("a: 1\nb: @{llmfun}/x", "line 2: .*starts with @"),
        ("a: [1,\nb: 2\nc: 3", "line 1: .*Close the bracket"),
        ('a: "C:\\Users"', "line 1: .*single quotes"),
        ("a: *.py", "line 1: .*[Qq]uote"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: The tag .* is not supported"),
        ("a: 1\n---\nb: 2", "line 3: A second document"),
        ("a: 1\nb: \x01", r"line 2: The character U\+0001"),
        ("a: &a [*a]", "line 1: .*no earlier anchor"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_fix(text, message):
    with pytest.raises(ConfigError, match=f"plan.yaml, {message}"):
        plan(text)


def test_an_unknown_key_and_a_value_cut_by_a_comment_are_warned_about():
    with capture_logs() as logs:
        plan("steps:\n- name: fix issue #12\n  maxLops: 2  # a real comment")
    cut, unknown = (log["event"] for log in logs)
    assert "line 2" in cut and "quotes" in cut
    assert "line 3: steps[0].maxLops" in unknown and "Did you mean maxLoops?" in unknown


def doubling(first, count):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("[" * 500_000, "deeper than the limit"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
            "deeper than the limit",
        ),
        (doubling("x", 25), "aliases expanded"),
        (doubling("x" * 100_000, 8), "aliases expanded"),
        ("#" * (2 << 20), "larger than the limit"),
    ],
    ids=["nesting", "nesting by alias", "many values", "long values", "size"],
)
def test_input_past_a_limit_is_refused(text, limit):
    with pytest.raises(ConfigError, match=limit):
        parse_yaml(text, "f")


def test_a_pipe_or_a_missing_file_is_an_error_and_not_a_wait(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ConfigError, match="not a regular file"):
        read_yaml(tmp_path / "pipe")
    with pytest.raises(ConfigError, match="cannot be read"):
        read_yaml(tmp_path / "absent")


KEYS = st.sampled_from(["steps", "STEPS", "name", "max_loops", "mode", "words", "other"])
SCALARS = st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12)


@PROPERTY
@given(st.dictionaries(KEYS, VALUES))
def test_what_pyyaml_writes_reads_back_the_same(data):
    assert parse_yaml(yaml.safe_dump(data), "f").data == data


@PROPERTY
@given(VALUES)
def test_normalising_twice_changes_nothing(data):
    once = Normaliser().normalise(data, Plan)
    assert Normaliser().normalise(once, Plan) == once


@PROPERTY
@given(
    st.lists(st.sampled_from([*"[]{}:,-&*!|>#'\"\t\n @%?\\\x85\u2028", "steps", "name: ", "<<", "a", "1"]))
)
def test_any_text_gives_a_value_or_a_config_error(pieces):
    with capture_logs(), contextlib.suppress(ConfigError):
        assert isinstance(plan("".join(pieces)), Plan)
