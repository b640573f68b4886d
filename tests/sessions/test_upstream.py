import json

import pytest

from llmfun.chat import dialogue_view
from llmfun.errors import UsageError
from llmfun.sessions.history import History
from llmfun.sessions.store import SessionStore
from llmfun.sessions.upstream import export_json, import_file
from tests.support.model_server import ModelServer, say

ID = "20260405-093000-beef"
DONE = {"id": "k9", "type": "function", "function": {"name": "taskDone", "arguments": '{"answer":"Blue"}'}}
PICTURE = [
    {"type": "text", "text": "Colour?"},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
]
FILE = {
    "title": "Colours",
    "createdAt": 1775381400,
    "updatedAt": 1775381460,
    "next_turn_id": 7,
    "pinned": True,
    "messages": [
        {
            "role": "assistant",
            "content": "- earlier",
            "reasoning_content": "",
            "save_data": {"summary_turn_start": 1, "summary_turn_end": 4, "turn_id": 4},
        },
        {
            "role": "user",
            "content": PICTURE,
            "reasoning_content": "",
            "metadata": {"a": 1},
            "save_data": {"user": True, "turn_id": 5},
        },
        {"role": "user", "content": "Call a tool.", "reasoning_content": "", "save_data": {"turn_id": 5}},
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "sky",
            "tool_calls": [DONE],
            "save_data": {"taskDoneAnswer": "Blue", "turn_id": 5},
        },
        {
            "role": "tool",
            "content": "done",
            "tool_call_id": "k9",
            "name": "taskDone",
            "save_data": {"success": True, "turn_id": 5},
        },
    ],
}


def imported(tmp_path, document, encoding="utf-8"):
    path = tmp_path / f"{ID}.json"
    path.write_text(document if isinstance(document, str) else json.dumps(document), encoding)
    return import_file(SessionStore(tmp_path), path, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_comes_out_as_it_went_in(tmp_path, encoding):
    session = imported(tmp_path, FILE, encoding)
    assert (session.id, json.loads(export_json(session))) == (ID, FILE)
    assert [said.text for said in dialogue_view(History(session.history_path).entries)] == ["Colour?", "Blue"]


def test_importing_twice_overwrites_nothing(tmp_path):
    assert imported(tmp_path, FILE).id != imported(tmp_path, FILE).id


@pytest.mark.parametrize(("stamps", "turns"), [([0, 0, 0, 0], [1, 1, 2, 2]), ([0, 3, 0, 6], [3, 3, 3, 6])])
def test_missing_turn_ids_are_rebuilt(tmp_path, stamps, turns):
    messages = [
        {"role": role, "content": "x", **({"save_data": {"turn_id": stamp}} if stamp else {})}
        for role, stamp in zip(["user", "assistant"] * 2, stamps, strict=True)
    ]
    session = imported(tmp_path, {"messages": messages})
    assert [entry.turn for entry in History(session.history_path).entries] == turns


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "line 1"), ('{"messages": [{}]}', "0.role"), ("[" * 99_999, "recursion")]
)
def test_a_bad_file_is_named_and_leaves_nothing(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        imported(tmp_path, text)
    assert SessionStore(tmp_path).listing() == []


def test_the_commands_take_a_chat_session_from_import_to_deletion(bench):
    (path := bench.folder / f"{ID}.json").write_text(json.dumps(FILE))
    assert bench.without_container().run("sessions", "import", path).stdout == f"{ID}\n"
    with ModelServer([say("Green \x1b[2J")], strict=True) as server:
        events = bench.use(server).events("-p", "And grass?", "--session", "colours")
    assert next(event["turn"] for event in events if event["type"] == "turn_started") == 8
    bench.run("sessions", "rename", "1", "Nature", "quiz")
    [listed] = json.loads(bench.run("sessions", "list", "--json").stdout)
    assert (listed["title"], listed["active"], listed["messages"]) == ("Nature quiz", True, 7)
    assert bench.run("sessions", "export", "--format", "markdown").stdout.endswith(
        "> And grass?\n\nGreen \\x1b[2J\n"
    )
    bench.run("-p", "!touch new")
    assert "unapplied" in bench.run("sessions", "delete", ID, expect=2).stderr
    bench.run("sessions", "delete", ID, "--force")
    assert bench.invocation().sessions.listing() == []
