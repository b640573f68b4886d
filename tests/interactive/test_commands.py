import asyncio
import json
import logging
import threading
import time
from contextlib import ExitStack

import pytest
import structlog

from llmfun.interactive.input_history import InputHistory
from llmfun.interactive.startup import open_controller
from llmfun.safefs import locked
from tests.support.chat_drivers import Held, headless, painted, store_session
from tests.support.model_server import ModelServer, call, fail, say, slow
from tests.support.plugins import install_plugin
from tests.support.waiting import eventually

NAMED = "help quit q exit stop continue compact debug sessions switch new rename delete clear model skills "
NAMED += "refresh-agent-md env diff apply undo context set plan code"
PLUGIN = """
from llmfun import Chat, slash_command

@slash_command("Explain a file.", argument="PATH")
async def explain_file(chat: Chat, path: str) -> None:
    result = await chat.run_task(f"Explain {path}")
    chat.say(f"{chat.project.name} is {result.status}")

@slash_command("Takes a name that is in use.")
async def apply(chat: Chat, _: str) -> None: ...

@slash_command("Fails.")
async def crash(chat: Chat, _: str) -> None:
    raise KeyError("oops")
"""


def titles(project):
    return [meta.title for _, meta in project.invocation().sessions.listing()]


async def test_help_names_every_command_and_mistakes_are_explained(project):
    async with headless(project) as ui:
        shown = (await ui.send("/help  \t")).replace(",", " ").replace(".", " ").split()
        assert {f"/{name}" for name in NAMED.split()} <= set(shown)
        for line, advice in {
            "/sesions": "Did you mean /sessions?",
            "/switch": "needs an argument. Type: /switch REF",
            "/new one": "takes no argument",
            "/switch 9": "No chat session matches",
            "/model 3": "no model number 3",
            "/env nowhere": "nowhere",
            "/set messages []": "fills in messages itself",
            "/apply 'a": "Quote them",
            "/allow a/b": "a/b",
            "/undo": "no turn to undo",
            "/c": "nothing to continue",
            "/stop": "No turn is running",
            "!": "Type a command after the !",
        }.items():
            assert advice in await ui.send(line), line
        assert not ui.server.requests
    assert titles(project) == []


async def test_a_task_keeps_its_exact_text_even_if_it_starts_with_a_path(project):
    async with headless(project, lambda _: say("Yes.")) as ui:
        for task in ("  two\n  lines  ", "/etc/hosts is wrong", "/notes.txt too"):
            await ui.send(task)
            assert ui.server.last_messages[-1] == task


async def test_parameters_keep_their_type_and_follow_the_user_to_a_new_chat_session(project):
    async with headless(project, lambda _: say("Yes.")) as ui:
        for pair in (
            "max_tokens 4096",
            "temperature 0.7",
            "top_p .5",
            "effort high",
            "user NaN",
            "seed 1",
            "seed",
        ):
            await ui.send(f"/set {pair}")
        await ui.send("/new")
        await ui.send("Go")
    body = ui.server.requests[-1]
    sent = [body.get(key) for key in ("max_tokens", "temperature", "top_p", "effort", "user", "seed")]
    assert json.dumps(sent) == '[4096, 0.7, 0.5, "high", "NaN", null]'


async def test_the_model_is_chosen_by_number_or_name(project):
    with ModelServer(lambda _: say("From the other.")) as other:
        project.configure(codeModels=[{"display": "Big", "name": "big", "server": {"url": other.url}}])
        async with headless(project) as ui:
            assert "0  Big" in await ui.send("/model")
            await ui.send("/model 0")
            assert "From the other." in await ui.send("Go")
            assert ui.chat.status.model == "Big" and not ui.server.requests


async def test_the_environment_is_listed_and_chosen(project):
    async with headless(project) as ui:
        assert "* here" in await ui.send("/env")
        assert "no network access" in await ui.send("/env python")
        assert (await ui.chat.chats.runner()).workarea.current.tag == "python"


