"""`--out` leaves this run's results and no secret, and harms nothing that is not its own."""

import base64
import json
import threading

import pytest

from llmfun.check.redaction import Redactor
from llmfun.ci import redaction
from llmfun.ci.out import OutFolder
from llmfun.ci.publication import MAX_TITLE, CommandRun, Finding, Publication, Reproduction, Review
from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.events import Result
from tests.support.model_server import call, calls, fail, say, slow
from tests.support.projects import (
    Link,
    agent_edits,
    commit,
    git,
    open_changes,
    read_tree,
    write_tree,
)
from tests.support.scripts import write

KEY, PASSED = "canary-key-0123", "canary-passed-4567"
OLD = {
    "publication.json": Publication(reason="old").model_dump_json(),
    "summary.md": "old",
    "review.sarif": "old",
}


@pytest.fixture
def bench(bench):
    commit(bench.without_container().root, {"a.txt": "one\n"})
    return bench


@pytest.fixture
def out(bench):
    return bench.folder / "out"


def publication(folder):
    return Publication.model_validate_json((folder / "publication.json").read_bytes())


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_a_checked_run_leaves_a_proposal_with_its_patch_receipt_and_summary(bench, serve, out):
    serve(
        [calls(call("writeFile", path="b.txt", content="two\n"), call("taskDone", answer="Added the file."))]
    )
    write_tree(out, {**OLD, "notes.txt": "mine"})
    result = bench.events("-p", "go", "--check", "test -f b.txt", "--out", out, "--apply")[-1]
    assert names(out) == {
        "publication.json",
        "result.json",
        "summary.md",
        "changes.patch",
        "receipt.json",
        "notes.txt",
    }
    proposal = publication(out).proposal
    assert (proposal.commit, proposal.title) == (
        git(bench.root, "rev-parse", "HEAD").strip(),
        "Added the file",
    )
    assert [(file.path, base64.b64decode(file.content)) for file in proposal.files] == [("b.txt", b"two\n")]
    assert json.loads((out / "result.json").read_text()) == result
    assert json.loads((out / "receipt.json").read_text())["check"]["passed"]
    assert "b.txt" in (out / "summary.md").read_text()
    git(bench.root, "apply", "--check", "--reverse", out / "changes.patch")


def test_a_run_that_fails_keeps_its_patch_but_proposes_nothing(bench, serve, out):
    serve([call("writeFile", path="b.txt", content="two\n"), fail(401)])
    bench.run("-p", "go", "--out", out, expect=3)
    assert "exit code 3" in publication(out).reason and "+two" in (out / "changes.patch").read_text()


def test_a_run_that_cannot_start_replaces_an_earlier_ones_results(bench, out):
    bench.run("-p", "go", "--out", write_tree(out, OLD), "--pass-env", "NOT_SET_HERE", expect=2)
    assert "NOT_SET_HERE" in publication(out).reason
    assert names(out) == {"publication.json", "result.json", "summary.md"}


def test_a_killed_run_leaves_nothing_to_publish(bench, serve, out):
    asked = threading.Event()
    serve(lambda _: (asked.set(), slow(120, say("Late.")))[1])
    with bench.start("-p", "go", "--out", write_tree(out, OLD)) as process:
        assert asked.wait(120)
        process.kill()
    assert names(out) == {"publication.json"} and "killed" in publication(out).reason


def test_a_stopped_run_leaves_its_patch_and_result(bench, serve, out):
    asked, replies = threading.Event(), [call("writeFile", path="b.txt", content="two\n")]
    serve(lambda _: replies.pop() if replies else (asked.set(), slow(120, say("Late.")))[1])
    with bench.start("-p", "go", "--out", write_tree(out, OLD)) as process:
        assert asked.wait(120)
        process.terminate()
        process.communicate()
    assert "exit code 143" in publication(out).reason and "+two" in (out / "changes.patch").read_text()
    assert json.loads((out / "result.json").read_text())["status"] == "interrupted"


