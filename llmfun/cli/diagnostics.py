"""Sends what the product logs to standard error, as plain sentences."""

import logging
import sys
from collections.abc import MutableMapping
from typing import Any

import structlog

from llmfun.events import printable


def show_diagnostics(*, verbose: bool) -> None:
    """Warnings always show. Debug lines and tracebacks need `verbose`."""

    def render(_logger: object, level: str, record: MutableMapping[str, Any]) -> str:
        message, trace = record.pop("event"), record.pop("exception", "")
        details = "".join(f" {key}={value}" for key, value in record.items())
        cause = trace if verbose else trace.rpartition("\n")[2]
        return printable(f"{level.replace('exception', 'error')}: {message}{details}\n{cause}".rstrip())

    structlog.configure(
        processors=[structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG if verbose else logging.WARNING),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
