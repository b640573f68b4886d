import pytest
from typer.testing import CliRunner

from llmfun.cli.main import build
from llmfun.errors import ApplyRefused, UsageError
from llmfun.invocation import Invocation
from tests.support.projects import agent_edits, git, open_changes, read_tree, write_tree


@pytest.fixture
def llmfun(root, data_dir, monkeypatch):
    """Runs a command in `src`, with an active chat session that has changed three files."""
    monkeypatch.setenv("LLMFUN_DATA_DIR", str(data_dir))
    monkeypatch.chdir(write_tree(root, {"src/a.py": "old\n", "b": "b\n", ".env": "canary"}) / "src")
    sessions = Invocation.load(root).sessions
    sessions.activate(session := sessions.create())
    changes = open_changes(root, data_dir, session.id)
    changes.begin_work(1)
    agent_edits(changes, {"src/a.py": "new \x1b[2J\n", "b": None, ".envrc": "run\n"})
    app = build(["diff", "apply", "discard"])
    return lambda *words: CliRunner().invoke(app, words, catch_exceptions=False)


def test_in_a_pipe_diff_prints_only_a_patch_and_its_notes_go_to_standard_error(llmfun, root):
    result = llmfun("diff")
    assert ".envrc: a shell" in result.stderr and ".env: it looks like a secret" in result.stderr
    git(root, "apply", stdin=result.stdout_bytes)
    assert read_tree(root) == {"src/a.py": b"new \x1b[2J\n", ".envrc": b"run\n", ".env": b"canary"}
    assert (llmfun("diff").stdout, llmfun("apply").stdout) == ("", "Nothing to apply.\n")


def test_the_coloured_view_holds_no_escape_code_but_its_own(llmfun):
    assert "\x1b[31m-old\x1b[0m\n\x1b[32m+new \\x1b[2J\x1b[0m\n" in llmfun("diff", "--color", "a.py").stdout


def test_changes_made_on_another_branch_are_applied_with_a_warning(llmfun, root):
    git(root, "init", "-q", "-b", "trunk")
    Invocation.load(root).sessions.find(None).meta.update(branch="trunk")
    assert "warning" not in llmfun("diff").stderr
    git(root, "checkout", "-q", "-b", "topic")
    result = llmfun("apply")
    assert "made on the branch trunk, but you are on topic" in result.stderr
    assert result.stdout.endswith("Applied 3 changes.\n")


def test_stat_counts_lines(llmfun):
    assert llmfun("diff", "--stat").stdout.splitlines()[1:] == [
        "deleted  b        | +0 -1",
        "modified src/a.py | +1 -1",
        "3 files changed, +2 -2",
    ]


def test_paths_count_from_the_current_folder(llmfun, root):
    llmfun("diff", ".")
    with pytest.raises(ApplyRefused):
        llmfun("apply")
    assert llmfun("apply", "a.py").stdout == "modified src/a.py\nApplied 1 change.\n"
    assert llmfun("discard", "../b", str(root / ".envrc")).stdout.endswith("Discarded 2 changes.\n")
    for path in ("../../elsewhere", "missing", ""):
        with pytest.raises(UsageError):
            llmfun("discard", path)
