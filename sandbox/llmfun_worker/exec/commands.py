"""Runs one command to its end or its deadline."""

import math
import os
import select
import time
from collections.abc import Callable
from contextlib import closing

from llmfun_worker.exec.output import Clip, Masker
from llmfun_worker.exec.shell import ShellCommand
from llmfun_worker.exec.stdin import feed_input
from llmfun_worker.protocol import (
    MAX_DATA,
    STDERR,
    STDOUT,
    SURVIVORS,
    CommandReply,
    Done,
    Ending,
    RunCommandRequest,
    SetVariablesRequest,
)
from llmfun_worker.runtime.calls import Call
from llmfun_worker.runtime.processes import READ_BYTES, Process, Wiring

TERMINATION_SECONDS = 0.5
DRAIN_SECONDS = 0.1
SAMPLED_BYTES_PER_SECOND = 128 << 10


@SetVariablesRequest.handler
def set_variables(request: SetVariablesRequest, call: Call) -> Done:
    variables = call.supervisor.variables
    variables.update(request.variables)
    variables["PATH"] = ":".join([*request.programs, variables["PATH"], *request.last_programs])
    return Done()


@RunCommandRequest.handler
def run_command(request: RunCommandRequest, call: Call) -> CommandReply:
    with closing(
        ShellCommand(request.argv, request.prefers_bash, call.supervisor, request.variables)
    ) as command:
        return _run(command, request, call)


def _run(command: ShellCommand, request: RunCommandRequest, call: Call) -> CommandReply:
    supervisor, timeout = call.supervisor, request.timeout
    started, oom_kills = time.monotonic(), supervisor.oom_kills.read()
    wiring: Wiring = "helper" if request.has_input else "command"
    process = supervisor.spawn(command.argv, request.variables | command.variables, wiring)
    call.on_cancel(process.kill)
    streams = _Streams(request, call, process)
    try:
        if request.has_input:
            feed_input(process, call)
        timed_out = not _follow(process, streams, started + timeout if timeout else math.inf)
    except BaseException:
        process.kill()
        raise
    finally:
        streams.release()
    notes = supervisor.take_notes()
    out_of_memory = supervisor.oom_kills.read() > oom_kills
    if out_of_memory:
        notes.append("The container ran out of memory, and the kernel killed a process. Use less at a time.")
    if not timed_out and not process.killed_for and process.group_is_alive():
        notes.append(SURVIVORS)
    stdout, stderr = streams.stdout.clip.text(), command.as_typed(streams.stderr.clip.text())
    report = command.finish(process.wait(), stdout, stderr)
    return CommandReply(
        exit_code=report.exit_code,
        stdout=stdout,
        stderr=stderr,
        seconds=time.monotonic() - started,
        ending=_ending(process, timed_out, out_of_memory),
        notes=(*report.notes, *notes),
    )


def _follow(process: Process, streams: "_Streams", deadline: float) -> bool:
    """Reads output until the shell exits, even if a child holds the pipes. Returns False on a timeout."""
    in_time = streams.read_until_exit(deadline)
    if not in_time:
        process.terminate()
        streams.read_until_exit(time.monotonic() + TERMINATION_SECONDS)
        process.kill()
        process.wait()
    streams.drain()
    return in_time


def _ending(process: Process, timed_out: bool, out_of_memory: bool) -> Ending:
    if timed_out:
        return "timeout"
    if process.killed_for == "disk_limit":
        return "disk_limit"
    return "out_of_memory" if out_of_memory and process.exit_code else "exited"


class _OutputStream:
    def __init__(self, request: RunCommandRequest, call: Call, tag: bytes) -> None:
        self._request = request
        self._call = call
        self._tag = tag
        self._masker = Masker(call.supervisor.secrets)
        self.clip = Clip(request.max_output)
        self._second = self._sent_this_second = 0

    def add(self, data: bytes) -> None:
        data = self._masker.feed(data)
        self.clip.add(data)
        if self._request.live and not self._too_fast(len(data)):
            for start in range(0, len(data), MAX_DATA - 1):
                self._call.write(self._tag + data[start : start + MAX_DATA - 1])

    def _too_fast(self, size: int) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._sent_this_second = second, 0
        self._sent_this_second += size
        return self._request.sampled and self._sent_this_second > SAMPLED_BYTES_PER_SECOND


class _Streams:
    def __init__(self, request: RunCommandRequest, call: Call, process: Process) -> None:
        self.stdout, self.stderr = _OutputStream(request, call, STDOUT), _OutputStream(request, call, STDERR)
        self._supervisor = call.supervisor
        self._process = process
        self._open: dict[int, Callable[[bytes], object]] = {
            process.stdout: self.stdout.add,
            process.stderr: self.stderr.add,
        }
        self._poll = select.poll()
        for descriptor in (*self._open, process.exited):
            self._poll.register(descriptor, select.POLLIN)

    def read_until_exit(self, deadline: float) -> bool:
        while self._process.exit_code is None and time.monotonic() < deadline:
            self._read(deadline - time.monotonic())
        return self._process.exit_code is not None

    def drain(self) -> None:
        self._poll.unregister(self._process.exited)
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._open:
            self._read(deadline - time.monotonic())
            if time.monotonic() >= deadline:
                break
        for add in self._open.values():
            add(b"")

    def release(self) -> None:
        """Closes the pipes, or drains them in the background so that a surviving child gets no SIGPIPE."""
        if self._open:
            self._supervisor.in_background(self._discard_the_rest)
        else:
            self._process.close()

    def _discard_the_rest(self) -> None:
        self._open = dict.fromkeys(self._open, len)
        self._poll = select.poll()
        for descriptor in self._open:
            self._poll.register(descriptor, select.POLLIN)
        while self._open:
            self._read(math.inf)
        self._process.close()

    def _read(self, seconds: float) -> None:
        for descriptor, _ in self._poll.poll(min(max(seconds, 0), 3600) * 1000):
            if add := self._open.get(descriptor):
                data = os.read(descriptor, READ_BYTES)
                if not data:
                    self._poll.unregister(descriptor)
                    del self._open[descriptor]
                add(data)
