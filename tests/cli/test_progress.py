"""What a one-shot run prints while it works."""

import re
from types import SimpleNamespace

from llmfun.cli import progress
from llmfun.cli.progress import ProgressPrinter
from llmfun.events import Progress
from tests.support.model_server import ModelServer, call, say


def test_each_commands_exit_code_and_a_running_verify_are_shown(bench):
    commands = [call("executeCommand", command=line) for line in ("true", "exit 3")]
    with ModelServer([*commands, say("Done.")]) as server:
        shown = bench.without_container().use(server).run("-p", "Go", "--verify", "test -d .").stderr
    assert re.findall(r"(?m)^> executeCommand .*\n  exit (\d+), in ", shown) == ["0", "3"]
    assert "Verifying: test -d .\nVerify passed" in shown


def test_slow_work_ends_with_the_time_since_its_first_line(monkeypatch, capsys):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([10, 40, 42.5, 50, 51]).__next__))
    show, task = progress.ProgressPrinter(), "Installing dependencies"
    for details in (["$ npm ci", "from the cache"], ["again"]):
        for detail in details:
            show(Progress(task, detail))
        show(Progress(task, finished=True))
    assert capsys.readouterr().err.splitlines() == [
        "Installing dependencies: npm ci",
        "Installing dependencies from the cache",
        "Installing dependencies took 32.5 s",
        "Installing dependencies again",
        "Installing dependencies took 1.0 s",
    ]


def test_each_step_is_shown_however_soon_it_follows(capsys):
    show = ProgressPrinter()
    for event in (
        Progress("Install", "$ one"),
        Progress("Install", "$ two"),
        Progress("Install", finished=True),
    ):
        show(event)
    assert capsys.readouterr().err == "Install: one\nInstall: two\n"
