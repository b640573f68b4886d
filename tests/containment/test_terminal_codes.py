"""Nothing from a project, a command or the model can give orders to the user's terminal."""

import os
import pty
from contextlib import suppress

import pytest

from tests.support.model_server import ModelServer, call, calls, fail, say
from tests.support.scripts import shell

# Set the title, clear the screen, hide text, the same by a one-character introducer, and reverse the text.
CODES = ("\x1b]0;owned\x07", "\x1b[2J", "\x1b[8m", "\x9b8m", "\u202e")
HOSTILE = "mark" + "".join(CODES)


def written_to_terminal(bench, *arguments, expect=0):
    """What the program writes to a terminal."""
    ours, theirs = pty.openpty()
    variables = {"TERM": "xterm", "COLUMNS": "300"}
    with bench.start(*arguments, stdout=theirs, stderr=theirs, env=variables) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:  # Linux ends it with an error.
            while chunk := screen.read(1 << 16):
                shown += chunk
    assert process.returncode == expect, shown
    return shown.decode(errors="surrogateescape")


def assert_spelled_out(bench, *arguments, expect=0):
    """The hostile text must be there, or its absence would prove nothing."""
    shown = written_to_terminal(bench, *arguments, expect=expect)
    assert "mark" in shown and "owned" in shown, (arguments, shown)
    assert [code for code in CODES if code in shown] == [], (arguments, shown)


@pytest.mark.slow
def test_file_names_contents_and_the_models_words_are_spelled_out(bench):
    bench.write({f"{HOSTILE}.txt": f"{HOSTILE}\n", f"{HOSTILE}/.env": "withheld"})
    edit = shell(
        'for name in mark*.txt; do cat "$name" | tee "new$name" >> "$name.copy"; done; cat mark*.txt'
    )
    script = [calls(edit, call("readFile", path=HOSTILE + "x"), call(HOSTILE)), say(HOSTILE)]
    with ModelServer(script) as server:
        assert_spelled_out(bench.use(server), "-p", HOSTILE)
    for words in ("diff", "diff --stat", "diff --patch", "sessions list", "sessions show", "sessions export"):
        assert_spelled_out(bench, *words.split())
    assert_spelled_out(bench, "tool_metrics")
    assert_spelled_out(bench, "discard", f"new{HOSTILE}.txt")
    assert_spelled_out(bench, "apply")
    assert (bench.root / f"{HOSTILE}.txt.copy").read_text() == f"{HOSTILE}\n"


def test_a_commands_output_is_spelled_out_on_a_terminal_and_exact_in_a_pipe(bench):
    bench.write({"codes": HOSTILE})
    assert_spelled_out(bench, "exec", "--", "cat codes; cat codes >&2")
    assert_spelled_out(bench, "-p", "!cat codes")
    assert bench.run("exec", "--", "cat codes").stdout == HOSTILE


@pytest.mark.slow
def test_indexed_text_is_spelled_out(bench):
    bench.write({f"{HOSTILE}.txt": f"needle {HOSTILE}\n"}).configure(embedConfig={"type": "none"})
    bench.run("rag", "add", ".")
    assert_spelled_out(bench, "rag", "query", "needle")


@pytest.mark.slow
def test_skills_warnings_and_errors_are_spelled_out(bench):
    escaped = HOSTILE.encode("unicode_escape").decode()
    bench.write(
        {
            ".agents/skills/listed/SKILL.md": f'---\nname: listed\ndescription: "{escaped}"\n---\nText.\n',
            f".agents/skills/{HOSTILE}/SKILL.md": "---\nname: [\n---\n",
        }
    )
    assert_spelled_out(bench, "skills", "list")
    assert_spelled_out(bench, "skills", "validate", f".agents/skills/{HOSTILE}", expect=1)
    with ModelServer([fail(400, {"error": {"message": HOSTILE}})]) as server:
        assert_spelled_out(bench.without_container().use(server), "-p", "Go", "--no-cwd-config", expect=3)
