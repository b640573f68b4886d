"""Background jobs: processes that outlive a call, and keep their unread output. They end with the worker."""

import codecs
import os
import select
import threading
import time

from llmfun_worker.exec.output import Masker
from llmfun_worker.exec.pipes import PipeReport
from llmfun_worker.exec.shell import ShellCommand
from llmfun_worker.protocol import (
    JobList,
    JobOutput,
    JobStatus,
    ListJobsRequest,
    ReadJobRequest,
    Refusal,
    StartJobRequest,
    StopJobRequest,
    WriteJobRequest,
)
from llmfun_worker.runtime.calls import Call, Cancelled
from llmfun_worker.runtime.processes import READ_BYTES, Process

MAX_RUNNING = 16
MAX_REMEMBERED = 64
MAX_UNREAD_BYTES = 1 << 20
INPUT_SECONDS = 5
TERMINATION_SECONDS = 2
DRAIN_SECONDS = 0.1
RECENT_BYTES = 64 << 10


class Job:
    def __init__(self, command: str, shell: ShellCommand, process: Process, masker: Masker) -> None:
        self.id = os.urandom(3).hex()  # Random, so a lost container's id matches no new job.
        self.process = process
        self._command = command
        self._shell = shell
        self._report: PipeReport | None = None
        self._masker = masker
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self._unread = bytearray()
        self._dropped = 0
        self._drained = self._awaits_answer = False
        self._recent = b""  # The end of its output, read or not.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        os.set_blocking(process.stdin, False)

    def status(self) -> JobStatus:
        with self._changed:
            if self._report is None and (exit_code := self.process.exit_code) is not None:
                self._changed.wait_for(lambda: self._drained, DRAIN_SECONDS)
                recent = self._recent.decode(errors="replace")
                self._report = self._report or self._shell.finish(exit_code, recent, "")
            reported = self._report.exit_code if self._report else None
        return JobStatus(id=self.id, command=self._command, exit_code=reported)

    def collect(self) -> None:
        while data := os.read(self.process.stdout, READ_BYTES):
            self._keep(data)
        self._keep(b"")
        self.process.wait()
        with self._writing, self._changed:
            self.process.close()
            self._drained = True
            self._changed.notify_all()
        self.status()  # Removes the shell's log, even if nobody asks again.

    def wait(self, seconds: float, until: str | None, cancelled: threading.Event) -> None:
        """Waits for the job's end, or for `until` in its unread output. None is any answer to input."""
        deadline = time.monotonic() + seconds
        wanted = b"" if until is None else until.encode(errors="replace")
        with self._changed:
            wants_output = until is not None or self._awaits_answer
            # A child may hold the pipe open after the job's end, so that end is polled.
            while self.process.exit_code is None and not cancelled.is_set():
                has_come = wants_output and self._unread and wanted in self._unread
                if has_come or (left := deadline - time.monotonic()) <= 0:
                    return
                self._changed.wait(min(left, DRAIN_SECONDS))

    def read(self, limit: int, call: Call) -> JobOutput:
        """Returns the newest `limit` unread bytes."""
        with self._changed:
            status = self.status()
            self._drop_all_but(limit)
            output = self._shell.as_typed(self._decoder.decode(bytes(self._unread), self._drained))
            dropped, self._dropped, self._awaits_answer = self._dropped, 0, False
            self._unread.clear()
            notes = self._report.notes if self._report else ()
        notes = (*notes, *call.supervisor.take_notes())
        return JobOutput(**vars(status), output=output, dropped_bytes=dropped, notes=notes)

    def write(self, data: bytes, end: bool) -> None:
        with self._writing:
            self._awaits_answer = not end
            try:
                self._write(data)
            except BrokenPipeError as error:
                raise Refusal(f"Job {self.id} no longer takes input. Read its output to see why.") from error
            if end:
                self.process.end_input()

    def stop(self) -> None:
        self.process.terminate()
        self.process.exits_within(TERMINATION_SECONDS)
        self.process.kill()
        self.process.wait()

    def _write(self, data: bytes) -> None:
        if self.process.stdin < 0:
            raise BrokenPipeError
        poll, deadline, sent = select.poll(), time.monotonic() + INPUT_SECONDS, 0
        poll.register(self.process.stdin, select.POLLOUT)
        while sent < len(data):
            if not poll.poll(max(0, deadline - time.monotonic()) * 1000):
                raise Refusal(f"Job {self.id} is not reading its input. It took only {sent:,} bytes.")
            sent += os.write(self.process.stdin, data[sent : sent + select.PIPE_BUF])

    def _keep(self, data: bytes) -> None:
        with self._changed:
            data = self._masker.feed(data)
            self._unread += data
            self._recent = (self._recent + data)[-RECENT_BYTES:]
            self._drop_all_but(MAX_UNREAD_BYTES)
            self._changed.notify_all()

    def _drop_all_but(self, size: int) -> None:
        excess = max(0, len(self._unread) - size)
        self._dropped += excess
        del self._unread[:excess]


_jobs: dict[str, Job] = {}


@StartJobRequest.handler
def start_job(request: StartJobRequest, call: Call) -> JobStatus:
    ended = [job for job in list(_jobs.values()) if job.process.exit_code is not None]
    if len(_jobs) - len(ended) >= MAX_RUNNING:
        raise Refusal(f"{MAX_RUNNING} jobs are running already. Stop one first.")
    for job in ended[:-MAX_REMEMBERED]:
        _jobs.pop(job.id, None)
    shell = ShellCommand(request.argv, request.prefers_bash, call.supervisor)
    try:
        process = call.supervisor.spawn(shell.argv, {"PYTHONUNBUFFERED": "1", **shell.variables}, "job")
    except BaseException:
        shell.close()
        raise
    job = Job(request.command, shell, process, Masker(call.supervisor.secrets))
    _jobs[job.id] = job
    call.supervisor.in_background(job.collect)
    return job.status()


@ReadJobRequest.handler
def read_job(request: ReadJobRequest, call: Call) -> JobOutput:
    job, cancelled = _named_job(request.id), call.cancellation()
    job.wait(request.wait, request.until, cancelled)
    if cancelled.is_set():
        raise Cancelled("The output stays for the next read.")
    return job.read(request.max_output, call)


@WriteJobRequest.handler
def write_job(request: WriteJobRequest, call: Call) -> JobStatus:
    job = _named_job(request.id)
    job.write(request.text.encode(errors="replace"), request.end)
    return job.status()


@StopJobRequest.handler
def stop_job(request: StopJobRequest, call: Call) -> JobOutput:
    job = _named_job(request.id)
    job.stop()
    return job.read(request.max_output, call)


@ListJobsRequest.handler
def list_jobs(request: ListJobsRequest, call: Call) -> JobList:
    return JobList(jobs=tuple(job.status() for job in list(_jobs.values())))


def _named_job(job_id: str) -> Job:
    if job := _jobs.get(job_id):
        return job
    known = f"The jobs here are {', '.join(_jobs)}." if _jobs else "Start it again."
    raise Refusal(f"There is no job {job_id}. Jobs end with their container. {known}")
