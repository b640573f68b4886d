"""An unattended run, from the flags to the exit code. However it ends, it gives a result and its patch."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from llmfun.agent.runner import SessionRunner
from llmfun.agent.spec import Outcome
from llmfun.app import App
from llmfun.chat import Image
from llmfun.cli.common import load, on_stop_signal
from llmfun.cli.options import ProjectOptions, RunOptions
from llmfun.cli.render import ProgressPrinter, print_event_as_json, print_result, say
from llmfun.errors import ExitCode, LlmfunError, StoreError, UnsafeFile, UsageError
from llmfun.events import Notice, Result
from llmfun.safefs import read_regular, write_atomically
from llmfun.tools.vision import MAX_IMAGE_BYTES, parse_image
from llmfun.workarea.paths import listed


@dataclass(frozen=True)
class Delivery:
    """What the user wants done with the outcome."""

    as_json: bool = False
    quiet: bool = False
    apply: bool = False
    patch: Path | None = None


@dataclass(frozen=True)
class Job:
    """What to do in which chat session."""

    work: Callable[[App, SessionRunner], Awaitable[Result]]
    session: str | None = None
    new: bool = False
    needs_model: bool = True
    check: Callable[[App], object] | None = None  # Raises before a chat session is made.


def run_task(task: str, attachments: Sequence[Path], session: str | None, new: bool) -> Job:
    if task.startswith("!") and task[1:].strip():
        return Job(lambda _, runner: runner.run_command(task[1:].strip()), session, new, needs_model=False)
    images = [_read_image(path) for path in attachments]
    return Job(lambda _, runner: runner.run_turn(task, images), session, new)


def run_once(project: ProjectOptions, flags: RunOptions, delivery: Delivery, plan: Callable[[], Job]) -> int:
    """`plan` is called here, so that its errors are reported as any others."""
    try:
        _write_patch(delivery.patch, b"")  # A stale patch must not pass for this run's.
        result = asyncio.run(_run(project, flags, delivery, plan()))
    except LlmfunError as error:
        result = _failed(Result("error", error.exit_code), error)
    except OSError as error:
        result = _failed(
            Result("error", ExitCode.FAILED), StoreError(f"{error}. Check the disk and the path.")
        )
    except KeyboardInterrupt:
        result = Result("interrupted", ExitCode.INTERRUPTED, error="Stopped.")
    if delivery.as_json:
        print_event_as_json(result)
    else:
        print_result(result, quiet=delivery.quiet, applied=delivery.apply and not result.exit_code)
    if result.error:
        say(f"error: {result.error}")
    return int(result.exit_code)


async def _run(project: ProjectOptions, flags: RunOptions, delivery: Delivery, job: Job) -> Result:
    async with App(load(project, flags), [delivery.patch] if delivery.patch else []) as app:
        app.bus.subscribe(ProgressPrinter(quiet=delivery.quiet or delivery.as_json))
        if delivery.as_json:
            app.bus.subscribe(print_event_as_json)
        app.check_settings(model=job.needs_model)
        if job.check:
            job.check(app)
        async with app.open_session(app.choose_session(job.session, new=job.new)) as runner:
            on_stop_signal(runner.stop)
            result = await job.work(app, runner)
            try:
                await asyncio.to_thread(_deliver, app, runner, delivery, result)
            except LlmfunError as error:
                result = _failed(result, error)
        return replace(result, usage=runner.budget.usage)


def _deliver(app: App, runner: SessionRunner, delivery: Delivery, result: Result) -> None:
    if delivery.patch:
        _write_patch(delivery.patch, runner.changes.patch())
    if delivery.apply and not result.exit_code and (written := runner.changes.apply(unattended=True)):
        app.bus.emit(Notice(f"Applied {listed([file.path for file in written])}."))


def _write_patch(path: Path | None, patch: bytes) -> None:
    """It replaces whatever is there, since in a stranger's checkout that may be a link to somewhere else."""
    if path is None:
        return
    try:
        if path.absolute().parent == Path("/dev") or path.absolute().parent == Path("/dev/fd"):
            path.write_bytes(patch)
        else:
            write_atomically(path, patch, durable=False)
            path.chmod(0o644)
    except OSError as error:
        raise UsageError(
            f"Cannot write the patch to {path}: {error.strerror}. Choose another path."
        ) from error


def _read_image(path: Path) -> Image:
    try:
        return parse_image(str(path), read_regular(path.resolve(), MAX_IMAGE_BYTES))
    except (OSError, UnsafeFile) as error:
        raise UsageError(f"Cannot attach {path}: {error}") from error


def _failed(result: Result, error: LlmfunError) -> Result:
    outcome = Outcome.of_error(error)
    return replace(result, status=outcome.status, exit_code=outcome.exit_code, error=outcome.error)