async def test_changes_are_shown_applied_discarded_and_undone(project):
    async with headless(project) as ui:
        assert "✗ $ echo" in await ui.send("!echo two > notes.txt; echo x > 'a b'; echo y > c; exit 3")
        assert "-one\n  +two" in await ui.send("/diff")
        await ui.send("!echo three > notes.txt")
        assert "Run `/diff` again" in await ui.send("/apply")
        assert (project.root / "notes.txt").read_text() == "one\n"
        assert "Undid turn 2" in await ui.send("/undo")
        await ui.send("/apply 'a b'")
        await ui.send("/discard c")
        assert ui.chat.status.unapplied == ("notes.txt",)
        await ui.send("/apply")
    assert {path.name: path.read_text() for path in project.root.iterdir() if path.is_file()} == {
        "notes.txt": "two\n",
        "a b": "x\n",
    }
    assert ui.chat.chats.parting_words() == []


async def test_a_card_shows_the_live_output_unless_some_of_that_was_skipped(project):
    async with headless(project) as ui:
        assert "│" not in await ui.send("!true")
        assert (await ui.send("!echo output skipped; false")).splitlines()[1:] == ["  │ output skipped"]
        project.write({"long.txt": "".join(f"line {number}\n" for number in range(900))})
        shown = await ui.send("!cat long.txt")
        assert all(f"│ line {number}\n" in shown for number in range(899)) and "skipped" not in shown


async def test_chat_sessions_are_switched_renamed_and_deleted_in_two_steps(project):
    first = store_session(project, "First", ["early task", "early answer"])
    store_session(project, "Second", ["late task", "late answer"])
    async with headless(project) as ui:
        assert "late answer" in painted(ui.chat.transcript.blocks)
        for reference, expected in (("2", "early"), ("second", "late"), (first.id, "early")):
            assert f"{expected} answer" in await ui.send(f"/switch {reference}")
        await ui.send("/rename  A  name ")
        assert f"*  2 {first.id}  A name (2 messages)" in await ui.send("/sessions")
        await ui.send("!touch new")
        assert "changes to 1 file are not applied" in await ui.send("/delete")
        await ui.send("/debug")
        assert "Repeat the command" in await ui.send("/delete")
        assert "Deleted: A name" in await ui.send("/delete")
    assert titles(project) == ["Second"]


async def test_a_rename_typed_right_after_new_names_the_new_chat_session(project):
    store_session(project, "Old", ["task", "answer"])
    async with headless(project) as ui:
        ui.chat.submit("/new")
        await ui.send("/rename Fresh")
    assert titles(project) == ["Fresh", "Old"]


async def test_leaving_names_the_unapplied_work_of_each_chat_session(project):
    async with headless(project) as ui:
        await ui.send("!touch a b")
        left = ui.chat.chats.current.session.id
        await ui.send("/new")
        await ui.send("!touch c")
    earlier, active = ui.chat.chats.parting_words()
    assert "2 changed files" in earlier and f"`llmfun apply --session {left}`" in earlier
    assert "1 changed file" in active and "`llmfun apply`" in active


async def test_a_chat_session_reopens_as_it_was_left(project):
    script = [call("writeFile", path="a", content="x\n"), call("taskDone", answer="Made it.")]
    async with headless(project, script) as ui:
        await ui.send("Make a")
        await ui.send("!echo out")
        gauge = ui.chat.status.context_tokens
    async with headless(project) as ui:
        await eventually(lambda: ui.chat.queue.idle)
        shown = painted(ui.chat.transcript.blocks)
        assert all(text in shown for text in ("Make a", "writeFile a", "+x", "Made it.", "✓ $ echo out"))
        assert shown.endswith("\n  │ out")
        assert ui.chat.status.unapplied == ("a",) and ui.chat.status.context_tokens == gauge > 0
        assert ui.chat.chats.current.runner is None


async def test_a_chat_session_in_use_elsewhere_is_left_alone(project):
    busy = store_session(project, "Busy", ["task", "answer"])
    with busy.held():
        async with headless(project) as ui:
            assert "Another llmfun is using" in painted(ui.chat.transcript.blocks)
            assert "in use by another" in await ui.send("/switch Busy")
            assert "✓ $ true" in await ui.send("!true")


