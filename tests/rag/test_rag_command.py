import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from llmfun.models.embedded import extra
from llmfun.rag.dialogue import Dialogue
from tests.support.documents import pdf
from tests.support.files import write_files
from tests.support.in_process import run_here
from tests.support.knowledge import turn


@pytest.fixture
def run(tmp_path, server, monkeypatch):
    """Runs `llmfun rag` in a small project, and gives its exit code, output and errors."""
    settings = {"dataDir": str(tmp_path / "data"), "embedConfig": server.settings()}
    write_files(
        tmp_path, {"config.yaml": json.dumps(settings), "project/src/a.py": "def bark():\n    dog()\n"}
    )
    write_files(tmp_path, {"project/docs/a.md": "Intro\n\n# Cars\nA car \x1b[2J.\n"})
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(tmp_path / "config.yaml"))
    monkeypatch.chdir(tmp_path / "project")

    def run(*arguments):
        done = run_here(["rag", *arguments], Path.cwd(), tmp_path / "config.yaml")
        return done.returncode, done.stdout, done.stderr

    return run


def listed(run, *arguments):
    return [row["source"] for row in json.loads(run("list", "--json", *arguments)[1])]


def test_add_then_query_as_json(run):
    assert run("add", ".")[1].startswith("2 added")
    code, output, errors = run("query", "automobile", "--mode", "vector", "-k", "1", "--json")
    (hit,) = json.loads(output)
    assert (code, errors, hit.pop("score") > 0) == (0, "", True)
    assert hit == {"source": "docs/a.md", "startLine": 3, "endLine": 4, "text": "# Cars\nA car \x1b[2J."}
    assert run("query", "", "--json")[:2] == (0, "[]\n")


def test_hits_are_safe_to_show_and_marked_when_stale(run, tmp_path):
    run("add")
    output = run("query", "car")[1]
    assert output.startswith("docs/a.md:3-4")
    assert "\x1b" not in output
    assert "stale" not in output
    (tmp_path / "project/docs/a.md").write_text("changed")
    assert "stale" in run("query", "car")[1].splitlines()[0]


def test_upstream_spellings_work_in_any_order(run, tmp_path):
    database = tmp_path / "other.db"
    assert "would add docs/a.md" in run("--add", "--db", database, "--path", ".", "--dry-run")[1]
    assert not database.exists()
    assert run("--db", database, "--add", "--path", ".", "-i", r"\.(md|py)$", "-e", "^src")[0] == 0
    assert (listed(run, "--db", database), listed(run)) == (["docs/a.md"], [])
    assert run("--sync", "src", "--db", database)[1].startswith("1 added")
    assert run("--rm", "--db", database, "-i", "md$")[1] == "removed docs/a.md\n"
    assert "src/a.py" in run("--list", "--db", database)[1]


def test_a_deleted_folder_can_be_synced_away(run, tmp_path):
    run("add")
    (tmp_path / "project/docs").rename(tmp_path / "moved")
    assert "1 removed" in run("sync", "docs")[1]
    run("add", tmp_path / "moved")
    assert sorted(listed(run)) == [str(tmp_path / "moved/a.md"), "src/a.py"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["add", "absent"], 2, "does not exist"),
        (["sync", "absent"], 2, "does not exist"),
        (["add", "-i", "*.md"], 2, "not a regular expression"),
        (["query", "x", "--db", "absent.db"], 2, "does not exist"),
        (["add", "--db", "docs"], 1, "docs"),
        (["rm"], 2, "Nothing was named"),
        (["rm", "docs"], 1, "nothing was removed"),
    ],
)
def test_mistakes_are_explained(run, arguments, code, message):
    ending, output, errors = run(*arguments)
    assert (ending, output, message in errors) == (code, "", True)


def test_without_an_embedder_add_and_query_work_and_say_so(run, server):
    server.broken = True
    code, _, errors = run("add")
    assert (code, "text search only" in errors) == (0, True)
    code, output, errors = run("query", "bark")
    assert (code, output.startswith("src/a.py:1-2"), "Only text search" in errors) == (0, True, True)


