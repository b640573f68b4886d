"""Tools for commands that outlive a call, such as servers and watchers."""

from pydantic import Field

from llmfun.errors import ToolError
from llmfun.sandbox.base import Sandbox
from llmfun.sandbox.client.worker import GRACE_SECONDS
from llmfun.sandbox.commands import command_argv
from llmfun.text import cut_end, cut_middle, size_of
from llmfun.tools.command_output import output_bytes
from llmfun.tools.commands import CommandLine, CommandTool, sandbox_for
from llmfun.tools.output import without_terminal_effects
from llmfun.tools.registry import Parameters, ToolContext, ToolResult, tool
from llmfun_worker.protocol import (
    JobOutput,
    JobStatus,
    ListJobsRequest,
    ReadJobRequest,
    StartJobRequest,
    StopJobRequest,
    WriteJobRequest,
)

_MOST_WAIT_SECONDS = 3600
_GLANCE_SECONDS, _UNTIL_SECONDS = 5, 60
_FRAMING_BYTES = 200
_SHOWN_COMMAND = 100


class OneJob(Parameters):
    job_id: str


class ReadJob(OneJob):
    wait: float | None = Field(None, allow_inf_nan=False, description="Most seconds to wait.")
    until: str = Field("", description="Stop waiting once its output has this text. Give it for a server.")


class WriteJob(OneJob):
    input: str = Field(description="Sent as it is: end a line with a newline.")
    close: bool = Field(False, description="Then end the job's input.")


@CommandTool.of
@tool(
    "Start a shell command in the background, with no time limit. It ends with the run.",
    side="sandbox",
    tags=("jobs",),
    writes=True,
)
async def start_job(params: CommandLine, context: ToolContext) -> str:
    sandbox = await sandbox_for(params, context)
    shown = params.command if isinstance(params.command, str) else " ".join(params.command)
    argv = command_argv(sandbox.environment, params.command)
    prefers_bash = context.for_model and not sandbox.environment.names_shell
    status = await sandbox.call(StartJobRequest(argv=argv, command=shown, prefers_bash=prefers_bash))
    return f"Started job {_job_id(sandbox.environment.tag, status)}. Call readJob for its output."


def _describe_read_job(context: ToolContext) -> str:
    awaited = "the job to exit" if context.for_model else "output"
    return f"Read a job's new output, and see whether it still runs. With wait, it waits for {awaited}."


# Marked as writing, so that a checkpoint picks up what the job has written meanwhile.
@tool(_describe_read_job, side="sandbox", tags=("jobs",), writes=True)
async def read_job(params: ReadJob, context: ToolContext) -> ToolResult:
    sandbox, own_id = await _locate(params.job_id, context)
    if params.wait is None:  # Without `until`, any output ends this wait.
        wait: float = _UNTIL_SECONDS if params.until else _GLANCE_SECONDS
        until: str | None = params.until
    else:
        wait = min(max(params.wait, 0), _MOST_WAIT_SECONDS)
        until = params.until or (None if context.for_model else "")
    request = ReadJobRequest(id=own_id, max_output=output_bytes(context), wait=wait, until=until)
    job = await sandbox.call(request, timeout=wait + GRACE_SECONDS)
    return ToolResult(_format(job, context), exit_code=job.exit_code)


@tool("Write to a job's standard input.", side="sandbox", tags=("jobs",), writes=True)
async def write_job(params: WriteJob, context: ToolContext) -> str:
    sandbox, own_id = await _locate(params.job_id, context)
    await sandbox.call(WriteJobRequest(id=own_id, text=params.input, end=params.close))
    return f"Sent {size_of(params.input):,} bytes. Call readJob for the answer."


@tool("Stop a job and its children, and read its last output.", side="sandbox", tags=("jobs",), writes=True)
async def stop_job(params: OneJob, context: ToolContext) -> str:
    sandbox, own_id = await _locate(params.job_id, context)
    last = await sandbox.call(StopJobRequest(id=own_id, max_output=output_bytes(context)))
    return _format(last, context)


@tool("List the current environment's jobs, newest first.", side="sandbox", tags=("jobs",))
async def list_jobs(params: Parameters, context: ToolContext) -> str:
    sandbox = await context.workarea.sandbox()
    lines = [
        f"{_job_id(sandbox.environment.tag, job)}: {_state(job)} {job.command[:_SHOWN_COMMAND]}"
        for job in reversed((await sandbox.call(ListJobsRequest())).jobs)
    ]
    return cut_end("\n".join(lines) or "There are no jobs.", context.result_bytes, "The rest are older.")


def _job_id(tag: str, job: JobStatus) -> str:
    """Returns the id that the model sees. It names the environment, so the host needs no table of jobs."""
    return f"{job.id}@{tag}"


async def _locate(job_id: str, context: ToolContext) -> tuple[Sandbox, str]:
    own_id, _, tag = job_id.strip().partition("@")
    workarea = context.workarea
    if tag and tag not in {each.tag for each in (workarea.current, *workarea.catalog.all())}:
        raise ToolError(f"There is no job {job_id}. Call listJobs, or copy the id that startJob gave.")
    return await workarea.sandbox(tag or None), own_id


def _format(job: JobOutput, context: ToolContext) -> str:
    cut = f"[{job.dropped_bytes:,} earlier bytes were cut. To keep all, start it with > FILE.]"
    room = context.result_bytes - _FRAMING_BYTES - size_of("\n".join(job.notes))
    output = without_terminal_effects(job.output) if context.for_model else job.output
    output = cut_middle(output.rstrip("\n"), room) or "(no new output)"
    return "\n".join(filter(None, (_state(job), cut if job.dropped_bytes else "", output, *job.notes)))


def _state(job: JobStatus) -> str:
    return "Running." if job.exit_code is None else f"Ended with exit code {job.exit_code}."
