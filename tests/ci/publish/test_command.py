"""The command: where its target comes from, what it prints, and its exit codes."""

import json

import pytest

from llmfun.ci.forges.github import GitHub
from llmfun.ci.publication import FILE_NAME
from llmfun.ci.publish.target import Target
from llmfun.errors import UsageError
from tests.ci.publish.site import finding, only
from tests.support.forges.server import Reply
from tests.support.model_server import call, calls

URL = "http://127.0.0.1:1"  # No test here that uses it sends a request.


def variables_of_ci(site, folder):
    if site.forge.kind == "gitlab":
        place = {"CI_API_V4_URL": f"{site.relay.url}/api/v4", "CI_PROJECT_PATH": site.forge.repo}
        return {"GITLAB_CI": "true", "CI_MERGE_REQUEST_IID": str(site.number), **place}
    (event := folder / "event.json").write_text(json.dumps({"pull_request": {"number": site.number}}))
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_API_URL": f"{site.relay.url}/api/{'v1' if site.forge.kind == 'gitea' else 'v3'}",
        "GITHUB_REPOSITORY": site.forge.repo,
        "GITHUB_EVENT_PATH": str(event),
    }


def test_in_ci_it_needs_no_flag_and_takes_no_target_or_setting_from_the_folder(site, tmp_path):
    site.open_pull()
    site.review(finding(5))
    planted = {"url": URL, "repo": "other/one", "pr": 9, "event": "APPROVE"}
    document = json.loads((site.out / FILE_NAME).read_text())
    (site.out / FILE_NAME).write_text(
        json.dumps(document | planted | {"review": document["review"] | planted})
    )
    (site.out / ".llmfun.yaml").write_text("{ not YAML")
    done = site.run(**variables_of_ci(site, tmp_path))
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(site.forge.url) and len(done.stdout.split()) == 1
    assert len(site.inline) == len(site.comments) == 1
    assert not any(b"APPROVE" in request.content for request in site.relay.requests)


@only("github")
def test_each_outcome_has_its_exit_code_and_none_prints_the_token(site):
    def outcome(*flags):
        done = site.run(*site.flags, *flags)
        assert site.forge.token not in done.stdout + done.stderr and "Traceback" not in done.stderr
        return done.returncode, done.stdout

    site.write(reason="The run changed no files.")
    assert outcome() == (0, "")
    site.review()
    assert outcome() == (2, "")
    site.propose({"CODEOWNERS": "x"})
    assert outcome() == (6, "")
    site.propose({"a.txt": "x"})
    code, printed = outcome("--dry-run")
    assert code == 0 and printed.startswith("Would push the new branch llmfun/") and not site.relay.writes
    site.relay.answer = lambda request: Reply(401, {"message": request.headers["authorization"]})
    assert outcome() == (1, "")


@only("github", "gitea")
def test_a_checked_run_in_a_subfolder_becomes_a_pull_request_with_its_receipt(site, bench, serve):
    serve(
        [calls(call("writeFile", path="b.py", content="two\n"), call("taskDone", answer="Added the file."))]
    )
    flags = ("-w", site.checkout / "src", "--check", "test -f b.py", "--out", site.out)
    bench.without_container().run("-p", "go", *flags)
    done = site.run(*site.flags)
    (pull,) = site.forge.pulls()
    assert done.returncode == 0 and "warning" not in done.stderr
    assert pull.title == "Added the file" and "**passed**" in pull.body and "test -f b.py" in pull.body
    assert site.fetch(pull.branch)["src/b.py"] == b"two\n"


@only("gitlab")
def test_a_proposal_goes_into_the_branch_that_ci_runs_on(site, monkeypatch):
    site.commit({"b.py": "x"}, "release/1")
    for name, value in {"GITLAB_CI": "true", "CI_PROJECT_PATH": site.forge.repo}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CI_COMMIT_BRANCH", "release/1")
    site.propose({"a.txt": "x"})
    site.publish()
    assert [pull.target for pull in site.forge.pulls()] == ["release/1"]


