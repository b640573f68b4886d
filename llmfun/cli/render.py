"""Terminal output outside the interactive front ends: messages, diffs and what commands print."""

import codecs
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

from llmfun.cli.log_guard import may_be_job_log
from llmfun.logs import send_logs_to
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.changes.reviewing.render import Line

_STYLE_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def print_data(text: str) -> None:
    """Prints a line of trusted text that programs read, past the guard of a job's log."""
    sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()


def say(text: str) -> None:
    """Prints a line to standard error. A write error is ignored, as there is nowhere to report it."""
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


def show_diagnostics(*, verbose: bool) -> None:
    send_logs_to(lambda text, _level: say(text), lambda: verbose)


def silence(stream: TextIO) -> None:
    """Points a broken stream at /dev/null, so that later writes and the flush at exit succeed."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def paint(lines: Iterable["Line"], stream: TextIO, color: bool = False) -> None:
    """Writes styled lines. They are coloured on a terminal that allows it, or wherever `color` is set."""
    color = color or (stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")
    for text, style in lines:
        stream.write(f"\x1b[{_STYLE_CODES[style]}m{text}\x1b[0m\n" if color and style else f"{text}\n")
    stream.flush()


class CommandPrinter:
    """Prints a command's output: byte for byte to a file or pipe, and with controls escaped to a terminal.

    In CI a pipe may be the job's log, so it is escaped there too, unless it `is_data`.
    """

    def __init__(self, *, is_data: bool = False) -> None:
        self._is_data = is_data
        self._decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")
        }

    def __call__(self, stream: str, data: bytes) -> None:
        file = sys.stdout if stream == "stdout" else sys.stderr
        if file.isatty() or (not self._is_data and may_be_job_log(file)):
            file.write(
                printable(self._decoders[stream].decode(data).replace("\r\n", "\n").replace("\r", "\n"))
            )
        else:
            file.buffer.write(data)
        file.flush()
