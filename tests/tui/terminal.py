"""Runs the real program on a pseudo-terminal, and reads its screen through a terminal emulator."""

import fcntl
import os
import select
import struct
import termios
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress

import pyte

PATIENCE_SECONDS = 90


class Terminal:
    def __init__(self, process, descriptor, columns, rows):
        self.process, self._descriptor = process, descriptor
        self.output = bytearray()
        self._screen = pyte.Screen(columns, rows)
        self._stream, self._fed = pyte.ByteStream(self._screen), 0

    @property
    def lines(self):
        self._stream.feed(bytes(self.output[self._fed :]))
        self._fed = len(self.output)
        return [line.rstrip() for line in self._screen.display]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    def type(self, text: str) -> None:
        os.write(self._descriptor, text.encode())

    def read(self, seconds: float = 0.02) -> None:
        if select.select([self._descriptor], [], [], seconds)[0]:
            with suppress(OSError):  # Linux says EIO once the program has gone.
                self.output += os.read(self._descriptor, 1 << 16)

    def until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting, at:\n{self.text}"
            self.read()

    def sees(self, text):
        self.until(lambda: text in self.text)

    def at_prompt(self, after=""):
        self.until(lambda: after in self.text and self.text.rpartition("\n")[2] == ">")

    def exit_code(self):
        self.until(lambda: self.process.poll() is not None)
        self.read(0)
        return self.process.returncode


@contextmanager
def on_terminal(bench, *arguments, columns=80, rows=60, term="xterm-256color"):
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
    variables = {"TERM": term, "COLUMNS": str(columns), "LINES": str(rows), "PYTHONUTF8": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = bench.start(*arguments, env=variables, start_new_session=True, **streams)
    os.close(theirs)
    try:
        yield Terminal(process, ours, columns, rows)
    finally:
        process.kill()
        os.close(ours)
        process.wait()
