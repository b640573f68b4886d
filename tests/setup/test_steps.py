"""What the user reads of setup's steps."""

from llmfun.cli.progress import ProgressPrinter
from llmfun.egress.policy import Blocked
from llmfun.environments.hosts import Target
from llmfun.events import Progress
from llmfun.sandbox.base import CommandResult
from llmfun.setup.plan import Sourced
from llmfun.setup.steps import SetupFailed


def test_a_failure_names_the_flag_for_what_was_blocked_once_and_last():
    note = str(Blocked(Target("127.0.0.1", 8000), "it is not on the allowlist", ["127.0.0.1:8000"]))
    result = CommandResult(2, "", "no route", 1, notes=(note,))
    text = str(SetupFailed(Sourced("fetch", "file"), result, "Other advice."))
    assert text.endswith("run again with: --allow-net 127.0.0.1:8000") and text.count("--allow-net") == 1
    assert "was blocked, as it is not on the allowlist." in text


def test_each_step_is_shown_however_soon_it_follows(capsys):
    show = ProgressPrinter()
    for event in (
        Progress("Install", "$ one"),
        Progress("Install", "$ two"),
        Progress("Install", finished=True),
    ):
        show(event)
    assert capsys.readouterr().err == "Install: one\nInstall: two\n"
