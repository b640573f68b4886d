"""Calls as other agents' tools take them, and what each becomes here."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from llmfun.chat import ToolCall
from llmfun.config.schema import Config
from llmfun.tools.builtin import builtin_tools
from llmfun.tools.registry import Parameters, tool
from llmfun.tools.turn import task_done
from llmfun.tools.variants import names
from llmfun.tools.variants.resolve import resolve

TOOLS = {each.name: each for each in (*builtin_tools(Config()), task_done)}
PATCH = "*** Begin Patch\n*** Delete File: a\n*** End Patch"
READ, WRITE, EDIT, RUN, GREP = "readFile", "writeFile", "searchAndReplace", "executeCommand", "grepFiles"
A_TO_B = {"path": "f", "search": "a", "replace": "b"}
THEN_C_TO_D = {**A_TO_B, "more": [{"path": "f", "search": "c", "replace": "d"}]}
BLOCKS = "------- SEARCH\na\n=======\nb\n+++++++ REPLACE\n\n------- SEARCH\nc\n=======\nd\n+++++++ REPLACE\n"


def resolved(name, arguments, tools=TOOLS):
    call = resolve(
        ToolCall("1", name, arguments if isinstance(arguments, str) else json.dumps(arguments)), tools
    )
    return call.name, json.loads(call.arguments)


# fmt: off
MEANINGS = [
    # Claude Code
    ("Read", {"file_path": "f", "offset": 10, "limit": 5}, READ, {"path": "f", "startLine": 10, "count": 5}),
    ("Write", {"file_path": "f", "content": ""}, WRITE, {"path": "f", "content": ""}),
    ("Edit", {"file_path": "f", "old_string": "a", "new_string": "b", "replace_all": True},
     EDIT, {**A_TO_B, "replaceAll": True}),
    ("MultiEdit", {"file_path": "f", "edits": [{"old_string": "a", "new_string": "b"},
                                               {"old_string": "c", "new_string": "d"}]}, EDIT, THEN_C_TO_D),
    ("Bash", {"command": "ls", "timeout": 120000, "description": "List"},
     RUN, {"command": "ls", "timeout": 120}),
    ("Bash", {"command": "serve", "run_in_background": True, "timeout": 5000},
     "startJob", {"command": "serve"}),
    ("BashOutput", {"bash_id": "1"}, "readJob", {"jobId": "1"}),
    ("Grep", {"pattern": "x", "-i": True, "-n": True, "output_mode": "content", "head_limit": 3},
     GREP, {"pattern": "x", "ignoreCase": True, "maxResults": 3}),
    ("Grep", {"pattern": "x", "-A": 3, "-B": 1}, GREP, {"pattern": "x", "after": 3, "before": 1}),
    ("Grep", {"pattern": "x", "type": "rust"}, GREP, {"pattern": "x", "glob": "*.rs"}),
    ("Glob", {"pattern": "**/*.c"}, "listDirectory", {"glob": "**/*.c"}),
    ("Skill", {"skill": "pdf"}, "loadSkill", {"skillName": "pdf"}),
    # Codex
    ("shell", {"command": ["bash", "-lc", "a | b"], "workdir": "my src", "timeout_ms": 500},
     RUN, {"command": "cd 'my src' || exit; a | b", "timeout": 0.5}),
    ("container.exec", {"cmd": ["ls", "a b"], "timeout": 10000}, RUN, {"command": "ls 'a b'", "timeout": 10}),
    ("exec_command", {"cmd": "ls", "yield_time_ms": 1000, "tty": False}, RUN, {"command": "ls"}),
    ("functions.apply_patch", {"input": PATCH}, "applyPatch", {"patch": PATCH}),
    ("apply_patch", PATCH, "applyPatch", {"patch": PATCH}),
    ("readFile<|channel|>commentary", {"path": "f", "line_start": 2, "line_end": 3},
     READ, {"path": "f", "startLine": 2, "count": 2}),
    # Gemini CLI
    ("read_file", {"absolute_path": "f", "offset": 0, "limit": 5},
     READ, {"path": "f", "startLine": 1, "count": 5}),
    ("read_file", {"file_path": "f", "offset": 10, "limit": 5},
     READ, {"path": "f", "startLine": 10, "count": 6}),
    ("replace", {"file_path": "f", "old_string": "a", "new_string": "b", "instruction": "Fix it",
                 "expected_replacements": 1}, EDIT, A_TO_B),
    ("run_shell_command", {"command": "ls", "dir_path": "."}, RUN, {"command": "ls"}),
    ("grep_search", {"pattern": "a(", "fixed_strings": True, "include": "*.c", "case_sensitive": False},
     GREP, {"pattern": r"a\(", "glob": "*.c", "ignoreCase": True}),
    ("list_directory", {"dir_path": "d"}, "listDirectory", {"path": "d"}),
    # OpenHands, and Anthropic's text editor
    ("execute_bash", {"command": "ls", "timeout": 1800, "is_input": "false", "security_risk": "LOW"},
     RUN, {"command": "ls", "timeout": 1800}),
    ("str_replace_editor", {"command": "view", "path": "f", "view_range": [3, 4]},
     READ, {"path": "f", "startLine": 3, "count": 2}),
    ("str_replace_editor", {"command": "view", "path": "f", "view_range": [3, -1]},
     READ, {"path": "f", "startLine": 3}),
    ("str_replace_editor", {"command": "create", "path": "f", "file_text": "x"},
     WRITE, {"path": "f", "content": "x"}),
    ("str_replace_based_edit_tool", {"command": "str_replace", "path": "f", "old_str": "a"},
     EDIT, {**A_TO_B, "replace": ""}),
    ("file_editor", {"command": "insert", "path": "f", "insert_line": 0, "new_str": "x"},
     "editFile", {"path": "f", "mode": "insert_after", "startLine": 0, "content": "x"}),
    ("finish", {"message": "Done"}, "taskDone", {"answer": "Done"}),
    # opencode
    ("edit", {"filePath": "f", "oldString": "a", "newString": "b"}, EDIT, A_TO_B),
    ("apply_patch", {"patchText": PATCH}, "applyPatch", {"patch": PATCH}),
    ("bash", {"command": "ls", "timeout": 30}, RUN, {"command": "ls", "timeout": 30}),
    ("bash", {"command": "ls", "timeout": 1800}, RUN, {"command": "ls", "timeout": 1800}),
    # Cline
    ("replace_in_file", {"path": "f", "diff": BLOCKS}, EDIT, THEN_C_TO_D),
    ("apply_diff",
     {"path": "f", "diff": "<<<<<<< SEARCH\n:start_line:3\n-------\na\n=======\n>>>>>>> REPLACE"},
     EDIT, {"path": "f", "search": "a\n", "replace": "", "more": []}),
    ("execute_command", {"command": "ls", "requires_approval": False}, RUN, {"command": "ls"}),
    ("search_files", {"path": ".", "regex": "x", "file_pattern": "*.c"},
     GREP, {"path": ".", "pattern": "x", "glob": "*.c"}),
    ("attempt_completion", {"result": "Done"}, "taskDone", {"answer": "Done"}),
    # Our own names, in another's habits
    ("edit_file", {"path": "f", "old_str": "a", "new_str": "b"}, EDIT, A_TO_B),
    (RUN, {"cmd": "ls", "timeout": 3600}, RUN, {"command": "ls", "timeout": 3600}),
    (READ, {"path": "f", "file_path": "f"}, READ, {"path": "f"}),
    ("callTool", {"name": "md5Hash", "arguments": {"data": "x"}}, "md5Hash", {"data": "x"}),
    ("callTool", {"name": "Read", "arguments": '{"file_path": "f"}'}, READ, {"path": "f"}),
    # What servers do to arguments
    ("Read", {"path": "f", "offset": "3", "limit": "2"}, READ, {"path": "f", "startLine": 3, "count": 2}),
    ("Bash", {"command": "ls", "timeout": "60000"}, RUN, {"command": "ls", "timeout": 60}),
    ("Bash", {"command": "serve", "run_in_background": "true"}, "startJob", {"command": "serve"}),
    (WRITE, {"path": ".rc", "content": {"é": [1]}},
     WRITE, {"path": ".rc", "content": '{\n  "é": [\n    1\n  ]\n}\n'}),
    (WRITE, {"path": "a.json", "content": ["x"]}, WRITE, {"path": "a.json", "content": '[\n  "x"\n]\n'}),
    (EDIT, {"path": "f", "search": 8080, "replace": 80},
     EDIT, {"path": "f", "search": "8080", "replace": "80"}),
    (EDIT, {**THEN_C_TO_D, "more": json.dumps(THEN_C_TO_D["more"])}, EDIT, THEN_C_TO_D),
    (READ, json.dumps('{"path": "f"}'), READ, {"path": "f"}),
    (READ, '```json\n{"path": "f"}\n```', READ, {"path": "f"}),
    (WRITE, '{"path": "f", "content": "a\nb"}', WRITE, {"path": "f", "content": "a\nb"}),
]
# fmt: on


@pytest.mark.parametrize(("name", "arguments", "ours", "meant"), MEANINGS)
def test_a_variant_becomes_the_call_that_it_means(name, arguments, ours, meant):
    assert resolved(name, arguments) == (ours, meant)
    TOOLS[ours].parameters.model_validate(meant)
    assert resolved(ours, meant) == (ours, meant)


@pytest.mark.parametrize(
    ("name", "arguments", "fault"),
    [
        (READ, {"path": "f", "file_path": "g"}, "file_path"),
        (READ, {"path": "f", "start_line": 9, "end_line": 2}, "endLine"),
        ("replace", {**A_TO_B, "expected_replacements": 3}, "expected_replacements"),
        ("replace_in_file", {"path": "f", "diff": BLOCKS.replace("a\n", "a\n=======\n")}, "diff"),
        ("replace_in_file", {"path": "f", "diff": BLOCKS + "------- SEARCH\ne\n"}, "diff"),
        (EDIT, {**A_TO_B, "search": 1.10}, "search"),
        (WRITE, {"path": "a.txt", "content": ["one", "two"]}, "content"),
        (WRITE, {"path": "f", "content": "x", "append": True}, "append"),
        ("execute_bash", {"command": "y", "is_input": "true"}, "is_input"),
        ("shell", {"command": ["ls"], "with_escalated_permissions": True}, "with_escalated_permissions"),
        ("Grep", {"pattern": "a.b", "multiline": True}, "multiline"),
    ],
)
def test_what_has_no_single_meaning_is_left_to_be_refused(name, arguments, fault):
    ours, left = resolved(name, arguments)
    with pytest.raises(ValidationError, match=fault):
        TOOLS[ours].parameters.model_validate(left)


def test_a_plugins_own_names_come_before_any_variant():
    class Bash(Parameters):
        cmd: str
        description: str

    @tool("A plugin's.", side="host")
    async def bash(params: Bash, context):
        return ""

    call = ToolCall("1", "bash", '{"cmd":"x",  "description":"y"}')
    assert resolve(call, {**TOOLS, "bash": bash}) is call


@pytest.mark.parametrize("name", ["callTool", "search_files", "str_replace_editor"])
def test_a_plugin_keeps_a_name_that_would_choose_another_tool(name):
    class Own(Parameters):
        name: str
        regex: str
        command: str

    call = ToolCall("1", name, '{"name": "readFile", "regex": "x", "command": "view"}')
    assert resolve(call, {**TOOLS, name: replace(TOOLS[READ], name=name, parameters=Own)}) is call


def test_every_variant_leads_to_a_tool_that_exists():
    assert set(names.TOOLS.values()) - set(TOOLS) == {names.EDITOR}


KEYS = sorted(
    {key for _, each, _, meant in MEANINGS for key in (*meant, *(each if isinstance(each, dict) else ()))}
)
WORDS = st.sampled_from(["", "view", "insert", "str_replace", "bash", "-lc", "[]", "\ud800", BLOCKS, PATCH])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.just(10**400) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=400)
@given(
    st.sampled_from([row[0] for row in MEANINGS]), st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=6)
)
def test_any_arguments_stay_an_object_that_can_be_stored(name, arguments):
    call = resolve(ToolCall("1", name, json.dumps(arguments)), TOOLS)
    call.arguments.encode()
    assert name == "callTool" or isinstance(json.loads(call.arguments), dict)
