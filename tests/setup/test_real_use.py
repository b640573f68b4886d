"""Setup through the real program: on a terminal and after a loss of volumes."""

import json

import pytest

from tests.support.model_server import ModelServer
from tests.tui.terminal import on_terminal

pytestmark = pytest.mark.slow
DEVCONTAINER = {".devcontainer.json": json.dumps({"postCreateCommand": "echo $((6 * 7))nd > ~/tool"})}


def test_a_shell_is_set_up(bench):
    with on_terminal(bench.write(DEVCONTAINER), "shell", "--setup") as terminal:
        terminal.sees("/workarea$")
        terminal.type("cat ~/tool; exit\r")
        terminal.sees("42nd")
        assert terminal.exit_code() == 0


def test_the_app_offers_setup_on_a_terminal(bench):
    bench.write({**DEVCONTAINER, "main.py": ""})
    with ModelServer([]) as server, on_terminal(bench.use(server)) as terminal:
        terminal.sees("Install the dependencies in")
        terminal.type("\x19")  # Ctrl+Y
        terminal.sees("Setup is on")
        terminal.type("!cat ~/tool\r")
        terminal.sees("42nd")


def test_setup_is_repeated_once_the_volumes_are_gone(bench):
    bench.write(DEVCONTAINER)
    with ModelServer([]) as server:
        first = bench.use(server).run("--setup", "-p", "!echo mine | tee new > ~/left")
        assert "from the cache" not in first.stderr
        bench.clean_up()
        done = bench.run("--setup", "-p", "!cat ~/tool new; ! ls ~/left")
    assert "42nd\nmine" in done.stdout and "from the cache" in done.stderr
