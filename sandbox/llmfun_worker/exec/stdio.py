"""Runs a program whose three streams belong to the host, as those of an MCP server do."""

import os
import select

from llmfun_worker.exec.attached import DRAIN_READS, attached
from llmfun_worker.exec.stdin import feed_input
from llmfun_worker.protocol import STDERR, STDOUT, RunStdioRequest, TerminalReply
from llmfun_worker.runtime.calls import Call
from llmfun_worker.runtime.processes import READ_BYTES, Process


@RunStdioRequest.handler
def run_stdio(request: RunStdioRequest, call: Call) -> TerminalReply:
    with attached(call, request.argv, request.variables, "helper") as process:
        feed_input(process, call)
        _forward_output(call, process)
        return TerminalReply(exit_code=process.wait())


def _forward_output(call: Call, process: Process) -> None:
    """Sends output to the host until the program exits, even if one of its children keeps writing."""
    tags = {process.stderr: STDERR, process.stdout: STDOUT}
    poll, reads_left = select.poll(), DRAIN_READS
    for descriptor in (*tags, process.exited):
        poll.register(descriptor, select.POLLIN)
    while reads_left and (ready := [each for each, _ in poll.poll() if each in tags]):
        for descriptor in ready:
            if data := os.read(descriptor, READ_BYTES):
                call.write(tags[descriptor] + data)
            else:
                poll.unregister(descriptor)
        reads_left -= process.exit_code is not None
