"""Each guide can be followed as written, and its commands print what it shows."""

import json
import re
import shlex

import pytest

from llmfun.config.resources import RESOURCES
from tests.cli.doctors import doctor, trial_model
from tests.support.forges.github import GitHubMock
from tests.support.guides import DOCS, examples, follow, shows
from tests.support.model_server import ModelServer, call, results_of, say
from tests.support.network import mirror_addresses
from tests.support.projects import git

WITHDRAW = "        self.balance -= amount"
GUARD = '        if amount > self.balance:\n            raise ValueError("Insufficient funds")\n'
ANSWER = "withdraw now refuses to overdraw an account."
FIX = [
    call("readFile", path="account.py"),
    call("searchAndReplace", path="account.py", search=WITHDRAW, replace=GUARD + WITHDRAW),
    call("taskDone", answer=ANSWER),
]


@pytest.fixture
def reader(bench, home):
    """Someone who has set up git, and stands beside a clone of llmfun."""
    (home / ".gitconfig").write_text("[user]\nname = Reader\nemail = reader@example.org\n")
    (bench.root / "llmfun").symlink_to(RESOURCES)
    return bench.configure(sandboxConfig={"allowNet": mirror_addresses()})


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [(["a b", "c"], True), (["a ...", "...", "c", "..."], True), (["a ..."], False), (["c", "..."], False)],
)
def test_a_page_may_leave_out_only_what_it_marks(shown, is_true):
    assert shows(shown, "a b\nc\n") == is_true


def exported(page):
    """Returns the variables that a page's `sh` blocks export."""
    lines = [shlex.split(line) for code in examples(page, "sh") for line in code.splitlines()]
    return dict(word.split("=", 1) for first, *words in lines if first == "export" for word in words)


def test_a_guides_only_lines_that_are_not_run_set_the_readers_own_variables():
    blocks = [code for page in DOCS.glob("guide-*.md") for code in examples(page, "sh")]
    lines = [line for code in blocks for line in code.splitlines()]
    assert lines and [line for line in lines if not re.fullmatch(r"export( \w+=[\w:/@.-]+)+", line)] == []


@pytest.mark.parametrize("page", [RESOURCES / "README.md", DOCS / "guide-fix.md"], ids=lambda page: page.name)
def test_the_variables_for_a_model_choose_one_that_has_a_key_and_a_price(page, tmp_path):
    """Without `--try-model`, `doctor` does not contact the provider."""
    _, found = doctor(tmp_path, **exported(page), DOCKER_HOST=f"unix://{tmp_path}/missing.sock")
    assert (found["model"][0], found["price"][0]) == ("ok", "ok")


@pytest.mark.slow
def test_a_bug_becomes_a_checked_patch_on_a_branch(reader):
    trial, fix = trial_model(), iter(FIX)

    def answer(request):
        return next(fix) if "Fix the failing test" in json.dumps(request) else trial(request)

    with ModelServer(answer) as server:
        follow("guide-fix.md", reader.use(server))
    bank = reader.root / "bank"
    assert GUARD not in (bank / "account.py").read_text()
    git(bank, "merge", "fix")
    assert GUARD in (bank / "account.py").read_text()


@pytest.mark.slow
def test_a_report_becomes_a_pull_request(reader, tmp_path, request):
    reader.configure(modelDefaults={"price": {"input": 1, "output": 1}})
    forge = GitHubMock(tmp_path / "remote")
    request.addfinalizer(forge.stop)
    where = {"FORGE_URL": forge.url, "REPO": forge.repo, "REMOTE": str(forge.remote)}
    assert where.keys() == exported(DOCS / "guide-ci.md").keys()
    with ModelServer(FIX) as server:
        follow("guide-ci.md", reader.use(server), **where, **forge.variables)
    assert "could withdraw 11" in json.dumps(server.requests[0])
    (pull,) = forge.pulls()
    assert "overdraw an account" in pull.body and "python -m pytest" in pull.body
    assert GUARD in forge.git("show", f"{pull.branch}:account.py")


def skill_user(request):
    """Follows the skill if it is offered, and answers with what its script printed. Otherwise it guesses."""
    messages = request["messages"]
    results = results_of(request)
    if "word-count" not in json.dumps(messages[0]):
        return say("10")
    steps = [
        call("loadSkill", skillName="word-count"),
        call("runSkillScript", skillName="word-count", script="scripts/count.py", args=["post.md"]),
    ]
    return steps[len(results)] if len(results) < 2 else say(re.search(r"(\d+) words", results[1])[1])


def test_one_skill_goes_from_new_to_pack(bench):
    with ModelServer(skill_user) as server:
        follow("guide-skill.md", bench.use(server))
    report = json.loads((bench.root / "results/evaluation.json").read_text())
    assert {side: each["passRate"]["value"] for side, each in report["sides"].items()} == {
        "skill": 1,
        "baseline": 0,
    }
    assert (bench.root / "results/evaluation.html").exists()
    script = ".agents/skills/word-count/scripts/count.py"
    assert (bench.folder / "other" / script).read_text() == (bench.root / script).read_text()
