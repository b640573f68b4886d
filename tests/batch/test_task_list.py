import json
import os

import pytest
from structlog.testing import capture_logs

from llmfun.batch.task_list import MAX_LIST_BYTES, TaskList
from llmfun.errors import UsageError

LINE = '{"id": "a", "project": "app", "prompt": "Größe ändern"}'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "app").mkdir()

    def read(content, **options):
        (tmp_path / "tasks.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        return TaskList(tmp_path / "tasks.jsonl", **options)

    return read


def line(**changes):
    return json.dumps({**json.loads(LINE), **changes}, ensure_ascii=False) + "\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n \t\n\n", "\n# a note\n// {}\n"])
def test_encodings_and_line_endings_read_alike(read, encoding, ending):
    text = f"{LINE}{ending}{line(id='b').strip()}"
    assert [(task.id, task.prompt) for task in read(text.encode(encoding)).tasks] == [
        ("a", "Größe ändern"),
        ("b", "Größe ändern"),
    ]


def test_joined_files_may_each_start_with_a_mark(read):
    assert len(read(line().encode("utf-8-sig") + line(id="b").encode("utf-8-sig")).tasks) == 2


def test_a_unicode_line_separator_stays_in_its_prompt(read):
    assert read(line(prompt="one\u2028two\x85")).tasks[0].prompt == "one\u2028two\x85"


def test_numeric_ids_stay_as_written(read):
    text = "\n".join(LINE.replace('"a"', number) for number in ("7", "1.1", "1.10"))
    assert [task.id for task in read(text).tasks] == ["7", "1.1", "1.10"]


@pytest.mark.parametrize(
    "budgets",
    [
        {"maxSteps": 5, "maxTokens": 900, "maxTime": 1.5},
        {"max_steps": 5.0, "MAX-TOKENS": "900", "Max Time": " 1.5 "},
        {"budgets": {"steps": 5, "max_tokens": 900, "time": 1.5}},
    ],
)
def test_budgets_in_any_spelling(read, budgets):
    expected = {"agent.maxSteps": 5, "agent.maxTokens": 900, "agent.maxTime": 1.5}
    assert read(line(**budgets)).tasks[0].settings() == expected


def test_blank_values_are_absent(read):
    assert read(line(image="", verify=None, maxSteps=float("nan"))).tasks[0].settings() == {}


def test_the_checks_keys_in_any_spelling(read):
    keys = {"Check": " auto", "protect": "a b, c/", "allow-test-changes": "TRUE", "attempts": 2.0}
    assert read(line(**keys, receipt=True)).tasks[0].settings() == {
        "agent.check": "auto",
        "agent.protect": ["a b", "c/"],
        "agent.allowTestChanges": True,
        "agent.attempts": 2,
        "agent.receipt": "receipt.json",
    }


@pytest.mark.parametrize(
    "columns",
    [
        {"attempts": [{"patch": ""}], "receipt": "INV-7"},
        {"attempts": 0, "receipt": {"total": 3}, "check": None},
        {"attempt": 2, "recipe": "a", "checksum": "b", "checkout": "c", "checked": True},
        {"mode": "fast", "input": "2 + 2", "output": "4", "refs": [], "environment_setup_commit": "abc"},
        {"meta": {"check": "manual"}, "test_changes": "", "checks": ""},
        {"model_id": "a", "models": [], "input_schema": {}, "environment_setup": "a", "service_id": 3},
        {"model": {"name": "a"}, "ref": "return a + b", "setup": "import os", "services": {"db": {}}},
        {"env": "A=1", "environment": "Ubuntu 22.04", "packages": [["jq"]], "expose": True},
        {"inputs": "2 + 2", "outputSchema": ["a"], "setup": ["ls"], "git_ref": [], "package": {}},
    ],
)
def test_a_data_sets_own_columns_still_have_no_effect(read, columns):
    [task], [plain] = read(line(**columns)).tasks, read(line()).tasks
    assert (task.settings(), task.digest()) == ({}, plain.digest())


@pytest.mark.parametrize(
    ("column", "hint"),
    [
        ({"allow_net": "example.org"}, "only --allow-net sets that"),
        ({"passEnv": ["TOKEN"]}, "only --pass-env"),
        ({"baseUrl": "http://127.0.0.1:1/v1"}, "only --base-url"),
        ({"allowHostEnvironment": True}, "only --allow-host-environment"),
        ({"env": {"TOKEN": "x"}}, "where it is not an environment's name"),
        ({"outputSchema": "schema.json"}, "where it is not the schema itself"),
        ({"inputs": ["issue.md"]}, "where it is not an object of texts"),
        ({"inputs": {"a": ["b"]}}, "where it is not an object of texts"),
        ({"enviroment": "c"}, "did you mean environment?"),
        ({"modle": "big"}, "did you mean model?"),
    ],
)
def test_the_warning_says_why_a_key_that_looks_like_ours_has_no_effect(read, column, hint):
    with capture_logs() as logs:
        [task] = read(line(**column)).tasks
    assert task == read(line()).tasks[0]
    assert f"no effect: {next(iter(column))} ({hint}" in logs[0]["event"]


def test_a_data_sets_column_may_stand_beside_our_key_of_the_same_meaning(read):
    assert read(line(environment="c", env={"A": "1"})).tasks[0].environment == "c"


