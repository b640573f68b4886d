import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmfun import events
from llmfun.changes.reviewing.render import Line
from llmfun.chat import Message, Usage
from llmfun.interactive.blocks import Answer, Card, Note, Reasoning, Said
from llmfun.interactive.transcript import Transcript
from llmfun.sandbox.base import CommandResult
from llmfun.sessions.history import History
from llmfun.text import printable
from llmfun.tools.command_output import format_result
from llmfun.tui.markdown import markdown_rows
from llmfun.tui.paint import block_rows
from llmfun.tui.rows import plain
from tests.support.chat_drivers import painted

FRAGMENTS = [
    "\x1b[2J",
    "\x9b",
    "\u202e",
    "\ud800",
    "\r",
    "\n",
    "\n\n",
    "\t",
    "```",
    "- ",
    "> ",
    "|a|b|\n|-|-|\n",
]
FRAGMENTS += ["<http://a/%1b%e2%80%ae>", "&#x202e;", "[/]", "[a](b)", "日本語", "word " * 9, "# ", "**"]


def blocks_of(text):
    finished = [Card("executeCommand", json.dumps({"command": text})), Card(text, text), Card("edit", "{}")]
    finished[0].finish(text, ok=True, exit_code=1)
    finished[1].finish(text, ok=False)
    finished[2].finish("", ok=True, diff=text)
    live = Card("executeCommand", "{}", output=text, seconds=1)
    live.finish("", ok=True, exit_code=0)
    return [live, Said(text), Answer(text), Reasoning(text), Note([Line(text)]), *finished]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join), st.booleans())
def test_no_block_lets_a_control_code_or_a_link_through(text, expanded):
    for block in blocks_of(text):
        block.expanded = expanded
        for part in (part for row in block_rows(block, 40) for part in row):
            assert printable(part.text) == part.text and "\n" not in part.text
            assert not (part.style and part.style.link)


@pytest.mark.parametrize(
    "text",
    [
        "[bold red]x[/] [@click=app.quit]y",
        "<script>a</script> <!-- b -->",
        "[a]: http://example.org",
        "&lt; :smile:",
    ],
)
def test_markup_is_shown_as_it_was_written(text):
    assert painted([Answer(text)]).strip() == text


def test_a_link_shows_where_it_leads():
    assert "safe (http://example.org/x)" in painted([Answer("[safe](http://example.org/x)")])


def test_code_is_highlighted_before_its_fence_closes():
    (row,) = markdown_rows("```python\ndef name(): return 1", 40)
    colours = {part.text.strip(): part.style.color for part in row if part.style}
    assert colours["def"] == colours["return"] != colours["name"]


def test_long_code_and_lists_keep_every_line_in_order():
    code = [f"x{number} = 1" if number % 7 else "" for number in range(1, 200)]
    assert [plain(row)[2:].rstrip() for row in markdown_rows("\n".join(["```py", *code, "```"]), 40)] == code
    items = markdown_rows("\n".join(f"{number}. item" for number in range(1, 41)), 40)
    assert [plain(row).split() for row in items] == [[str(number), "item"] for number in range(1, 41)]


def test_a_card_shows_the_end_of_live_output_and_unfolds_to_all_of_it():
    transcript = Transcript()
    transcript.feed(events.ToolStarted("1", "executeCommand", '{"command": "make"}'))
    transcript.feed(events.ToolOutput("1", "".join(f"step {number}\n" for number in range(30))))
    folded = painted(transcript.blocks)
    assert (
        "● $ make" in folded
        and "24 more lines" in folded
        and "step 29" in folded
        and "step 3\n" not in folded
    )
    transcript.blocks[0].expanded = True
    assert "step 3\n" in painted(transcript.blocks)


