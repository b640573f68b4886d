"""evals.json and trigger sets, as the standard gives them and as people write them."""

import json

import pytest

from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.evals.suite import Query, Suite, read_cases, read_queries, trigger_files
from llmfun.skills.skill import parse_skill
from tests.support.evaluations import door_skill

CASE = {"id": 0, "prompt": "Open é.", "expectations": ["It opens."]}


@pytest.fixture
def read(tmp_path):
    def read(data, name="evals/evals.json", encoding="utf-8"):
        folder = door_skill(
            tmp_path / "doors", files={"evals/files/a b.txt": "a", "evals/files/d/c.txt": "c"}
        )
        (folder / name).write_text(
            data if isinstance(data, str) else json.dumps(data, ensure_ascii=False), encoding
        )
        skill, suite = (
            parse_skill((folder / "SKILL.md").read_text(), folder / "SKILL.md", "project", folder),
            Suite(),
        )
        read_cases(skill, Config(), suite)
        read_queries(trigger_files(skill), folder, suite)
        return suite

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize(
    "data",
    [
        {"skill_name": "doors", "evals": [CASE]},
        [{"ID": "0", "Prompt": "Open é.", "assertions": "It opens.", "files": None}],
        [{"id": 0, "prompt": "Open é.", "assertions": [{"id": "1.1", "text": "It opens."}]}],
        [{"id": 0, "prompt": "Open é.", "expectedOutput": "It opens.", "assertions": []}],
    ],
)
def test_each_spelling_gives_the_same_case(read, data, encoding):
    [case] = read(data, encoding=encoding).cases
    assert (case.name, case.spec.prompt, case.spec.expectations) == ("0", "Open é.", ("It opens.",))


def test_input_files_keep_the_paths_that_the_case_gives_them(read):
    files = ["./evals/files/a b.txt", "files\\d", {"path": "e.txt", "content": "e"}]
    [case] = read([CASE | {"files": files}]).cases
    assert {name: file.data for name, file in case.inputs.items()} == {
        "evals/files/a b.txt": b"a",
        "files/d/c.txt": b"c",
        "e.txt": b"e",
    }


def test_a_key_that_grades_in_another_tool_is_named(read):
    assert read([CASE | {"must_have": ["x"]}]).notes == [
        "These keys of evals/evals.json have no effect: must_have."
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"evals": [\n{"prompt": "a",}]}', "line 2: this is not valid JSON"),
        ('[{"prompt": "a", "check": "x", "check": "y"}]', "key check twice"),
        ("[" * 100_000, "nests too deeply"),
        ({"tests": [CASE]}, "no list of evals"),
        ([CASE] * 1001, "limit of 1,000"),
        ([CASE, CASE], "2 cases of doors are named 0"),
        ([CASE, {"prompt": "a", "asertions": ["b"]}], "item 2 cannot be graded"),
        ([{"prompt": "a", "check": " "}], "needs a check"),
        ([{"prompt": "a", "check": "! true\ntrue"}], "cannot fail"),
        ([CASE | {"assertions": [{"type": "regex", "pattern": "a"}]}], "is not a statement"),
        ([CASE | {"files": ["missing.csv"]}], "has no file missing.csv"),
        ([CASE | {"files": ["../secret"]}], "cannot be used"),
        ([CASE | {"files": {"/etc/x": ""}}], "cannot be a file"),
        ([CASE | {"files": ["evals/"]}], "would show the agent the answers"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_its_cause(read, data, message):
    with pytest.raises(UsageError, match=message):
        read(data)


@pytest.mark.parametrize("name", ["eval_queries.json", "evals/trigger-evals.json", "evals/eval_set.json"])
def test_a_trigger_set_is_found_by_its_name(read, name):
    data = [{"query": "a", "should_trigger": True}, {"query": "b", "shouldTrigger": "False"}]
    assert read(data, name).queries == [Query("a", True), Query("b", False)]


@pytest.mark.parametrize(
    "items", [[{"query": "a"}], [{"query": "a", "should_trigger": each} for each in (True, False)]]
)
def test_a_query_needs_one_clear_answer(read, items):
    with pytest.raises(UsageError, match="should_trigger"):
        read(items, "evals/triggers.json")
