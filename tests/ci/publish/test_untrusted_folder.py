"""What a folder cannot do. All of it is refused before the forge is asked anything."""

import json
import os

import pytest

from llmfun.ci.publication import FILE_NAME, MAX_CONTENT_BYTES, MAX_FILES, MAX_FINDINGS, MAX_TEXT
from llmfun.ci.publish.folder import MAX_PUBLICATION_BYTES
from llmfun.ci.publish.run import publish
from llmfun.ci.publish.screening import called_out_by_name
from llmfun.ci.publish.steps import Refused, Steps
from llmfun.ci.publish.target import Target
from llmfun.errors import UsageError
from tests.ci.publish.site import finding, proposed
from tests.support.forges.server import Reply, Server
from tests.support.projects import Link

TOKEN, COMMIT = "a-token-for-tests", "a" * 40
FINDING = finding().model_dump()


def document(**part):
    return {"format": "llmfun-publication", "version": 1, **part}


def review(**given):
    return document(review={"commit": COMMIT, "base": COMMIT, **given})


def proposal(*files, **given):
    rows = [file if isinstance(file, dict) else proposed(*file).model_dump() for file in files]
    return document(proposal={"commit": COMMIT, "title": "Fix it", "files": rows, **given})


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Publishes `tmp_path`, after writing the publication if one is given. Returns what was said."""
    monkeypatch.setenv("GITEA_TOKEN", TOKEN)
    forge = Server(lambda _: Reply(418))

    def run(content=None, folder=tmp_path, pull=1):
        if content is not None:
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            (tmp_path / FILE_NAME).write_bytes(data)
        said = []
        publish(folder, Target("gitea", forge.url, "owner/project", pull), Steps(said.append))
        return said

    yield run
    forge.stop()
    assert not forge.requests


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "not valid JSON"),
        (b'{"format": "llmfun-publication", "rev', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"format": "llmfun-publication", "version": 1, "reason": "a", "reason": "b"}', "appears twice"),
        ([], "not one of llmfun's"),
        ({"reason": "x"}, "not one of llmfun's"),
        (document(version=2, novelty={}), "newer llmfun"),
        (document(), "must hold one of"),
        (review() | {"reason": "x"}, "must hold one of"),
        (review(commit="main"), "at review.commit"),
        (review(commit=f"{COMMIT}\n"), "at review.commit"),
        (review(findings=[FINDING] * (MAX_FINDINGS + 1)), "at most 100"),
        (review(findings=[FINDING | {"reason": "x" * (MAX_TEXT + 1)}]), "at review.findings.0.reason"),
        (review(findings=[FINDING | {"severity": "approved"}]), "at review.findings.0.severity"),
        (review(summary="\ud800"), "at review.summary"),
        (proposal(*((f"{n}", "x") for n in range(MAX_FILES + 1))), "at most 300"),
        (proposal({"path": "a", "mode": "160000", "content": ""}), "at proposal.files.0.mode"),
        (proposal({"path": "a", "content": "not base64"}), "is not base64"),
        (proposal({"path": "a", "content": "\ud800"}), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_publication_is_refused_with_its_fault(attempt, content, problem):
    with pytest.raises(UsageError, match=problem):
        attempt(content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_publication_that_an_editor_saved_again_is_read(attempt, encoding):
    text = json.dumps(document(reason="Déjà vu."), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert attempt(text.encode(encoding), pull=None)[0].endswith("Déjà vu.")


@pytest.mark.parametrize("name", [FILE_NAME, "receipt.json"])
@pytest.mark.parametrize("kind", ["link", "pipe", "folder", "huge"])
def test_only_regular_files_of_a_limited_size_are_read(attempt, tmp_path, name, kind):
    for each in (FILE_NAME, "elsewhere.json"):
        (tmp_path / each).write_text(json.dumps(proposal(("a", "x"))))
    (path := tmp_path / name).unlink(missing_ok=True)
    make = {"link": lambda: path.symlink_to("elsewhere.json"), "pipe": lambda: os.mkfifo(path)}
    make.get(kind, path.mkdir if kind == "folder" else path.touch)()
    if kind == "huge":
        os.truncate(path, MAX_PUBLICATION_BYTES + 1)
    with pytest.raises(
        UsageError, match={"link": "is a link", "huge": "larger than"}.get(kind, "not a regular")
    ):
        attempt()


def test_the_folder_must_be_one_and_no_link(attempt, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    for name, problem in {
        "link": "is a link",
        "missing": "There is no",
        FILE_NAME: "Not a directory",
    }.items():
        with pytest.raises(UsageError, match=problem):
            attempt(review(), folder=tmp_path / name)


CALLED_OUT = """
    .github/workflows/ci.yml .github/actions/x/run.js .github/dependabot.yml .github tools/action.yaml
    .gitea/workflows/a.yml .forgejo/workflows/a.yml .gitlab-ci.yml ci/test.gitlab-ci.yml .gitlab/ci/a.yml
    Jenkinsfile .circleci/config.yml CODEOWNERS docs/CODEOWNERS AGENTS.md sub/CLAUDE.md .llmfun.yaml
    .claude/skills/a/SKILL.md .cursorrules .git/config sub/.git/hooks/x .git git~1/config .gitmodules
    .gitattributes .husky/x .envrc setup.py .github./workflows/a.yml AGENTS.md. .github\\workflows\\a.yml
    .git\u200chub/workflows/a.yml CODEOWNER\u017f ../up /etc/x a//b a/./b a/
