"""The client of a worker's background jobs. A job's standard output and error come as one stream."""

from collections.abc import Sequence

from llmfun.sandbox.base import Sandbox
from llmfun.sandbox.client.worker import GRACE_SECONDS
from llmfun.sandbox.commands import command_argv
from llmfun_worker.protocol import (
    JobOutput,
    JobStatus,
    ListJobsRequest,
    ReadJobRequest,
    StartJobRequest,
    StopJobRequest,
    WriteJobRequest,
)


class Jobs:
    """Controls a sandbox's jobs. An unknown id raises `ToolError`, as does one from a replaced container."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def start(self, line: str | Sequence[str]) -> JobStatus:
        command = line if isinstance(line, str) else " ".join(line)
        argv = command_argv(self._sandbox.environment, line)
        return await self._sandbox.call(StartJobRequest(argv=argv, command=command))

    async def read(self, job_id: str, max_output: int, wait: float = 0) -> JobOutput:
        request = ReadJobRequest(id=job_id, max_output=max_output, wait=wait)
        return await self._sandbox.call(request, timeout=wait + GRACE_SECONDS)

    async def write(self, job_id: str, text: str, end: bool = False) -> JobStatus:
        return await self._sandbox.call(WriteJobRequest(id=job_id, text=text, end=end))

    async def stop(self, job_id: str, max_output: int) -> JobOutput:
        return await self._sandbox.call(StopJobRequest(id=job_id, max_output=max_output))

    async def all(self) -> tuple[JobStatus, ...]:
        return (await self._sandbox.call(ListJobsRequest())).jobs
