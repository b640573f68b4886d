"""Handles the signals that stop llmfun. It imports little, so that it is ready as soon as a run starts."""

import signal
import time
from types import FrameType

_SAME_REQUEST_SECONDS = 0.5


class Signalled(SystemExit):
    """Raised when a stop signal arrives during start-up, before there is any work to save."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.exit_code = 128 + number


def stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *(() if under_nohup else (signal.SIGHUP,))]


def raise_on_signal() -> None:
    def handle(number: int, _: FrameType | None) -> None:
        die_on_next_signal()
        raise Signalled(number)

    for number in stop_signals():
        signal.signal(number, handle)


def die_on_next_signal() -> None:
    """Lets the next signal kill the process. An immediate repeat is ignored, as `timeout` signals twice."""
    first = time.monotonic()

    def handle(number: int, _: FrameType | None) -> None:
        if time.monotonic() - first > _SAME_REQUEST_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    for number in stop_signals():
        signal.signal(number, handle)
