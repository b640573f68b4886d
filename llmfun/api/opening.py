"""Opens the app for a call of the API."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import structlog

from llmfun.app import App
from llmfun.events import Event
from llmfun.invocation import Invocation
from llmfun.logs import send_logs_to
from llmfun.text import printable

Observer = Callable[[Event], object]
Settings = Mapping[str, object]


def open_app(project: str | Path, settings: Settings | None, observer: Observer | None) -> App:
    if not structlog.is_configured():  # Its default prints every debug line to standard output.
        send_logs_to(lambda text, _level: print(printable(text), file=sys.stderr), lambda: False)
    app = App(Invocation.load(Path(project), flags=settings))
    if observer:
        app.bus.subscribe(observer)
    return app
