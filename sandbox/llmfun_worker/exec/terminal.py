"""Runs a program on a pseudo-terminal, for the user to type into."""

import errno
import fcntl
import os
import select
import struct
import termios
from contextlib import suppress

from llmfun_worker.exec.attached import DRAIN_READS, attached
from llmfun_worker.protocol import RESIZE, WINDOW_SIZE, RunTerminalRequest, TerminalReply
from llmfun_worker.runtime.calls import Call, Cancelled
from llmfun_worker.runtime.processes import READ_BYTES, Process


@RunTerminalRequest.handler
def run_terminal(request: RunTerminalRequest, call: Call) -> TerminalReply:
    with attached(call, request.argv, request.variables, "terminal") as process:
        _resize(process.stdin, *request.size)
        keyboard = os.dup(process.stdin)
        call.supervisor.in_background(lambda: _forward_input(call, keyboard))
        _forward_output(call, process)
        return TerminalReply(exit_code=process.wait())


def _forward_output(call: Call, process: Process) -> None:
    """Sends output to the host until the program exits, even if one of its children keeps writing."""
    reads_left = DRAIN_READS
    while reads_left and process.stdout in select.select([process.stdout, process.exited], [], [])[0]:
        try:
            data = os.read(process.stdout, READ_BYTES)
        except OSError as error:
            if error.errno != errno.EIO:  # How Linux says that the other end is closed.
                raise
            return
        if not data:
            return
        call.write(data)
        reads_left -= process.exit_code is not None


def _forward_input(call: Call, keyboard: int) -> None:
    # Either error means that the program is gone, which the operation's reply reports.
    with suppress(Cancelled, OSError), open(keyboard, "wb") as terminal:
        while piece := call.read():
            if piece.startswith(RESIZE):
                _resize(keyboard, *WINDOW_SIZE.unpack(piece[1:]))
            else:
                terminal.write(piece[1:])
                terminal.flush()


def _resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
