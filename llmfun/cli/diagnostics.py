"""Sends what the product logs to standard error."""

from llmfun.cli.render import say
from llmfun.logs import send_logs_to


def show_diagnostics(*, verbose: bool) -> None:
    send_logs_to(lambda text, _level: say(text), lambda: verbose)
