"""Brings what the product and its libraries log into the chat, since standard error would garble it."""

import asyncio
import logging
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any, NoReturn

import structlog

from llmfun.changes.render import Style

_STYLES: dict[str, Style] = {"debug": "dim", "info": "dim", "warning": "yellow"}


@contextmanager
def logging_to(show: Callable[[str, Style], object], is_verbose: Callable[[], bool]) -> Iterator[None]:
    """`show` is called on the event loop, whichever thread logged. Debug lines need `is_verbose`."""
    loop = asyncio.get_running_loop()

    def take(_logger: object, level: str, record: MutableMapping[str, Any]) -> NoReturn:
        style = _STYLES.get(level, "red")
        if style != "dim" or is_verbose():
            loop.call_soon_threadsafe(show, _sentence(level, record, is_verbose()), style)
        raise structlog.DropEvent

    before, relay = structlog.get_config(), _Relay(logging.WARNING)
    structlog.configure(
        processors=[structlog.processors.format_exc_info, take],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
    )
    logging.getLogger().addHandler(relay)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(relay)
        structlog.configure(**before)


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().warning(record.getMessage(), exc_info=record.exc_info or False)


def _sentence(level: str, record: MutableMapping[str, Any], verbose: bool) -> str:
    message, trace = record.pop("event"), record.pop("exception", "")
    details = "".join(f" {key}={value}" for key, value in record.items())
    cause = trace if verbose else trace.rpartition("\n")[2]
    return f"{level.replace('exception', 'error')}: {message}{details}\n{cause}".rstrip()
