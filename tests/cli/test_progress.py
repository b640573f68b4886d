"""What a one-shot run prints while it works."""

import re

from tests.support.model_server import ModelServer, call, say


def test_each_commands_exit_code_and_a_running_verify_are_shown(bench):
    commands = [call("executeCommand", command=line) for line in ("true", "exit 3")]
    with ModelServer([*commands, say("Done.")]) as server:
        shown = bench.without_container().use(server).run("-p", "Go", "--verify", "test -d .").stderr
    assert re.findall(r"(?m)^> executeCommand .*\n  exit (\d+), in ", shown) == ["0", "3"]
    assert "Verifying: test -d .\nVerify passed" in shown
