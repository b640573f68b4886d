import json
import threading

from tests.support.chat_drivers import PATIENCE_SECONDS, Held, on_screen
from tests.support.model_server import (
    ModelServer,
    call,
    calls,
    say,
    tool_names,
)
from tests.support.waiting import eventually
from tests.tui.terminal import on_terminal

GATED = "nodes: [{id: coder, role: coder}, {id: ship, ask: 'Ship it?', needs: coder, retry: coder}]"


def writing(content):
    return calls(call("writeFile", path="notes.txt", content=content), call("taskDone", answer="Written."))


def gated(tmp_path):
    (tmp_path / "gated.yaml").write_text(GATED)
    return f"/pipeline {tmp_path / 'gated.yaml'} Change the notes"


async def test_the_panel_takes_the_sidebars_place_while_a_pipeline_runs(project):
    verdict = calls(call("pipelineOutput", approved=True, feedback="Fine."), call("taskDone", answer="ok"))
    script = Held(writing("two\n"), verdict)
    async with on_screen(project, script, size=(120, 40)) as ui:
        await ui.sees("Filter chat sessions")
        await ui.enter("/code Change the notes")
        await ui.sees("0 of 3 done", "● coder", "○ tests", "○ review")
        assert "Filter chat sessions" not in ui.text
        script.release()
        await ui.sees("Filter chat sessions", "1 unapplied", "✓ review finished")
        assert "writeFile" not in ui.text
        await ui.press("ctrl+t")
        await ui.sees("tokens in use", "writeFile notes.txt")


async def test_a_human_gate_shows_the_diff_and_passes_the_reason_back(project, tmp_path):
    async with on_screen(project, [writing("two\n"), writing("three\n")], size=(100, 40)) as ui:
        ui.chat.submit(gated(tmp_path))
        await ui.sees("ship: Ship it?", "+two")
        await ui.press(*"Make it three")
        await ui.sees("│ Make it three")
        await ui.press("ctrl+x")
        await ui.sees("+three", "ship: Ship it?")
        assert "Make it three" in json.dumps(ui.server.requests[-1])
        await ui.press("ctrl+y")
        await ui.sees("✓ ship finished")


async def test_continue_resumes_a_stopped_pipeline_at_its_gate(project, tmp_path):
    async with on_screen(project, [writing("two\n")], size=(80, 24)) as ui:
        ui.chat.submit(gated(tmp_path))
        await ui.sees("ship: Ship it?", "no, input as the reason")
        await ui.press("escape")
        await ui.sees("Stopped. The work so far is kept. /continue")
        await ui.enter("/continue")
        await ui.sees("ship: Ship it?")
        await ui.press("ctrl+y")
        await ui.sees("The pipeline gated finished.")
        assert len(ui.server.requests) == 1


def test_in_the_repl_only_what_is_typed_after_a_gate_answers_it(project, tmp_path):
    script = Held(writing("two\n"), writing("three\n"))
    with ModelServer(script) as server, on_terminal(project.use(server), "--plain", rows=100) as terminal:
        terminal.at_prompt()
        terminal.type(f"{gated(tmp_path)}\r/set seed 1\r")
        terminal.until(lambda: server.requests)
        script.release()
        terminal.sees("what to change]")
        terminal.type("Make it three\r")
        terminal.until(lambda: terminal.text.count("what to change]") == 2)
        terminal.type("\x03")
        terminal.at_prompt("seed = 1")
        assert "Stopped." in terminal.text and "Make it three" in json.dumps(server.requests[-1])


async def test_memory_agents_show_only_on_the_context_screen_with_their_scores(project):
    may_finish = threading.Event()

    def script(body):
        tools = set(tool_names(body))
        if "surfaceMemory" not in tools:
            return say("Main answer." if "readFile" in tools else "Nothing to note.")
        may_finish.wait(PATIENCE_SECONDS)
        return calls(
            call("surfaceMemory", topic="build", relevance=0.8), call("taskDone", answer="Found one.")
        )

    async with on_screen(project.configure(memoryAgents=True), script, size=(120, 40)) as ui:
        ui.chat.app.memory.write("build", "Use ninja.", "main")
        await ui.send("One")
        await eventually(lambda: "memory-surface" in ui.chat.view.agents)
        assert not ui.chat.view.agents_at_work
        may_finish.set()
        await ui.chat.chats.current.memory_agents.idle()
        assert "Found one." not in await ui.send("Two")
        await ui.chat.chats.current.memory_agents.idle()
    async with on_screen(project, script, size=(120, 40)) as ui:
        await ui.enter("/context")
        await ui.sees("0.80  build", "memory-surface", "memory-observe", "surfaceMemory build", "Found one.")