@pytest.mark.parametrize(
    ("text", "ok", "exit_code", "expected"),
    [
        ("Exit code 3.\nlive", True, 3, "✗ $ make  exit 3\n  │ live"),
        ("Exit code 0.\no\nstderr:\ne", True, 0, "✓ $ make  exit 0\n  │ o\n  │ stderr:\n  │ e"),
        ("Exit code 0.\nfine", True, 3, "✗ $ make  exit 3\n  │ Exit code 0.\n  │ fine"),
        ("Exit code 1.\nbroken", True, 0, "✓ $ make  exit 0\n  │ Exit code 1.\n  │ broken"),
        ("Exit code 0.\nslow", False, 137, "✗ $ make\n  │ Exit code 0.\n  │ slow"),
    ],
)
def test_a_cards_state_follows_the_exit_code_and_not_the_text(text, ok, exit_code, expected):
    transcript = Transcript()
    transcript.feed(events.ToolStarted("1", "executeCommand", '{"command": "make"}'))
    transcript.feed(events.ToolOutput("1", "live\n"))
    transcript.feed(events.ToolFinished("1", "executeCommand", ok, text, 0, exit_code=exit_code))
    assert painted(transcript.blocks) == expected


@pytest.mark.parametrize("output", ["", "Killed\n"])
def test_a_finished_card_shows_the_notes_that_the_model_got(output):
    result = CommandResult(137, output, "", 1, notes=("The container ran out of memory.",))
    transcript = Transcript()
    transcript.feed(events.ToolStarted("1", "executeCommand", '{"command": "make"}'))
    transcript.feed(events.ToolOutput("1", output))
    transcript.feed(events.ToolFinished("1", "executeCommand", True, format_result(result), 0, exit_code=137))
    assert painted(transcript.blocks).endswith("│ The container ran out of memory.")


@pytest.mark.parametrize("line", ["echo good", "echo boo; echo bad >&2; exit 2", "true", " "])
async def test_a_users_command_looks_the_same_when_it_is_read_back(project, line):
    live = Transcript()
    async with project.runner(seen := []) as runner:
        await runner.run_command(line)
    for event in seen:
        live.feed(replace(event, seconds=0) if isinstance(event, events.ToolFinished) else event)
    [card] = [block for block in live.blocks if isinstance(block, Card)]
    card.expanded = False
    stored = History(runner.session.history_path, read_only=True).entries
    assert painted(Transcript().replay(stored)) == painted([card])
    assert "Exit code" not in painted([card])


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("Exit code 0.\nout", "✓ $ make  exit 0\n  │ out"),
        ("Exit code 2.\nExit code 0.", "✗ $ make  exit 2\n  │ Exit code 0."),
        ("Timed out: stopped.\nout", "✗ $ make\n  │ Timed out: stopped.\n  │ out"),
    ],
)
def test_a_command_that_version_0_1_stored_keeps_its_mark(tmp_path, result, expected):
    history = History(tmp_path / "history.jsonl")
    history.add("task", Message("user", "!make"), {"command": True})
    history.add("nudge", Message("user", f"That command gave:\n\n{result}"), {"shown": True})
    assert painted(Transcript().replay(History(tmp_path / "history.jsonl").entries)) == expected


def test_a_diff_is_coloured_and_counted():
    card = Card("writeFile", '{"path": "a"}')
    card.finish("ok", ok=True, diff="--- a\n+++ a\n@@ -1 +1 @@\n-old\n+new\n")
    heading, _, removed, added = block_rows(card, 60)
    assert plain(heading).endswith("+1 -1")
    assert [row[-1].style.color.name for row in (removed, added)] == ["red", "green"]


def test_a_discarded_attempt_leaves_the_chat_and_an_answer_shows_once():
    transcript = Transcript()
    for event in (
        events.TextDelta("half a rep"),
        events.AttemptDiscarded("the stream was cut"),
        events.TextDelta("Whole."),
        events.Replied("Whole.", "", Usage(), 0, 0),
        events.Result("finished", 0, "Whole."),
    ):
        transcript.feed(event)
    assert painted(transcript.blocks) == "  Trying again: the stream was cut\n  Whole."