def test_projects_count_from_the_list_and_may_have_a_default(read, tmp_path):
    listed = read(line() + line(id="b", project=None), default_project=tmp_path)
    assert [listed.project_of(task) for task in listed.tasks] == [tmp_path / "app", tmp_path]


def test_a_list_may_come_through_a_pipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reading, writing = os.pipe()
    os.write(writing, line(project=".").encode())
    os.close(writing)
    listed = TaskList(tmp_path / f"/dev/fd/{reading}")
    os.close(reading)
    assert listed.project_of(listed.tasks[0]) == tmp_path


def test_foreign_keys_are_named_once(read):
    with capture_logs() as logs:
        read(line(repo="x", version=1) + line(id="b", repo="y"))
    assert [log["event"].partition(": ")[2] for log in logs] == ["these keys have no effect: repo, version."]


@pytest.mark.parametrize(
    "name", ["..", ".", "../x", "a/b", "a\\b", "/etc", ".git", "-x", "a.", "a\nb", "a:b", "é" * 101]
)
def test_an_id_must_be_a_plain_folder_name(read, name):
    with pytest.raises(UsageError, match=r"line 1: id is not valid: .* cannot name a folder"):
        read(line(id=name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n", "holds no tasks"),
        (f"[{LINE}]", "JSON Lines"),
        (json.dumps(json.loads(LINE), indent=2), "JSON Lines"),
        (line() + "\n" + LINE[:-1], "line 3: this is not valid JSON"),
        (f"```\n{LINE}\n```", "line 1: .* Markdown fence"),
        (line() + "[1]", "line 2: a task must be a JSON object"),
        ('{"a":' + "[" * 100_000, "nested too deeply"),
        (line() + line(id="A"), "line 2: the id A is a duplicate of the one on line 1"),
        (line(prompt="  "), "prompt is required"),
        (line(project="missing"), "the project missing is not a folder"),
        (line(project="a\0b"), "project holds .* not text"),
        (line(verfy="make"), "Did you mean verify"),
        (line(verify_command="make"), "Did you mean verify"),
        (line(agent={"verify": "make"}), "Did you mean verify"),
        (line(verify="! grep x a\nmake"), "line 1: verify .* cannot fail"),
        (line(chek="make"), "Did you mean check"),
        (line(check_command="make"), "Did you mean check"),
        (line(agent={"check": "make"}), "Did you mean check"),
        (line(settings={"agent.check": "make"}), "Did you mean check"),
        (line(check=True), "check takes a command, and true is a switch.*rename it"),
        (line(check="TRUE"), "true is a switch"),
        (line(check={"kind": "exact"}), "check must be text.*rename it"),
        (line(check="! grep x a\nmake"), "line 1: check .* cannot fail"),
        (line(protected_paths=["a"]), "Did you mean protect"),
        (line(protcet=["a"]), "Did you mean protect"),
        (line(protect=True), "protect must be text"),
        (line(receipt="all.json"), "receipt must be true or false"),
        (line(maxCost=1), "Give --max-cost for the batch"),
        (line(budgets={"cost": 1}), "Give --max-cost for the batch"),
        (line(env="c", image="llmfun/base"), "cannot be used together"),
        (line(ref="main", git_ref="v1"), "ref is given twice"),
        (line(inputs={"a": "\0"}), "inputs holds .* not text"),
        (line(inputs={str(n): "x" for n in range(17)}), "inputs"),
        (line(hide=["secrets/"]), "cannot hide files"),
        (line(verify=True), "verify must be text"),
        (line(verify=["make", "test"]), "verify must be text"),
        (line(maxSteps=0), "maxSteps must be greater than 0"),
        (line(maxSteps="many"), "maxSteps must be a whole number"),
        (line(maxTime="inf"), "maxTime must be"),
        (line(ID="b"), "id is given twice"),
        (LINE.replace("{", '{"prompt": "first", '), "prompt is given twice"),
        (LINE.replace("Größe", r"\ud83d"), "line 1: prompt"),
        (LINE.replace("app", r"\ud83d"), "line 1: .*project"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_line(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_all_mistakes_come_at_once_up_to_a_limit(read):
    with pytest.raises(UsageError, match=r"(?s)line 1:.*line 20:.*There are 5 more"):
        read("nonsense\n" * 25)


def test_a_list_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(MAX_LIST_BYTES + 1)
    with pytest.raises(UsageError, match="limit of 64 MiB"):
        TaskList(tmp_path / "big")


def test_a_line_takes_the_setup_flags_singly_or_as_lists(read):
    [task] = read(line(setup=True, setup_command="pip install a b", packages=["jq", "zip"])).tasks
    assert task.settings() == {
        "sandboxConfig.setup": True,
        "sandboxConfig.setupCommands": ["pip install a b"],
        "sandboxConfig.packages": ["jq", "zip"],
    }
    assert read(line(setup="FALSE")).tasks[0].settings() == {"sandboxConfig.setup": False}


def test_a_batchs_line_sets_effort_but_a_data_sets_column_does_not(bench):
    keys = ({"reasoning_effort": "High"}, {"effort": "high"}, {"reasoningEffort": 5})
    lines = ({"id": str(n), "prompt": "go", **one} for n, one in enumerate(keys))
    (path := bench.folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert [task.settings() for task in TaskList(path, bench.root).tasks] == [{"effort": "high"}, {}, {}]
