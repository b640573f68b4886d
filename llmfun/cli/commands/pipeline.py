"""`llmfun pipeline`: run a graph of agents and gates, or list those on offer."""

import asyncio
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.options import (
    AsJson,
    ProjectOptions,
    RunOptions,
    SessionRef,
    TaskOptions,
    refuse_new_with_session,
)
from llmfun.cli.progress import print_event_as_json, print_result
from llmfun.cli.render import say
from llmfun.errors import ExitCode, LlmfunError, UsageError
from llmfun.events import Result
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.app import App
    from llmfun.pipeline.graph import Pipeline
    from llmfun.pipeline.nodes import Approval, ApprovalRequest

_MAX_LINE_BYTES = 4096

app = typer.Typer(help="Run pipelines of agents and gates.", no_args_is_help=True)


@app.command("run")
@common.command
def run(
    project: ProjectOptions,
    flags: RunOptions,
    files: TaskOptions,
    pipeline: Annotated[str, Argument(metavar="NAME|FILE", help="plan, code, or one of your own.")],
    prompt: Annotated[
        str | None,
        Option("-p", "--prompt", metavar="TEXT", help="The task; - reads it. Leave it out to resume."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the pipeline, show it and stop.")] = False,
    restart: Annotated[bool, Option("--restart", help="Start over, even if a run could resume.")] = False,
    new: Annotated[bool, Option("--new", help="Start a new chat session.")] = False,
    session: SessionRef = None,
    as_json: Annotated[bool, Option("--json", help="Print each event as a line of JSON.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only the report and warnings.")] = False,
    apply: Annotated[bool, Option("--apply", help="Apply the changes if the pipeline passes.")] = False,
    patch: Annotated[Path | None, Option(metavar="FILE", help="Write the changes as a patch.")] = None,
) -> int:
    """Run a pipeline as one turn. Running it again resumes an interrupted run."""
    from llmfun.app import App
    from llmfun.cli.oneshot import OneShot, OutputOptions, run_once
    from llmfun.cli.task_input import read_inputs, read_task, reads_stdin
    from llmfun.invocation import Invocation
    from llmfun.pipeline.run import run_pipeline

    def plan(invocation: Invocation) -> OneShot:
        refuse_new_with_session(new, session)
        task = read_task(prompt, files, invocation)
        if (task is not None or new or restart or files.inputs) and not (task or "").strip():
            raise UsageError('There is no task. Give one with -p "TASK".')
        inputs = read_inputs(files, invocation)
        approve = _ask if sys.stdin.isatty() and not reads_stdin(prompt, files) else None

        def check(opened: App) -> None:
            for role in _vetted(opened, pipeline).roles.values():
                opened.model(role.model)
            if task is None:
                opened.sessions.find(session)

        return OneShot(
            lambda opened, runner: run_pipeline(
                runner,
                opened.pool(runner.session),
                pipeline,
                task,
                approve=approve,
                restart=restart,
                inputs=inputs,
            ),
            session,
            new,
            needs_model=False,
            check=check,
            task=task or "",
        )

    if dry_run:
        return _dry_run(project, flags, pipeline, files.out, as_json=as_json)
    return run_once(project, flags, OutputOptions(as_json, quiet, apply, patch, files.out), plan)


@app.command("list")
@common.command
def list_pipelines(project: ProjectOptions, as_json: AsJson = False) -> None:
    """List the pipelines and roles that can be used here."""
    from llmfun.app import App

    library = App(common.load(project)).library
    found = {"pipelines": library.names("pipelines"), "roles": library.names("roles")}
    if as_json:
        common.print_json(found)
        return
    for kind, names in found.items():
        print(printable(f"{kind.capitalize()}: {', '.join(names)}"))


def _vetted(opened: "App", reference: str) -> "Pipeline":
    """Loads a pipeline, after raising any error in the settings that would stop its run."""
    from llmfun.pipeline.graph import Pipeline
    from llmfun.pipeline.run import refuse_attempts

    refuse_attempts(opened.config.agent)
    opened.check.vet()
    opened.check_prices()
    _ = opened.output_schema
    return Pipeline.load(opened.library, reference)


def _dry_run(
    project: ProjectOptions, flags: RunOptions, reference: str, out: Path | None, *, as_json: bool
) -> int:
    """Checks a pipeline and prints its outline. Needs no Docker or model, and makes no chat session."""
    from llmfun.app import App
    from llmfun.pipeline.report import outline

    try:
        pipeline = _vetted(App(common.load(project, flags)), reference)
        result = Result("finished", ExitCode.FINISHED, outline(pipeline))
    except LlmfunError as error:
        result = Result("error", error.exit_code, error=str(error))
        say(f"error: {error}")
    if out:
        from llmfun.cli.early_out import write_unbegun

        write_unbegun(out, project.workarea, result)
    if as_json:
        print_event_as_json(result)
    else:
        print_result(result, quiet=True, applied=False)
    return int(result.exit_code)


async def _ask(question: "ApprovalRequest") -> "Approval":
    """Asks the user at a gate. Only a yes approves. Anything but yes or no goes to the agent as feedback."""
    import termios

    from llmfun.pipeline.nodes import Approval

    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Discard anything typed before the question appeared.
    say(f"{question.details}\n\n[{question.node}] {question.text}\nAnswer yes, no, or what must change:")
    line = (await _read_line()).strip()
    if line.lower() in ("y", "yes"):
        return Approval(approved=True)
    return Approval(approved=False, feedback="" if line.lower() in ("n", "no") else line)


async def _read_line() -> str:
    """Reads a line from the terminal on the event loop, since a thread in `input` could not be stopped."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sys.stdin)
    if not (line := os.read(sys.stdin.fileno(), _MAX_LINE_BYTES)):
        raise LlmfunError("The terminal's input ended before the gate had an answer.")
    return line.decode(errors="replace")
