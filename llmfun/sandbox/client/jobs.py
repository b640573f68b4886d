"""The client of a worker's background jobs. A job's standard output and error come as one stream."""

from collections.abc import Sequence

from llmfun.sandbox.base import Sandbox
from llmfun.sandbox.client.worker import GRACE_SECONDS, Reply
from llmfun.sandbox.commands import command_argv


class JobStatus(Reply):
    id: str
    command: str
    exit_code: int | None  # None while it runs.


class JobOutput(JobStatus):
    output: str  # What is new since the last read.
    dropped_bytes: int  # Unread output before that, which did not fit.
    notes: tuple[str, ...]


class _JobList(Reply):
    jobs: tuple[JobStatus, ...]


class Jobs:
    """Holds nothing itself. An unknown id raises `ToolError`, also one from a replaced container."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def start(self, line: str | Sequence[str]) -> JobStatus:
        command = line if isinstance(line, str) else " ".join(line)
        arguments = {"argv": command_argv(self._sandbox.environment, line), "command": command}
        return await self._sandbox.call("start_job", arguments, JobStatus)

    async def read(self, job_id: str, max_output: int, wait: float = 0) -> JobOutput:
        """Waits up to `wait` seconds for new output or for the job's end."""
        arguments = {"id": job_id, "max_output": max_output, "wait": wait}
        return await self._sandbox.call("read_job", arguments, JobOutput, wait + GRACE_SECONDS)

    async def write(self, job_id: str, text: str, end: bool = False) -> JobStatus:
        """`end` closes the job's input after the text."""
        return await self._sandbox.call("write_job", {"id": job_id, "text": text, "end": end}, JobStatus)

    async def stop(self, job_id: str, max_output: int) -> JobOutput:
        return await self._sandbox.call("stop_job", {"id": job_id, "max_output": max_output}, JobOutput)

    async def all(self) -> tuple[JobStatus, ...]:
        return (await self._sandbox.call("list_jobs", {}, _JobList)).jobs