@pytest.fixture
def event(tmp_path, monkeypatch):
    """It is a job on GitHub. Returns the event's file."""
    (path := tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    variables = {"ACTIONS": "true", "API_URL": URL, "REPOSITORY": "a/b", "REF": "refs/heads/dev"}
    for name, value in {**variables, "EVENT_PATH": str(path)}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    return path


def test_flags_win_and_another_forge_or_repository_inherits_nothing_that_is_not_its_own(event, monkeypatch):
    assert Target().with_ci() == Target("github", URL, "a/b", 7, "dev")
    assert Target(pull=8, repo="A/B").with_ci() == Target("github", URL, "A/B", 8, "dev")
    assert Target(repo="c/d").with_ci() == Target("github", URL, "c/d")
    assert Target("gitea").with_ci() == Target("gitea")
    monkeypatch.setenv("FORGEJO_ACTIONS", "true")
    assert Target().with_ci().forge == "gitea"


@pytest.mark.parametrize(
    ("content", "number"),
    [
        ({"issue": {"number": 3}}, None),
        ({"issue": {"number": 3, "pull_request": {"url": ""}}}, 3),
        ([], None),
    ],
)
def test_an_issue_is_not_taken_for_a_pull_request(event, content, number):
    event.write_text(json.dumps(content))
    assert Target().with_ci().pull == number


def test_a_job_that_names_no_address_does_not_fall_back_to_the_public_site(event, monkeypatch):
    monkeypatch.delenv("GITHUB_API_URL")
    monkeypatch.setenv("GITHUB_TOKEN", "a-token-for-tests")
    with pytest.raises(UsageError, match="--url"), Target().with_ci().opened(print):
        pass


@pytest.mark.parametrize(
    ("target", "token", "problem"),
    [
        (Target(), "secret", "Add --forge"),
        (Target("gitea", repo="a/b"), "secret", "Add --url"),
        (Target("gitea", URL), "secret", "Add --repo"),
        *(
            (Target("gitea", url, "a/b"), "secret", "--url takes")
            for url in (
                "127.0.0.1",
                "ftp://127.0.0.1",
                "http://me:secret@127.0.0.1",
                f"{URL}?t=secret",
                f"{URL}x",
            )
        ),
        *(
            (Target("gitea", URL, repo), "secret", "--repo takes")
            for repo in ("a", "a/..", "a/b/c", "a/b?x", f"{URL}/a/b", "")
        ),
        (Target("gitea", URL, "a/b"), "", "Set GITEA_TOKEN or FORGEJO_TOKEN"),
        (Target("gitlab", URL, "a/b"), "secret", "Set GITLAB_TOKEN"),
        (Target("gitea", URL, "a/b"), "secret\nsecret", "Copy it again"),
    ],
)
def test_a_missing_or_malformed_part_is_named_without_quoting_it(monkeypatch, target, token, problem):
    monkeypatch.setenv("GITEA_TOKEN", token)
    with pytest.raises(UsageError, match=problem) as raised, target.opened(print):
        pass
    assert "secret" not in str(raised.value)


def test_githubs_api_is_derived_from_the_sites_address():
    assert (
        GitHub.api_url(GitHub.public_url)
        == GitHub.api_url("https://api.github.com")
        == "https://api.github.com"
    )
    assert GitHub.api_url(URL) == GitHub.api_url(f"{URL}/api/v3") == f"{URL}/api/v3"


def test_plain_http_beyond_this_machine_gets_a_warning(monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", "a-token-for-tests")
    said = []
    with Target("gitea", URL, "a/b").opened(said.append):
        assert not said
    monkeypatch.setattr("llmfun.ci.publish.target.is_loopback", lambda _: False)
    with Target("gitea", URL, "a/b").opened(said.append):
        assert "unencrypted" in said[0]
