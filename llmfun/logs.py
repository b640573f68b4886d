"""Diagnostics. They go through structlog, which is slow to import and so is loaded for the first of them."""

import sys
from collections.abc import Callable, MutableMapping
from functools import cache
from typing import Any, NamedTuple, NoReturn


class _Sink(NamedTuple):
    show: Callable[[str, str], object]
    is_verbose: Callable[[], bool]


_waiting: _Sink | None = None  # What structlog is to be configured with, once it is loaded.


def debug(message: str, **details: object) -> None:
    if not (sink := _waiting) or sink.is_verbose():
        _logger().debug(message, **details)


def info(message: str, **details: object) -> None:
    _logger().info(message, **details)


def warning(message: str, **details: object) -> None:
    _logger().warning(message, **details)


@cache
def warning_once(message: str) -> None:
    """Logs a warning, unless this process has logged the same one this way."""
    warning(message)


def error(message: str, **details: object) -> None:
    _logger().error(message, **details)


def exception(message: str, **details: object) -> None:
    """Logs an error, with the exception that is being handled."""
    _logger().exception(message, **details)


def send_logs_to(show: Callable[[str, str], object], is_verbose: Callable[[], bool]) -> None:
    """Sends each log message and its level to `show`. Debug, info and tracebacks need `is_verbose`."""
    global _waiting
    _waiting = _Sink(show, is_verbose)
    if "structlog" in sys.modules:
        load_structlog()


def load_structlog() -> None:
    """Puts `send_logs_to` into effect now. Call it before any code that uses structlog directly."""
    global _waiting
    if not (sink := _waiting):
        return
    import logging

    import structlog

    def take(_logger: object, level: str, record: MutableMapping[str, Any]) -> NoReturn:
        if (is_verbose := sink.is_verbose()) or level not in ("debug", "info"):
            sink.show(_sentence(level, record, is_verbose), level)
        raise structlog.DropEvent

    structlog.configure(
        processors=[structlog.processors.format_exc_info, take],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
    )
    _waiting = None


def _logger() -> Any:
    import structlog

    load_structlog()
    return structlog.get_logger()


def _sentence(level: str, record: MutableMapping[str, Any], is_verbose: bool) -> str:
    message, trace = record.pop("event"), record.pop("exception", "")
    details = "".join(f" {key}={_on_one_line(value)}" for key, value in record.items())
    cause = trace if is_verbose else trace.rpartition("\n")[2]
    return f"{level.replace('exception', 'error')}: {message}{details}\n{cause}".rstrip()


def _on_one_line(value: object) -> str:
    """Keeps a value, such as a file's name, from passing for a message of its own."""
    return str(value).replace("\n", "\\n")
