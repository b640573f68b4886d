from llmfun.interactive.session_list import Listed, search
from tests.support.chat_drivers import Held, on_screen, store_session
from tests.support.model_server import say
from tests.support.waiting import eventually


def titles(project):
    return sorted(meta.title for _, meta in project.invocation().sessions.listing())


def highlighted(ui):
    return [part.text for part in ui.main.sidebar.list.paint(0, 32)[0] if str(part.style) == "bold yellow"]


async def test_the_filter_highlights_enter_takes_the_top_one_and_escape_clears(project):
    store_session(project, "Fix [b]login", ["task", "about login"])
    store_session(project, "Docs", ["task", "about docs", "more"], preview="fix the login page")
    store_session(project, "Speed", ["task", "about speed"])
    async with on_screen(project) as ui:
        assert "Docs" not in ui.text
        await ui.press("ctrl+s")
        await ui.sees("● Speed", "Fix [b]login", "fix the login page")
        assert "3" in next(line for line in ui.text.split("\n") if "Docs" in line)[:32]
        await ui.press(*"FXlo")
        await ui.loses("Speed")
        await eventually(lambda: highlighted(ui) == ["F", "x", "lo"], describe=lambda: highlighted(ui))
        await ui.press("escape")
        await ui.sees("● Speed")
        await ui.press(*"fxlo", "enter")
        await ui.sees("about login")
        await ui.loses("Docs")
        assert (
            ui.main.focused is ui.main.composer
            and ui.chat.app.sessions.active().meta.read().title == "Fix [b]login"
        )


async def test_a_switch_during_a_turn_waits_for_its_end(project):
    store_session(project, "Other", ["task", "from the other"])
    running = store_session(project, "Running")
    script = Held(say("Finished."))
    async with on_screen(project, script, size=(120, 30)) as ui:
        await ui.enter("Go")
        await ui.sees("● Running", "Other")
        await ui.press("ctrl+s", "down", "enter")
        await ui.sees("queued /switch Other")
        script.release()
        await ui.sees("from the other", "● Other")
    assert "Finished." in running.history_path.read_text()


async def test_rename_new_and_a_two_step_delete_that_warns_of_unapplied_work(project):
    store_session(project, "Old", ["task", "answer"])
    async with on_screen(project, size=(120, 30)) as ui:
        await ui.send("!touch made")
        await ui.sees("● Old")
        await ui.press("ctrl+s", "f2")
        await ui.sees("Enter rename")
        await ui.enter("Renamed")
        await ui.sees("● Renamed")
        await ui.press("ctrl+n")
        await ui.sees("● New chat session")
        await ui.press("ctrl+s", "down", "ctrl+d")
        await ui.sees('Delete "Renamed"?', "applied")
        await ui.press("escape")
        await ui.loses("Delete")
        await ui.press("ctrl+d")
        await ui.sees("Delete")
        assert titles(project) == ["", "Renamed"]
        await ui.press("ctrl+d")
        await eventually(lambda: ui.chat.queue.idle and "Renamed" not in ui.text)
    assert titles(project) == []


async def test_the_way_out_that_ctrl_c_names_quits_and_deletes_nothing(project):
    async with on_screen(project, []) as ui:
        await ui.press("ctrl+s")
        await ui.sees("F2 rename")
        await ui.press("ctrl+c")
        await ui.sees("To leave, press Ctrl+D")
        await ui.press("ctrl+d")
        await eventually(lambda: ui.chat.exit_code == 0)


def test_the_filter_is_a_case_blind_subsequence_and_titles_count_double():
    rows = [("Other", "fix login"), ("Unrelated", "nothing"), ("Fix Login", ""), ("İ fan-out index", "")]
    sessions = [Listed(None, title, preview, 0) for title, preview in rows]
    hits = search(sessions, "FIX")
    assert [hit.listed.title for hit in hits] == ["Fix Login", "İ fan-out index", "Other"]
    assert hits[0].score == 2 * hits[2].score
    assert (hits[1].in_title, hits[2].in_preview) == ((2, 10, 14), (0, 1, 2))
