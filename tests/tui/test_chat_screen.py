from textual import events

from llmfun.interactive.blocks import Reasoning
from tests.support.chat_drivers import Held, on_screen, store_session
from tests.support.loopback import serving_folder
from tests.support.model_server import call, say, stream
from tests.support.network import PUBLIC, StubNetwork, forget_host_settings
from tests.support.waiting import eventually


async def test_a_turn_shows_reasoning_cards_markdown_and_status(project):
    script = [
        call("searchAndReplace", path="notes.txt", search="one", replace="two"),
        say("It is **done**: [red]\x1b[2J", reasoning="a private thought"),
    ]
    async with on_screen(project, script) as ui:
        await ui.enter("Edit it")
        await ui.sees("▌ Edit it", "✓ searchAndReplace notes.txt", "│ +two", "It is done: [red]\\x1b[2J")
        await ui.sees("scripted · here · no sandbox · ctx ", "% · ↑", "1 unapplied", "▸ Thought · 3 words")
        assert "a private thought" not in ui.text
        await ui.press("ctrl+o")
        await ui.sees("a private thought")
        row = next(y for y, line in enumerate(ui.text.split("\n")) if "Thought" in line)
        await ui.pilot.click(offset=(4, row))
        await ui.loses("a private thought")


async def test_text_shows_while_it_streams_and_escape_stops_the_turn(project):
    delta = {"choices": [{"index": 0, "delta": {"reasoning_content": "weighing it", "content": "The start"}}]}
    async with on_screen(project, [stream(delta, 200.0)]) as ui:
        await ui.enter("Go")
        await ui.sees("The start", "Esc stops")
        assert any(isinstance(block, Reasoning) for block in ui.chat.transcript.blocks)
        await ui.enter("And then")
        await ui.sees("queued And then")
        await ui.press("escape")
        await ui.sees("Stopped.", "│ And then")
        assert ui.server.last_messages == ["Go"]


async def test_a_running_command_shows_its_output(project):
    async with on_screen(project) as ui:
        await ui.enter("!echo $((6*7)); sleep 200")
        await ui.sees("● $ echo", "│ 42")
        await ui.press("ctrl+c")
        await ui.sees("■ $ echo", "│ 42")


async def test_messages_typed_during_a_turn_run_after_it_in_order(project):
    script = Held(say("First."), say("Second."), say("Third."))
    async with on_screen(project, script) as ui:
        await ui.press(*"a", "enter", *"b", "enter", *"cx", "backspace", "enter")
        await ui.sees("queued b", "queued c")
        script.release()
        await ui.sees("Third.")
        assert ui.server.last_messages == ["a", "b", "c"]


async def test_the_input_takes_several_lines_pastes_and_history(project):
    async with on_screen(project, lambda _: say("Yes.")) as ui:
        await ui.press("a", "ctrl+j", "b", "\\", "enter")
        ui.app.post_message(events.Paste("c\rd\x1b"))
        await ui.press("enter", *" secret", "enter")
        await eventually(lambda: len(ui.server.requests) == 2 and ui.chat.queue.idle)
        assert ui.server.last_messages == ["a\nb\nc\nd\\x1b", " secret"]
    async with on_screen(project) as ui:
        await ui.press(*"draft", "up")
        await eventually(lambda: ui.main.composer.text == "a\nb\nc\nd\\x1b")
        await ui.press("down")
        await eventually(lambda: ui.main.composer.text == "draft")
        await ui.press("ctrl+c")
        await eventually(lambda: not ui.main.composer.text)
        await ui.press("ctrl+d")
        await eventually(lambda: ui.chat.exit_code == 0)


async def test_commands_and_paths_are_completed_but_not_secrets(project):
    project.write({".env": "KEY=1", "src/menu.py": ""})
    async with on_screen(project) as ui:
        composer = ui.main.composer
        await ui.press(*"/re")
        await ui.sees("▸ /rename", "/refresh-agent-md")
        await ui.press("down", "enter")
        await eventually(lambda: composer.text == "/refresh-agent-md")
        await ui.press("ctrl+c", *"see @en")
        await ui.sees("▸ @src/menu.py")
        assert ".env" not in ui.text
        await ui.press("tab", *"@mai", "tab")
        await eventually(lambda: composer.text == "see @src/menu.py @src/main.py ")


async def test_a_long_chat_session_opens_at_its_end_and_pages_back_to_its_start(project):
    store_session(project, "Long", [f"text {number}." for number in range(130)])
    async with on_screen(project, size=(80, 60)) as ui:
        await ui.sees("text 129.")
        assert len(ui.chat.transcript.blocks) <= 51
        while "text 0." not in ui.text:
            await ui.press("pageup")
        await ui.sees("text 0.", "PgDn for newer")
        assert [block.text for block in ui.chat.transcript.blocks] == [
            f"text {number}." for number in range(130)
        ]
        ui.chat.say("News.")
        await eventually(lambda: "News." in "".join(part.text for part in ui.main.view.rows[-1]))
        assert "text 0." in ui.text


async def test_the_chat_is_no_wider_than_the_setting_and_can_be_copied(project):
    store_session(project.configure(tui={"maxWidth": 50}), "Wide", ["word " * 60, "copy this"])
    async with on_screen(project, size=(200, 50)) as ui:
        await ui.sees("copy this")
        assert ui.main.view.region.width == ui.main.composer.region.width == 50
        y, line = next((y, line) for y, line in enumerate(ui.text.split("\n")) if "copy this" in line)
        await ui.pilot.mouse_down(offset=(line.index("copy"), y))
        await ui.pilot.hover(offset=(line.index("copy") + 20, y))
        await ui.pilot.mouse_up(offset=(line.index("copy") + 20, y))
        await ui.press("ctrl+c")
        await eventually(lambda: ui.app.clipboard.strip() == "copy this", describe=lambda: ui.app.clipboard)


async def test_a_blocked_host_is_allowed_from_the_prompt(bench, tmp_path, monkeypatch):
    forget_host_settings(monkeypatch)
    (tmp_path / "page").write_text("the page's text")
    fetch = "!curl -sf http://example.org/page"
    with serving_folder(tmp_path) as port:
        async with on_screen(bench) as ui:
            network = StubNetwork({"example.org": [PUBLIC]}, {(PUBLIC, 80): port})
            ui.chat.app.egress.dialer = network.dialer
            ui.chat.submit(fetch)
            await eventually(lambda: ui.chat.queue.idle, seconds=280)
            await ui.press("y", "backspace")
            await ui.sees("Let commands reach example.org", "net off")
            assert not network.dialled
            await ui.press("ctrl+y")
            await ui.sees("net 1 rule")
            assert "the page's text" in await ui.send(fetch)