def test_the_dialogue_report_changes_nothing_and_needs_no_embedder(run, rag, server):
    knowledge = rag()
    dialogue = Dialogue(knowledge.config, knowledge.project, print)
    dialogue.index_later("20260301-120000-0a1f", turn(2, "hello", "ok") + turn(3, "more", "ok"))
    dialogue.flush()
    folder = knowledge.project.store_dir / "dialogue"
    (folder / "20260301-120000-dead.db").write_text("garbage " * 100)
    before = {path: path.read_bytes() for path in folder.glob("*.db")}
    code, output, errors = run("--dialogue")
    assert (code, "turns 2-3: 2 episodes" in output, "dead.db" in errors) == (0, True, True)
    assert {path: path.read_bytes() for path in folder.glob("*.db")} == before
    assert not server.requests


def test_a_terminal_gets_a_progress_bar(run):
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100", "TTY_COMPATIBLE": "1"}
    command = [sys.executable, "-m", "llmfun", "rag", "add"]
    subprocess.run(command, stderr=theirs, env=variables, check=True)
    shown = os.read(ours, 1 << 16).decode(errors="replace")
    os.close(ours)
    os.close(theirs)
    assert "Indexing" in shown
    assert "━" in shown


def test_a_projects_link_cannot_choose_where_a_database_is_written(run, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "project/indexes").symlink_to(tmp_path / "outside")
    code, _, errors = run("add", "--db", "indexes/docs.db", "docs")
    assert (code, "through a link" in errors, os.listdir(tmp_path / "outside")) == (2, True, [])


@pytest.mark.parametrize("command", [("list",), ("rm", "docs"), ("query", "car")])
def test_a_misspelt_database_is_not_taken_for_an_empty_one(run, command):
    code, _, errors = run(*command, "--db", "typo.db")
    assert code == 2 and "typo.db does not exist" in errors


def test_an_exclusion_alone_names_no_file_to_remove(run):
    run("add")
    assert run("rm", "--topic", "absent", "-e", "docs")[0] == 1
    assert listed(run) == ["docs/a.md", "src/a.py"]


def test_a_documents_hit_has_its_page_and_skipped_files_are_named(run, tmp_path):
    pictures = {f"{number}.png": b"\x89PNG" for number in range(7)}
    write_files(tmp_path / "project", {"a.pdf": pdf("Apples", "Pears"), "sc\nan.pdf": pdf("")} | pictures)
    code, output, errors = run("add")
    assert (code, "8 skipped (7 binary, 1 no text)" in output) == (0, True)
    assert "skipped sc\\nan.pdf: no text. If it is a scan" in errors
    assert "skipped (binary): 0.png, 1.png, 2.png, 3.png, 4.png and 2 more" in errors
    assert "skipped 6.png: binary." in run("sync", "--dry-run")[2]
    assert run("query", "pears")[1].startswith("a.pdf:5-5, page 2 (rag, score")
    assert json.loads(run("query", "pears", "--json")[1])[0]["location"] == "page 2"


@pytest.mark.parametrize("command", ["add", "sync"])
def test_naming_a_file_that_cannot_be_read_fails_after_the_rest_is_indexed(run, tmp_path, command):
    write_files(tmp_path / "project", {"a.pdf": "text", "a.bin": b"\0", ".env": "A=1", "empty.py": ""})
    code, _, errors = run(command, "a.pdf", "a.bin", ".env", "empty.py", "docs")
    assert (code, listed(run), errors.count("was not indexed")) == (1, ["docs/a.md"], 3)
    assert "a.pdf was not indexed: damaged. It is not a PDF" in errors
    assert run("sync")[0] == 0


def test_a_wildcard_may_name_the_lock_files_of_open_documents(run, tmp_path):
    locks = dict.fromkeys(["~$draft.docx", "~$old.doc"], b"\x05Alice".ljust(162, b"\0"))
    write_files(tmp_path / "project", locks)
    code, _, errors = run("add", *locks, "docs")
    assert (code, listed(run)) == (0, ["docs/a.md"])
    assert "skipped (lock file): ~$draft.docx, ~$old.doc" in errors


def test_without_the_local_extra_the_advice_is_how_to_get_an_embedder(run, tmp_path, monkeypatch):
    write_files(tmp_path, {"config.yaml": json.dumps({"dataDir": str(tmp_path / "data")})})
    monkeypatch.setattr(extra, "is_installed", lambda: False)
    for arguments in (["add"], ["sync"], ["query", "bark"]):
        code, _, errors = run(*arguments)
        assert (code, extra.install_command() in errors, "embedConfig: {server:" in errors) == (0, True, True)
        assert "to embed them" not in errors