@pytest.mark.parametrize("lock", ["input_history.lock", "state.lock", "meta.lock", "gauge.lock"])
async def test_a_file_lock_held_elsewhere_does_not_hold_up_the_event_loop(project, lock):
    async with headless(project, [say("Yes.")]) as ui:
        store, session = ui.chat.app.project.store_dir, ui.chat.chats.current.session
        typed = ["Go"] if lock == "gauge.lock" else []  # Only a turn leaves a gauge to save.
        for line in typed:
            await ui.send(line)
        with ExitStack() as holding:
            holding.enter_context(
                locked((session.folder if lock in ("meta.lock", "gauge.lock") else store) / lock)
            )
            deadline, rescue = time.monotonic() + 20, threading.Timer(20, holding.close)
            rescue.start()
            for line in ("/rename Named", "/new"):
                ui.chat.submit(line)
            await asyncio.sleep(0.3)
            assert time.monotonic() < deadline
            rescue.cancel()
        await eventually(lambda: ui.chat.queue.idle)
    assert titles(project) == ["Named"]
    assert InputHistory(store, str).lines == [*typed, "/rename Named", "/new"]


async def test_stopping_gives_queued_tasks_back_and_drops_a_queued_apply(project):
    async with headless(project, Held(say("Never."), say("Went on."))) as ui:
        for line in ("Slow", "Next", "/apply"):
            ui.chat.submit(line)
        await eventually(lambda: ui.server.requests)
        assert "Not run: /apply" in await ui.send("/stop")
        assert ui.chat.queue.returned == ["Next"] and len(ui.server.requests) == 1
        assert "Went on." in await ui.send("/continue")


async def test_a_report_that_waits_on_the_server_can_be_stopped_and_leaves_nothing(project):
    with ModelServer([], pages={"/v1/models": slow(200, say(""))}) as server:
        async with project.use(server).app() as app, open_controller(app) as chat:
            chat.submit("/context")
            await eventually(lambda: server.visits)
            assert chat.stop()
            await eventually(lambda: chat.queue.idle)
            chat.submit("/new")
            await eventually(lambda: chat.queue.idle)
            assert "warning" not in painted(chat.transcript.blocks)
    assert titles(project) == []


async def test_a_failed_model_request_ends_only_its_turn(project):
    async with headless(project, [fail(401), say("Better.")]) as ui:
        assert "error:" in await ui.send("One")
        assert "Better." in await ui.send("Two")


async def test_clear_compact_context_skills_and_instructions(project):
    store_session(project, "Long", [f"message {number} " * 300 for number in range(12)])
    async with headless(project, lambda _: say("Short.")) as ui:
        report = await ui.send("/context")
        assert all(
            name in report for name in ("of 32,768", "system", "tools", "skills", "memory", "conversation")
        )
        assert "Compacted the conversation" in await ui.send("/compact")
        assert ui.chat.app.skills.all()[0].name in await ui.send("/skills")
        project.write({"AGENTS.md": "Always use tabs."})
        await ui.send("/refresh-agent-md")
        await ui.send("/clear")
        await ui.send("Fresh")
    system, task = ui.server.requests[-1]["messages"]
    assert "Always use tabs." in system["content"] and task["content"] == "Fresh"


async def test_diagnostics_go_to_the_chat_and_debug_lines_only_on_request(project, capsys):
    async with headless(project) as ui:
        structlog.get_logger().debug("Hidden.")
        await ui.send("/debug")
        structlog.get_logger().debug("Wanted.")
        threading.Thread(target=structlog.get_logger().warning, args=("From a thread.",)).start()
        logging.getLogger("library").error("From a library.")
        expected = ("debug: Wanted.", "warning: From a thread.", "From a library.")
        await eventually(lambda: all(text in painted(ui.chat.transcript.blocks) for text in expected))
        assert "Hidden." not in painted(ui.chat.transcript.blocks)
    assert tuple(capsys.readouterr()) == ("", "")


async def test_a_plugin_adds_commands_but_cannot_replace_one_or_end_the_program(
    project, tmp_path, monkeypatch
):
    site = install_plugin(tmp_path / "site", "llmfun.commands", {"extra_commands": PLUGIN, "absent": None})
    monkeypatch.syspath_prepend(site)
    async with headless(project, [say("It prints.")]) as ui:
        shown = await ui.send("/help")
        assert "/explain-file PATH" in shown and "Takes a name" not in shown
        shown = painted(ui.chat.transcript.blocks)
        assert "cannot add /apply" in shown and "plugin absent did not load" in shown
        assert "KeyError: 'oops'" in await ui.send("/crash")
        assert "project is finished" in await ui.send("/explain-file src/main.py")
        assert ui.server.last_messages[-1] == "Explain src/main.py"
