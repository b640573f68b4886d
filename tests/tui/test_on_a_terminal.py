import signal
import time

import pytest

from tests.support.model_server import ModelServer, say, slow
from tests.tui.terminal import on_terminal

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"


def numbered():
    """Replies "Reply 1.", "Reply 2."; to the task "wait", only after a long time."""
    numbers = iter(range(1, 100))
    return lambda body: slow(
        200 * body["messages"][-1]["content"].endswith("wait"), say(f"Reply {next(numbers)}.")
    )


def test_the_repl_edits_lines_as_a_shell_does(project):
    with (
        ModelServer(numbered()) as server,
        on_terminal(project.use(server), "--plain", columns=40) as terminal,
    ):
        terminal.at_prompt()
        terminal.type(f"dropped{CTRL_C}kept\r")
        terminal.at_prompt("Reply 1.")
        terminal.type(f"given\\\rup{CTRL_C}one\\\r  two \x1b\rthree\r")
        terminal.at_prompt("Reply 2.")
        terminal.type("\x1b[200~pasted\rtext\x1b[201~\r")
        terminal.at_prompt("Reply 3.")
        long = "".join(str(number % 10) for number in range(90))
        terminal.type(f"{long}\x01<\r")
        terminal.at_prompt("Reply 4.")
        assert f"> <{long}" in "".join(terminal.lines)
        terminal.type(" hidden\r")
        terminal.at_prompt("Reply 5.")
        terminal.type(UP)
        terminal.until(lambda: "".join(terminal.lines).endswith(long))
        terminal.type(f"{CTRL_C}@mai\t")
        terminal.sees("> @src/main.py")
        terminal.type(CTRL_C + CTRL_D)
        assert terminal.exit_code() == 0
    assert server.last_messages == ["kept", "one\n  two \nthree", "pasted\ntext", f"<{long}", " hidden"]
    assert "hidden" not in next(project.data_dir.rglob("input_history.jsonl")).read_text()


def test_ctrl_c_stops_a_turn_and_what_is_typed_after_it_runs(project):
    with ModelServer(numbered()) as server, on_terminal(project.use(server), "--plain") as terminal:
        terminal.at_prompt()
        for number, stop in enumerate((CTRL_C, "/stop\r"), 1):
            terminal.type("wait\r")
            terminal.until(lambda number=number: len(server.requests) == number)
            terminal.type(f"{stop}!echo $((100+{number})) | tee file; printf '\\033[2J'\r")
            terminal.at_prompt(f"10{number}\n\\x1b[2J")
        assert terminal.text.count("Stopped.") == 2
        terminal.type("/exit\r")
        assert terminal.exit_code() == 0
        assert "1 changed file.\nReview with `llmfun diff`, then `llmfun apply`." in terminal.text


def test_a_dumb_terminal_gets_the_repl_and_no_escape_code(project):
    with ModelServer(numbered()) as server, on_terminal(project.use(server), term="dumb") as terminal:
        terminal.at_prompt()
        terminal.type(f"no{CTRL_C}tasx\x7fk\r")
        terminal.at_prompt("Reply 1.")
        assert "> task" in terminal.lines
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.exit_code() == 143
    assert server.last_messages == ["task"] and b"\x1b" not in terminal.output


def test_the_full_screen_app_shows_warnings_and_keeps_the_work_on_a_signal(project):
    project.configure(tui={"maxWidht": 50})
    with ModelServer([]) as server, on_terminal(project.use(server), rows=24) as terminal:
        terminal.sees("0 unapplied")
        terminal.sees("maxWidht")
        terminal.type("!touch made; echo $((6*7)); sleep 200\r")
        terminal.sees("│ 42")
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.exit_code() == 143
    _, _, after_leaving_the_screen = terminal.output.rpartition(b"\x1b[?1049l")
    assert b"Not applied yet: 1 changed file." in after_leaving_the_screen


@pytest.mark.parametrize("flags", [(), ("--plain",)])
def test_what_is_typed_while_the_app_starts_is_kept(project, flags):
    with ModelServer(numbered()) as server, on_terminal(project.use(server), *flags) as terminal:
        terminal.type("first tasx\x7fk é\rsecond")
        typed = "second"
        while b"\x1b[?2004h" not in terminal.output:  # The keys go on until the front end has the terminal.
            typed += (key := str(len(typed) % 10))
            terminal.type(key)
            terminal.read(0)
            time.sleep(0.05)
        terminal.type("\r")
        terminal.until(lambda: len(server.requests) == 1 + len(flags))
    # The app takes an early Enter for a new line, and the REPL sends the line.
    assert "\n".join(server.last_messages).endswith(f"first task é\n{typed}")
