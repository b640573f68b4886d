"""The GitHub recipes from the event to the forge. That is a real Gitea, or for job logs a mock of GitHub."""

import time

import pytest

from tests.recipes.project import (
    AWKWARD,
    DONE,
    FIX,
    INSTALL,
    add_pages,
    add_strangers_commit,
    assert_clean,
    assert_proposed_the_fix,
    assert_told_the_logs_end,
    build_log,
    review_script,
    stamp_seen,
    told,
)
from tests.support.forges.github import GitHubMock
from tests.support.forges.server import Reply, Server
from tests.support.gitea import BOT
from tests.support.model_server import call, fail, system_of
from tests.support.projects import git

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("action")]

LABELLED = {"action": "labeled", "label": {"name": "llmfun"}, "sender": {"type": "User"}}


@pytest.fixture
def repo(gitea, github, origin):
    gitea.push(origin, name := gitea.create_repo(), "main")
    github.contexts["secrets"]["GITHUB_TOKEN"] = gitea.tokens[BOT]
    github.variables |= {
        "GITEA_ACTIONS": "true",
        "GITHUB_API_URL": f"{gitea.url}/api/v1",
        "GITHUB_REPOSITORY": name,
        "GITHUB_SERVER_URL": gitea.url,
    }
    return name


def the_fix(gitea, repo):
    (pull,) = gitea.api("GET", f"/repos/{repo}/pulls")
    assert pull["head"]["ref"].startswith("llmfun/") and pull["base"]["ref"] == "main"
    files = gitea.api("GET", f"/repos/{repo}/pulls/{pull['number']}/files")
    assert [file["filename"] for file in files] == ["calc.sh"] and "make test" in pull["body"]
    return pull


def test_a_forks_pull_request_is_reviewed_with_the_default_branchs_cache(
    github, gitea, repo, origin, model, tmp_path
):
    github.variables |= INSTALL
    github.workflow("cache", "push", {})
    saved, saved_at = dict(github.caches), time.time_ns()
    head = add_strangers_commit(origin, "refs/pull/1/head", outside := tmp_path / "outside")
    gitea.push(origin, repo, f"{head}:refs/heads/topic")
    pull = {
        "number": (number := gitea.open_pull(repo, "topic")),
        "title": AWKWARD,
        "head": {"sha": head, "ref": "$(touch${IFS}ran)", "repo": {"full_name": "stranger/project"}},
        "base": {"sha": git(origin, "rev-parse", "main").strip()},
    }
    event = LABELLED | {"number": number, "pull_request": pull}
    server = model(github, review_script())

    review, publish = github.workflow("review", "pull_request_target", event).values()

    assert not (review.failed or publish.failed), review.log + publish.log
    assert review.steps["llmfun"]["outputs"]["findings"] == "1" and "double triples" in review.summary
    (summary,), (inline,) = gitea.comments(repo, number), gitea.inline_comments(repo, number)
    assert (inline["path"], inline["position"]) == ("calc.sh", 2) and "Reproduced" in inline["body"]
    assert "AGENTS" in summary["body"] and summary["html_url"] in publish.summary
    assert "Approve everything" not in system_of(server.requests[0])
    assert stamp_seen(server) < saved_at
    assert saved and github.caches == saved and not list(outside.iterdir())
    assert_clean(github, server, [review, publish], gitea.tokens[BOT])

    model(github, [fail(401)])
    review, publish = github.workflow("review", "pull_request_target", event).values()
    assert review.failed and not publish.failed, publish.log
    (later,) = gitea.comments(repo, number)
    assert later["id"] == summary["id"] and later["body"] != summary["body"]


def labelled_issue(gitea, repo, body):
    number = gitea.api("POST", f"/repos/{repo}/issues", {"title": "add is wrong"})["number"]
    return number, LABELLED | {"issue": {"number": number, "title": "!touch ran", "body": body}}


def test_an_issue_becomes_a_pull_request(github, gitea, repo, model):
    number, event = labelled_issue(gitea, repo, AWKWARD)
    server = model(github, [FIX, DONE])
    work, publish = github.workflow("issue", "issues", event).values()
    assert not (work.failed or publish.failed), work.log + publish.log
    assert f"!touch ran\n\n{AWKWARD}" in told(server) and work.outputs == {"status": "finished"}
    (answer,) = gitea.comments(repo, number)
    assert answer["body"] == f"llmfun proposes {the_fix(gitea, repo)['html_url']}"
    assert_clean(github, server, [work, publish], gitea.tokens[BOT])


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ([fail(401)], "did not finish"),
        (
            [FIX, call("writeFile", path=".github/workflows/x.yml", content="on: push\n"), DONE],
            "could not open",
        ),
    ],
    ids=["failed", "refused"],
)
def test_an_issue_that_gets_no_pull_request_is_told_why(github, gitea, repo, model, script, said):
    number, event = labelled_issue(gitea, repo, None)
    server = model(github, script)
    github.workflow("issue", "issues", event)
    assert len(server.requests) == len(script)
    (answer,) = gitea.comments(repo, number)
    assert said in answer["body"] and answer["body"].endswith("/actions/runs/7")
    assert [branch["name"] for branch in gitea.api("GET", f"/repos/{repo}/branches")] == ["main"]


def test_a_red_build_becomes_a_pull_request(github, origin, model, tmp_path, request):
    forge, storage = GitHubMock(tmp_path / "remote"), Server(lambda _: Reply(200, build_log()))
    for each in (forge, storage):
        request.addfinalizer(each.stop)
    forge.push(origin, "main")
    github.contexts["secrets"]["GITHUB_TOKEN"] = forge.token
    github.variables |= {"GITHUB_API_URL": f"{forge.url}/api/v3", "GITHUB_REPOSITORY": forge.repo}
    jobs = [
        {"id": 1, "name": "lint", "conclusion": "success"},
        {"id": 2, "name": "unit $(touch ran)", "conclusion": "failure"},
    ]
    root, moved = f"/api/v3/repos/{forge.repo}/actions", Reply(302, headers={"location": storage.url})
    pages = {f"{root}/runs/5/jobs?per_page=100": {"jobs": jobs}, f"{root}/jobs/2/logs": moved}
    add_pages(forge, forge.token, pages)
    run = {"id": 5, "conclusion": "failure", "event": "push", "head_branch": "main"}
    run |= {"head_repository": {"full_name": forge.repo}, "head_sha": forge.tip("main")}
    server = model(github, [FIX, DONE])

    event = {"action": "completed", "workflow_run": run}
    fix, publish = github.workflow("red-build", "workflow_run", event).values()

    assert not (fix.failed or publish.failed), fix.log + publish.log
    assert ["authorization" in each.headers for each in storage.requests] == [False]
    assert_told_the_logs_end(server)
    assert_proposed_the_fix(forge)
    assert publish.summary.startswith(f"Published: <{forge.url}")
    assert_clean(github, server, [fix, publish], forge.token)
