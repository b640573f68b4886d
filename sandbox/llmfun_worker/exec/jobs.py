"""Background jobs: processes that outlive a call, and keep their unread output. They end with the worker."""

import codecs
import os
import select
import threading
import time
from collections.abc import Callable

from llmfun_worker.exec.output import Masker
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
from llmfun_worker.runtime.calls import Call
from llmfun_worker.runtime.processes import Process

MAX_RUNNING = 16
MAX_REMEMBERED = 64
MAX_UNREAD_BYTES = 1 << 20
INPUT_SECONDS = 5
TERMINATION_SECONDS = 2
DRAIN_SECONDS = 0.1


class Job:
    def __init__(self, command: str, process: Process, masker: Masker) -> None:
        self.id = os.urandom(3).hex()  # Random, so a lost container's id matches no new job.
        self.process = process
        self._command = command
        self._masker = masker
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self._unread = bytearray()
        self._dropped = 0
        self._drained = False
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        os.set_blocking(process.stdin, False)

    def status(self) -> JobStatus:
        return JobStatus(id=self.id, command=self._command, exit_code=self.process.exit_code)

    def collect(self) -> None:
        while data := os.read(self.process.stdout, 64 << 10):
            self._keep(data)
        self._keep(b"")
        self.process.wait()
        with self._writing, self._changed:
            self.process.close()
            self._drained = True
            self._changed.notify_all()

    def read(self, limit: int, wait: float, take_notes: Callable[[], list[str]]) -> JobOutput:
        """Returns the newest `limit` unread bytes, after waiting up to `wait` seconds for some."""
        with self._changed:
            self._changed.wait_for(lambda: self._unread or self._drained, wait)
            if (status := self.status()).exit_code is not None:
                self._changed.wait_for(lambda: self._drained, DRAIN_SECONDS)
            self._drop_all_but(limit)
            output = self._decoder.decode(bytes(self._unread), self._drained)
            dropped, self._dropped = self._dropped, 0
            self._unread.clear()
        return JobOutput(**vars(status), output=output, dropped_bytes=dropped, notes=tuple(take_notes()))

    def write(self, data: bytes, end: bool) -> None:
        with self._writing:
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
            self._unread += self._masker.feed(data)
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
    process = call.supervisor.spawn(request.argv, {"PYTHONUNBUFFERED": "1"}, "job")
    job = Job(request.command, process, Masker(call.supervisor.secrets))
    _jobs[job.id] = job
    call.supervisor.in_background(job.collect)
    return job.status()


@ReadJobRequest.handler
def read_job(request: ReadJobRequest, call: Call) -> JobOutput:
    return _named_job(request.id).read(request.max_output, request.wait, call.supervisor.take_notes)


@WriteJobRequest.handler
def write_job(request: WriteJobRequest, call: Call) -> JobStatus:
    job = _named_job(request.id)
    job.write(request.text.encode(errors="replace"), request.end)
    return job.status()


@StopJobRequest.handler
def stop_job(request: StopJobRequest, call: Call) -> JobOutput:
    job = _named_job(request.id)
    job.stop()
    return job.read(request.max_output, 0, call.supervisor.take_notes)


@ListJobsRequest.handler
def list_jobs(request: ListJobsRequest, call: Call) -> JobList:
    return JobList(jobs=tuple(job.status() for job in list(_jobs.values())))


def _named_job(job_id: str) -> Job:
    if job := _jobs.get(job_id):
        return job
    known = f"The jobs here are {', '.join(_jobs)}." if _jobs else "Start it again."
    raise Refusal(f"There is no job {job_id}. Jobs end with their container. {known}")
