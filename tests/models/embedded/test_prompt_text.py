import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmfun.chat import Message, ToolCall, ToolSchema
from llmfun.config.prompts import Prompts
from llmfun.models.base import Request
from llmfun.models.embedded import calls
from llmfun.models.embedded.prompt_text import transcript
from llmfun.models.embedded.repetition import guess_next, is_looping
from llmfun.models.embedded.template import TemplateMessage

TEXT = {"type": "string"}
EDIT = ToolSchema(
    "edit",
    "Edits.",
    {"properties": {"search": TEXT, "content": TEXT, "lines": {"type": "array"}}, "required": ["search"]},
)
CODING_TOOLS = [ToolSchema(name, "", {}) for name in ("readFile", "writeFile", "taskDone")]
FRAGMENTS = ["\n", "`", "```", "```py", " ", "x", "é", '"', "\\", "\r", "content:", "CALL edit"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join).filter(lambda text: "````" not in text)


@given(search=texts, content=texts)
def test_a_rendered_call_reads_back_as_the_same_call(search, content):
    arguments = json.dumps(
        {"search": search, "content": content + "\n", "lines": [search]}, ensure_ascii=False
    )
    assert calls.parse(calls.render(ToolCall("1", "edit", arguments), [EDIT]), [EDIT]) == ("edit", arguments)


def test_a_markdown_block_inside_a_block_does_not_end_it():
    _, arguments = calls.parse("CALL edit\nsearch: a\ncontent:\n```\n```sh\nls\n```\nmore\n```", [EDIT])
    assert json.loads(arguments)["content"] == "```sh\nls\n```\nmore\n"


@pytest.mark.parametrize("arguments", ["", '{"search": "a', "[1]"])
def test_a_malformed_past_call_is_shown_without_arguments(arguments):
    assert calls.render(ToolCall("1", "edit", arguments), [EDIT]) == "CALL edit"


def test_turns_alternate_and_a_small_model_sees_files_without_line_numbers():
    messages = [
        Message("user", "task"),
        Message("assistant", calls=(ToolCall("1", "edit", '{"search": "a"}'),)),
        Message("tool", "1→a\n2→3→b\n[More.]", call_id="1", tool="edit"),
        Message("user", "nudge"),
    ]
    request = Request("rules", messages, [EDIT], one_call=True)
    assert transcript(request, Prompts())[1:] == [
        TemplateMessage("user", "task"),
        TemplateMessage("assistant", "CALL edit\nsearch: a"),
        TemplateMessage("user", "edit result:\n```\na\n3→b\n```\n[More.]\n\nnudge"),
    ]
    assert "1→a" in transcript(replace(request, one_call=False), Prompts())[-1].text


def test_the_example_comes_before_all_that_differs_between_projects():
    request = Request("Files: a.py", [Message("user", "task")], CODING_TOOLS, one_call=True)
    *fixed, last = transcript(request, Prompts())
    assert last == TemplateMessage("user", "Files: a.py\n\nTask: task")
    assert [turn.role for turn in fixed] == ["system", *["user", "assistant"] * 3]
    assert len(transcript(replace(request, tools=CODING_TOOLS[:1]), Prompts())) == 2


def test_guesses_continue_the_longest_earlier_match():
    assert guess_next([1, 2, 3, 4, 5, 6, 7, 8, 9, 3, 4, 0, 1, 2, 3, 4]) == [5, 6, 7]
    assert not guess_next([1, 2, 3, 4, 9, 3, 4])


def test_only_a_long_exact_cycle_counts_as_a_loop():
    assert is_looping([9, *[1, 2, 3] * 70])
    assert not is_looping([1, 2, 3] * 20)
    assert not is_looping([token for number in range(100) for token in (1, 2, number)])
