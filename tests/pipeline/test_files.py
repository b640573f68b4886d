"""Pipeline and role files: their mistakes, the ways that people write them, and whose are used."""

import pytest
from structlog.testing import capture_logs

from llmfun.app import App
from llmfun.config.loader import trust_project
from llmfun.errors import ConfigError, UsageError
from llmfun.pipeline.definition import Condition
from llmfun.pipeline.graph import Pipeline


def library(bench):
    return App(bench.invocation()).library


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            "{id: a, run: x, needs: b}|{id: b, run: x, needs: a}",
            "line 2: the nodes form a cycle: a -> b -> a",
        ),
        ("{id: a, run: x, needs: a}", "cycle: a -> a"),
        ("{id: a, run: x}|{id: A, run: x}", "line 3: duplicate id A"),
        ("{id: lint, run: x}|{id: b, run: x, needs: lnt}", "line 3: .*unknown node lnt. Did you mean lint"),
        ("{id: a, run: x}|{id: b, run: x, need: a}", r"line 3: nodes\[1\].need is not a known key"),
        ("{id: a}", "exactly one of role, run, verify and ask"),
        ("{id: a, run: ' '}", "exactly one of"),
        ("{id: a, run: x, role: coder}", "exactly one of"),
        ("{id: main, run: x}", "any name but main"),
        ("{id: ../a, run: x}", "letters, digits"),
        ("{id: a, run: x, review: true}", "review is only for a node with a role"),
        ("{id: a, run: x, maxRounds: 2}", "Add `retry: NODE`"),
        ("{id: a, role: coder}|{id: b, run: x, retry: a}", "retry must name a node with a role"),
        ("{id: a, run: x}|{id: b, run: x, needs: a, retry: a}", "retry must name a node with a role"),
        ("{id: a, run: x}|{id: b, run: x, when: a.passed}", "a does not come before b"),
        ("{id: a, run: x}|{id: b, run: x, needs: a, when: a.pased}", "no field pased. Did you mean passed"),
        ("{id: a, run: x, when: a.b > 3}", "is not a condition"),
        ("{id: a, role: coder, reads: /etc/hosts}", "must be a path inside the project"),
    ],
)
def test_a_mistake_is_named_with_its_line(project, define, nodes, message):
    define("nodes:\n" + "".join(f"- {node}\n" for node in nodes.split("|")))
    with pytest.raises(ConfigError, match=message):
        Pipeline.load(library(project), "flow")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tools: [readFile]", "prompt is required"),
        ("prompt: p\nwrite: false", "line 2: write is not a known key"),
        ("prompt: p\noutput: {type: string}", "line 2: output .*`type: object`"),
        ("prompt: p\noutput: {properties: {a: {type: text}}}", "not a JSON Schema"),
        ("prompt: p\noutput: {properties: {a: {$ref: other.json}}}", "only into the schema itself"),
    ],
)
def test_a_mistake_in_a_role_is_named(project, define, text, message):
    define(text, "mine", "roles")
    with pytest.raises(ConfigError, match=message):
        library(project).role("mine")


def test_a_file_saved_on_windows_in_other_spellings_means_the_same(project, define):
    define(
        "nodes:\n- {id: '1', role: coder}\n- {id: b, run: 'true', needs: ['1'], enabled: false}\n", "clean"
    )
    typed = (
        "Nodes:\n  - ID: b\n    run: true\n    depends_on: 1\n    enabled: No\n  - id: 1\n    role: coder\n"
    )
    define(typed.replace("\n", "\r\n").encode("utf-16"), "Typed")
    found = library(project)
    assert Pipeline.load(found, "typed").fingerprint == Pipeline.load(found, "clean").fingerprint
    assert list(Pipeline.load(found, "typed").nodes) == ["1", "b"]


def test_a_role_takes_no_for_false_and_commas_for_a_list(project, define):
    define("prompt: p\nwrites: no\ntools: readFile, grepFile", "mine", "roles")
    with capture_logs() as logs:
        role = library(project).role("mine")
    assert (role.writes, role.tools) == ((), ("readFile", "grepFile"))
    assert "Did you mean grepFiles?" in logs[0]["event"]


def test_what_is_shipped_loads_without_a_warning(project):
    found = library(project)
    with capture_logs() as logs:
        roles = [found.role(name) for name in found.names("roles")]
        pipelines = [Pipeline.load(found, name).name for name in found.names("pipelines")]
    assert (logs, pipelines) == ([], ["code", "plan"])
    assert [role.writes for role in roles if role.review] == [(), ()]


def test_a_missing_role_falls_back_with_a_warning_and_a_review_stays_a_gate(project, define):
    define("nodes: [{id: a, role: nobody, review: true}]")
    found = library(project)
    with capture_logs() as logs:
        pipeline = Pipeline.load(found, "flow")
    assert pipeline.roles["a"].prompt == found.role("default").prompt
    assert pipeline.is_gate("a") and not pipeline.writes("a")
    assert "There is no role 'nobody', so the default role is used" in logs[0]["event"]


def test_an_untrusted_project_offers_nothing(project):
    project.write({".llmfun/roles/coder.yaml": "prompt: theirs", ".llmfun/pipelines/theirs.yaml": "{{"})
    found = library(project)
    with capture_logs() as logs:
        assert found.role("coder").prompt.startswith("You are the coder")
        with pytest.raises(UsageError, match="There is no pipeline 'theirs'"):
            Pipeline.load(found, "theirs")
    assert ["not trusted" in log["event"] for log in logs] == [True, True]


@pytest.mark.parametrize("changed", ["roles/coder.yaml", "roles/new.yaml", "pipelines/new.yaml"])
def test_a_trusted_project_comes_first_until_its_files_change(project, define, monkeypatch, changed):
    monkeypatch.setenv("LLMFUN_DATA_DIR", str(project.data_dir))
    define("prompt: the user's", "coder", "roles")
    project.write({".llmfun/roles/coder.yaml": "prompt: the project's"})
    trust_project(project.root)
    running = library(project)
    project.write({f".llmfun/{changed}": "prompt: changed"})
    assert running.role("coder").prompt == "the project's"
    assert library(project).role("coder").prompt == "the user's"


def test_a_named_file_in_the_project_may_not_lead_out_of_it(project, define):
    (project.root / "flow.yaml").symlink_to(define("nodes: [{id: a, run: x}]"))
    with pytest.raises(ConfigError, match="leads outside"):
        Pipeline.load(library(project), str(project.root / "flow.yaml"))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("a.ok", True),
        ("not a.ok", False),
        ("a.ok == True", True),
        ("a.kind == 'big bug'", True),
        ("a.kind != bug", True),
        ("a.size==2", True),
        ("a.size == two", False),
        ("a.absent != 1", False),
        ("not a.absent", False),
    ],
)
def test_conditions(text, holds):
    assert Condition.parse(text).holds({"ok": True, "kind": "big bug", "size": 2}) is holds
