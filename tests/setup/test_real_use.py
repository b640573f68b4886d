"""Setup through the real program: on a terminal and after a loss of volumes. Also a batch's ports."""

import json
import re
import time
import urllib.request

import pytest

from tests.support.model_server import ModelServer, call, say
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


def test_each_task_of_a_batch_has_a_port_of_its_own(bench):
    serve = call("executeCommand", command="timeout 100 python3 -m http.server 8000")
    line = {"project": str(bench.write({"a.py": "hello"}).root), "prompt": "Go"}
    (tasks := bench.folder / "tasks.jsonl").write_text("\n".join(json.dumps({"id": n, **line}) for n in "ab"))
    with ModelServer([serve, serve, say("Done."), say("Done.")]) as server:
        arguments = ("batch", tasks, "--out", bench.folder / "out", "-j", "2", "--expose", "0:8000")
        with bench.use(server).start(*arguments) as process:
            try:
                found = filter(
                    None, (re.search(r"Task \w's port 8000 is at (\S+)", x) for x in process.stderr)
                )
                urls = {next(found)[1], next(found)[1]}
                assert [_fetch(f"{url}/a.py") for url in urls] == [b"hello"] * 2
            finally:
                process.terminate()


def _fetch(url):
    deadline = time.monotonic() + 60
    while True:
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
                return reply.read()
        except OSError:  # The server has not started yet.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