"""


@pytest.mark.parametrize("spell", [str, str.upper, str.lower, str.title])
def test_called_out_and_crooked_paths_are_known_in_any_letter_case(spell):
    assert [
        path for path in [*CALLED_OUT.split(), "a\nb", "a\0b"] if not called_out_by_name(spell(path))
    ] == []


def test_ordinary_paths_are_not_called_out():
    paths = "src/owners/list.py .gitignore docs/github.md tests/test_action.py README.md né/日本.txt"
    assert list(filter(called_out_by_name, paths.split())) == []


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ([(".GitHub/Workflows/ci.yml", "x")], r"Workflows/ci.yml: CI runs it\n.*git apply"),
        ([("CODEOWNERS", None)], "who must approve"),
        ([("docs", Link("src"))], "it is a link"),
        ([("a", "x"), ("a", "y")], "has it twice"),
        ([("a", "x"), ("a/b", "y")], "as a file and as a folder"),
        ([("a\n::error::\x1b[2J", "x")], r"a\\n::error::\\x1b"),
        ([(f".github/{n}", "x") for n in range(30)], "and 10 more"),
    ],
)
def test_one_such_file_refuses_the_whole_proposal(attempt, files, problem):
    with pytest.raises(Refused, match=problem):
        attempt(proposal(("fine.txt", "x"), *files))


def test_files_over_the_limit_together_are_refused(attempt):
    with pytest.raises(Refused, match="limit of 20 MB"):
        attempt(proposal(("a", bytes(MAX_CONTENT_BYTES)), ("b", "x")))


def test_deep_paths_cannot_use_up_the_tokens_rate_limit(attempt):
    with pytest.raises(Refused, match="over 300 folders"):
        attempt(proposal(*((f"{top}/{'a/' * 150}file", "x") for top in "xy")))


@pytest.mark.parametrize(
    "content",
    [
        review(summary=f"It is {TOKEN}."),
        document(reason=TOKEN),
        proposal(("a", f"key = {TOKEN}")),
        proposal((f".github/{TOKEN}", "x")),
    ],
)
def test_a_folder_that_holds_the_token_is_neither_posted_nor_quoted(attempt, content):
    with pytest.raises(Refused, match="the value of GITEA_TOKEN") as raised:
        attempt(content)
    assert TOKEN not in str(raised.value)