def test_a_red_check_leaves_its_receipt_and_proposes_nothing(bench, serve, out):
    serve([calls(call("writeFile", path="b.txt", content="two\n"), call("taskDone", answer="All is well."))])
    bench.configure(agent={"checkRounds": 1}).run("-p", "go", "--check", "test -f c", "--out", out, expect=1)
    assert "exit code 1" in publication(out).reason
    assert not json.loads((out / "receipt.json").read_text())["check"]["passed"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (("--no-such-flag", "-p", "go"), 2),
        (("-p", "--out=decoy", "--max-cost", PASSED), 2),
        (("pipeline", "run"), 2),
        (("pipeline", "run", "plan", "--dry-run"), 0),
        (("review", "--no-such-flag"), 2),
        (("-p", "go", "--config", KEY), 2),
    ],
    ids=range(6),
)
def test_a_command_that_starts_no_run_leaves_no_old_result(bench, out, arguments, code):
    bench.run(*arguments, "--out", write_tree(out, OLD), expect=code, env={"LLMFUN_API_KEY": KEY})
    assert names(out) == {"publication.json", "result.json", "summary.md"} and names(bench.root) == {
        ".git",
        "a.txt",
    }
    assert publication(out).reason != "old"
    assert not any(b"canary" in path.read_bytes() for path in out.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_publication_that_a_checkout_brought_is_replaced(tmp_path, encoding):
    planted = r'{"note": "\ud83d", "format": "llmfun\u002dpublication", "version": 9}'.encode(encoding)
    root = write_tree(tmp_path / "checkout", {"out/publication.json": planted})
    OutFolder(root / "out", root).begin()
    assert "has not ended" in publication(root / "out").reason


def test_a_folder_in_the_project_stays_out_of_the_workarea_and_the_changes(bench):
    for _ in range(2):
        assert "out/" not in bench.run("-p", "!find . -path './out/*'", "--out", "out").stdout
        assert publication(bench.root / "out").reason == "The run changed no files."
    bench.run("-p", "!mkdir -p out; echo forged | tee out/review.sarif out/summary.md b.txt", "--out", "out")
    assert [file.path for file in publication(bench.root / "out").proposal.files] == ["b.txt"]
    assert "out/" not in bench.run("diff").stdout and "review.sarif" not in names(bench.root / "out")


def test_in_place_the_folder_must_be_outside_the_project_and_gets_no_proposal(bench, out):
    refused = bench.run("-p", "!touch b.txt", "--in-place", "--out", "out", expect=2)
    assert "outside the project" in refused.stderr and not (bench.root / "b.txt").exists()
    bench.run("-p", "!echo two > b.txt", "--in-place", "--out", out)
    assert "--in-place" in publication(out).reason and "+two" in (out / "changes.patch").read_text()


def test_an_answer_that_is_not_valid_unicode_is_still_reported(tmp_path, out):
    (folder := OutFolder(out, tmp_path / "project")).begin()
    folder.write_run(
        Result("failed", 1, "Half a \ud83d pair", changed_files=("caf\udce9",), error="\ud83d"), None
    )
    assert "Half a" in (out / "summary.md").read_text() and "exit code 1" in publication(out).reason


def test_a_link_elsewhere_in_the_checkout_is_refused_and_the_users_own_is_followed(tmp_path):
    tree = {"checkout/.git/HEAD": "", "checkout/out": Link("../real"), "mine": Link("real"), "real/x": ""}
    root = write_tree(tmp_path, tree) / "checkout/package"
    with pytest.raises(UsageError, match="does not follow"):
        OutFolder(root / "../out/run", root).begin()
    assert names(tmp_path / "real") == {"x"}
    OutFolder(tmp_path / "mine/run", root).begin()
    assert names(tmp_path / "real/run") == {"publication.json"}


def test_finished_work_that_cannot_be_proposed_is_explained(bench, serve, out):
    serve([call("readFile", path="a.txt"), write("a.txt", "mine, fixed\n")])
    done = bench.write({"a.txt": "mine\n"}).run("-p", "go", "--out", out)
    for text in (done.stderr, publication(out).reason, (out / "summary.md").read_text()):
        assert "edits of yours that are not committed" in text


@pytest.mark.parametrize(
    ("command", "is_proposed"),
    [
        ("echo harmless > b.txt", True),
        ("echo $SECRET > b.txt", False),
        (f"printf '\\0%s' {KEY} > b.bin", False),
        ("touch $SECRET", False),
    ],
)
def test_no_known_secret_reaches_the_folder(bench, serve, out, command, is_proposed):
    serve([call("executeCommand", command=command), say(f"The keys are {KEY} and {PASSED}.")])
    flags = ("--pass-env", "SECRET", "--check", f"echo {PASSED[:5]}; echo $SECRET", "--out", out)
    bench.run("-p", f"go {KEY}", *flags, env={"LLMFUN_API_KEY": KEY, "SECRET": PASSED})
    assert not any(b"canary" in path.read_bytes() for path in out.iterdir())
    assert bool(publication(out).proposal) == (out / "changes.patch").exists() == is_proposed


@pytest.mark.parametrize("key", ["", KEY])
def test_an_output_arrives_whole_but_for_a_known_secret_and_then_with_a_warning(bench, serve, out, key):
    plain = {"token=abc": ["postgres://me:pw@127.0.0.1/db", str(bench.root), None, 1.5]}
    serve([call("taskDone", answer="Done.", output={**plain, "key": key})])
    flags = ("--output-schema", "/dev/stdin", "--out", out)
    run = bench.run("-p", "go", *flags, input='{"type": "object"}', env={"LLMFUN_API_KEY": KEY})
    assert json.loads((out / "result.json").read_text())["output"] == {**plain, "key": key and "[masked:key]"}
    assert ("masked in result.json" in run.stderr) == bool(key)


def test_a_review_is_masked_but_its_code_is_left_as_it_is(tmp_path, out, monkeypatch):
    commit_id = "c0ffee" * 6 + "0000"
    passed = {"A_LONG_VARIABLES_NAME": "canary", "SHA": commit_id, "LEVEL": "critical", "STATE": "finished"}
    for name, value in passed.items():
        monkeypatch.setenv(name, value)
    config = Config.model_validate({"sandboxConfig": {"passEnv": list(passed)}})
    place, ran = (
        {"start_line": 1, "end_line": 1, "severity": "critical"},
        CommandRun(exit_code=1, output="canary"),
    )
    leaking = Finding(
        **place,
        path="canary",
        title="canary".ljust(MAX_TITLE, "!"),
        reason="canary",
        suggestion="x = 'canary'",
        reproduction=Reproduction(command="echo canary", head=ran, base=ran),
    )
    sound = Finding(
        **place, path="a.py", title="Pass it on", reason="It is lost.", suggestion="f(token=token)"
    )
    review = Review(commit=commit_id, base=commit_id, summary="canary", findings=(leaking, sound))
    (folder := OutFolder(out, tmp_path / "project")).begin()
    folder.write_review(review, Result("finished", 0, "canary", output={"canary": ["canary"]}), config)
    assert names(out) == {"publication.json", "result.json", "summary.md", "review.sarif"}
    assert not any(b"canary" in path.read_bytes() for path in out.iterdir())
    written = publication(out).review
    assert (written.commit, written.findings[0].suggestion, written.findings[1]) == (commit_id, None, sound)
    assert json.loads((out / "result.json").read_text())["status"] == "finished"


@pytest.mark.parametrize(
    "tree",
    [
        {"out/summary.md": "my own summary"},
        {"out/publication.json": '{"title": "My paper"}'},
        {"out": "a file"},
        {"out": Link("../elsewhere")},
        {"out": Link(".git")},
        {"out": Link("../missing")},
    ],
)
def test_others_files_and_a_checkouts_links_are_refused_untouched(tmp_path, tree):
    root = write_tree(tmp_path / "checkout", {".git/HEAD": "", **tree})
    before = read_tree(write_tree(tmp_path, {"elsewhere/summary.md": "private"}))
    folder = OutFolder(root / "out", root)
    with pytest.raises(UsageError, match=r"--out|Cannot write"):
        folder.begin()
    folder.write_run(Result("error", 2), None)
    assert read_tree(tmp_path) == before and names(root / ".git") == {"HEAD"}


def test_a_link_with_a_results_name_is_replaced_and_its_target_is_left(tmp_path):
    links = {
        f"out/{name}": Link("../../private") for name in ("publication.json", "summary.md", "receipt.json")
    }
    root = write_tree(write_tree(tmp_path, {"private": "private"}) / "checkout", links)
    (folder := OutFolder(root / "out", root)).begin()
    folder.write_run(Result("error", 2), None)
    assert (tmp_path / "private").read_text() == "private"
    assert not any(path.is_symlink() for path in (root / "out").iterdir())


def test_a_link_that_appears_during_the_run_is_not_followed(tmp_path):
    root = write_tree(tmp_path / "checkout", {"docs/summary.md": "mine"})
    (folder := OutFolder(root / "out", root)).begin()
    write_tree(root, {"out": Link("docs")})
    with pytest.raises(UsageError, match="does not follow"):
        folder.write_run(Result("finished", 0), None)
    assert read_tree(root / "docs") == read_tree(write_tree(tmp_path / "same", {"summary.md": "mine"}))


def test_a_patch_is_searched_for_a_binary_part_once_however_many_files_it_has(tmp_path, monkeypatch):
    root = write_tree(tmp_path / "many", {"a": "one\n"})
    changes, searches = open_changes(root, tmp_path / "data"), []
    changes.begin_work(1)
    agent_edits(changes, dict.fromkeys("abc", "two\n"))
    monkeypatch.setattr(redaction, "has_binary_part", searches.append)
    assert redaction.secret_in_changes(changes, changes.patch(), Redactor(changes.config, root)) is None
    assert len(searches) == 1
