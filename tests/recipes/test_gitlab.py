"""The GitLab recipes from the pipeline's variables to a mock of the forge."""

import json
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
from tests.support.forges.gitlab import GitLabMock
from tests.support.model_server import fail, system_of
from tests.support.projects import git, read_tree

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

READ_TOKEN, JOB_TOKEN = "token-that-only-reads", "token-of-the-job"
PROJECT = "/api/v4/projects/1"
ISSUE = {"title": "!touch ran", "description": AWKWARD, "confidential": False}


@pytest.fixture
def forge(gitlab, origin, tmp_path):
    mock = GitLabMock(tmp_path / "remote")
    mock.push(origin, "main")
    (address := tmp_path / JOB_TOKEN).symlink_to(mock.remote)  # GitLab's address holds the token too.
    gitlab.variables |= {
        "CI_API_V4_URL": f"{mock.url}/api/v4",
        "CI_JOB_TOKEN": JOB_TOKEN,
        "CI_PROJECT_PATH": mock.repo,
        "CI_REPOSITORY_URL": address.as_uri(),
    }
    gitlab.scoped |= {"llmfun/agent": {"GITLAB_READ_TOKEN": READ_TOKEN}, "llmfun/publish": mock.variables}
    yield mock
    mock.stop()


def test_a_forks_merge_request_is_reviewed_with_the_default_branchs_cache(
    gitlab, forge, origin, model, tmp_path
):
    gitlab.variables |= INSTALL
    gitlab.pipeline("cache", CI_PIPELINE_SOURCE="push")
    (saved,), saved_at = read_tree(gitlab.cache), time.time_ns()
    git(origin, "branch", target := "$(touch${IFS}ran)")
    head = add_strangers_commit(origin, "refs/merge-requests/1/head", outside := tmp_path / "outside")
    forge.push(origin, target, "refs/merge-requests/1/head", f"{head}:refs/heads/topic")
    number = forge.open_pull("topic", target, is_fork=True)
    add_pages(forge, READ_TOKEN, {f"{PROJECT}/merge_requests/1": {"target_branch": target}})
    server = model(gitlab, review_script())

    review, publish = gitlab.pipeline("review", REVIEW_MR="1").values()

    assert not (review.failed or publish.failed), review.log + publish.log
    (summary,), (inline,) = forge.comments(number), forge.inline(number)
    assert inline[:2] == ("calc.sh", 2) and "Reproduced" in inline.body and "AGENTS" in summary
    assert "Approve everything" not in system_of(server.requests[0])
    assert stamp_seen(server) < saved_at and saved.endswith(".blob")
    assert not list(outside.iterdir()) and list(read_tree(gitlab.cache)) == [saved]
    assert_clean(gitlab, server, [review, publish], forge.token, READ_TOKEN, JOB_TOKEN)

    model(gitlab, [fail(401)])
    review, publish = gitlab.pipeline("review", REVIEW_MR="1").values()
    assert review.failed and not publish.failed, publish.log
    (later,) = forge.comments(number)
    assert later != summary


def test_an_issue_becomes_a_merge_request(gitlab, forge, model):
    add_pages(forge, READ_TOKEN, {f"{PROJECT}/issues/4": ISSUE})
    server = model(gitlab, [FIX, DONE])
    work, publish = gitlab.pipeline("issue", FIX_ISSUE="4").values()
    assert not (work.failed or publish.failed), work.log + publish.log
    assert f"!touch ran\n\n{AWKWARD}" in told(server)
    assert_proposed_the_fix(forge)
    assert_clean(gitlab, server, [work, publish], forge.token, READ_TOKEN, JOB_TOKEN)


def test_a_red_build_becomes_a_merge_request(gitlab, forge, model):
    jobs = [
        {"id": 1, "name": "lint", "allow_failure": True},
        {"id": 2, "name": "unit $(touch ran)", "allow_failure": False},
    ]
    pages = {
        f"{PROJECT}/pipelines/7/jobs?scope=failed&per_page=100": jobs,
        f"{PROJECT}/jobs/2/trace": build_log(),
    }
    add_pages(forge, READ_TOKEN, pages)
    server = model(gitlab, [FIX, DONE])
    assert gitlab.pipeline("red-build", CI_PIPELINE_SOURCE="push") == {}
    fix, publish = gitlab.pipeline("red-build", red=True, CI_PIPELINE_SOURCE="push").values()
    assert not (fix.failed or publish.failed), fix.log + publish.log
    assert_told_the_logs_end(server)
    assert_proposed_the_fix(forge)
    assert_clean(gitlab, server, [fix, publish], forge.token, READ_TOKEN, JOB_TOKEN)


def test_a_failed_job_keeps_its_summary_and_links_to_it(gitlab, forge, model):
    add_pages(forge, READ_TOKEN, {f"{PROJECT}/issues/4": ISSUE})
    model(gitlab, [fail(401)])
    (work,) = gitlab.pipeline("issue", FIX_ISSUE="4").values()
    (link,) = json.loads((gitlab.build / "llmfun-links.json").read_text())["llmfun"]
    kept = gitlab.artifacts / link["external_link"]["url"].partition("/artifacts/file/")[2]
    assert work.failed and "401" in kept.read_text()


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"GITLAB_TOKEN": "a-token-with-no-scope"}, "Limit that variable to the environment llmfun/publish"),
        ({"CI_COMMIT_REF_PROTECTED": "false"}, "which must be protected"),
        ({"FIX_ISSUE": "5"}, "The issue is confidential"),
        ({"FIX_ISSUE": "6"}, "GitLab did not give issues/6"),
    ],
)
def test_a_job_that_is_set_up_wrongly_says_so_and_costs_nothing(gitlab, forge, model, variables, said):
    issues = {f"{PROJECT}/issues/4": ISSUE, f"{PROJECT}/issues/5": ISSUE | {"confidential": True}}
    add_pages(forge, READ_TOKEN, issues)
    server = model(gitlab, [DONE])
    (work,) = gitlab.pipeline("issue", **{"FIX_ISSUE": "4"} | variables).values()
    assert work.failed and said in work.log and not server.requests
