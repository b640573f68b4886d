"""Sends what the product logs to standard error, as plain sentences."""

import logging
from collections.abc import MutableMapping
from types import SimpleNamespace
from typing import Any

import structlog

from llmfun.cli.render import say

_LOGGER = SimpleNamespace(
    **dict.fromkeys(("debug", "info", "warning", "error", "exception", "critical"), say)
)


def show_diagnostics(*, verbose: bool) -> None:
    """Warnings always show. Debug lines and tracebacks need `verbose`."""

    def render(_logger: object, level: str, record: MutableMapping[str, Any]) -> str:
        message, trace = record.pop("event"), record.pop("exception", "")
        details = "".join(f" {key}={value}" for key, value in record.items())
        cause = trace if verbose else trace.rpartition("\n")[2]
        return f"{level.replace('exception', 'error')}: {message}{details}\n{cause}".rstrip()

    structlog.configure(
        processors=[structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG if verbose else logging.WARNING),
        logger_factory=lambda *_: _LOGGER,
    )
