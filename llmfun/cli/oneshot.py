"""An unattended run, from the flags to the exit code. However it ends, it reports a result and a patch."""

import asyncio
import json
import os
import re
import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from llmfun.agent.inputs import Input
from llmfun.agent.session import SessionRunner
from llmfun.agent.spec import Outcome
from llmfun.app import App
from llmfun.chat import Image
from llmfun.cli.common import load
from llmfun.cli.options import ProjectOptions, RunOptions
from llmfun.cli.progress import ProgressPrinter, print_event_as_json, print_result
from llmfun.cli.render import say, silence
from llmfun.cli.signals import Signalled
from llmfun.cli.stopping import on_stop_signal
from llmfun.cli.task_input import warn_of_unread_stdin
from llmfun.config.schema import Config
from llmfun.errors import ExitCode, LlmfunError, UnsafeFile, UsageError
from llmfun.events import Event, Notice, Result
from llmfun.invocation import Invocation
from llmfun.project.paths import listed
from llmfun.safefs import read_regular, write_output
from llmfun.tools.vision import MAX_IMAGE_BYTES, parse_image

if TYPE_CHECKING:  # Only a run with --out loads it.
    from llmfun.ci.out import OutFolder

_NOT_BEGUN = Result("finished", ExitCode.FINISHED)
_MARKDOWN_IMAGE = re.compile(r"!\[[^\]\n]*\]\(")


@dataclass(frozen=True)
class OutputOptions:
    as_json: bool = False
    quiet: bool = False
    apply: bool = False
    patch: Path | None = None
    out: Path | None = None


@dataclass(frozen=True)
class OneShot:
    """The work of one unattended run, and the chat session to do it in."""

    work: Callable[[App, SessionRunner], Awaitable[Result]]
    session: str | None = None
    new: bool = False
    needs_model: bool = True
    checked: bool = True  # False for work that `--check` does not judge.
    check: Callable[[App], object] | None = None  # Raises before a chat session is made.
    task: str = ""  # The user's words, without the inputs.


def command_in(task: str) -> str:
    """Returns the shell command in a task that starts with `!`, or "". A Markdown image is no command."""
    return task[1:].strip() if task.startswith("!") and not _MARKDOWN_IMAGE.match(task) else ""


def run_command(line: str, session: str | None, new: bool) -> OneShot:
    return OneShot(lambda _, runner: runner.run_command(line), session, new, needs_model=False, checked=False)


def run_task(
    task: str, attachments: Sequence[Path], inputs: Sequence[Input], session: str | None, new: bool
) -> OneShot:
    images = [_read_image(path) for path in attachments]
    return OneShot(lambda _, runner: runner.run_turn(task, images, inputs), session, new, task=task)


def run_once(
    project: ProjectOptions, flags: RunOptions, output: OutputOptions, plan: Callable[[Invocation], OneShot]
) -> int:
    """Runs what `plan` returns and reports it. Returns the exit code, also if `plan` itself fails."""
    config = answered_by = None  # The latter is the settings, if a model answers and not a command.
    out = _out_folder(project, output)
    try:
        if out:
            out.begin()
        if output.patch:
            write_output(output.patch, b"")  # Empty it, so an old patch is not taken for this run's.
        invocation = _load(project, flags, output)
        config = invocation.config
        if out:
            out.vet(invocation)
        shot = plan(invocation)
        has_warned = warn_of_unread_stdin(takes_input=shot.checked)
        answered_by = config if shot.checked else None
        result = asyncio.run(_run(invocation, output, out, shot))
        if not has_warned:  # A slow writer may have sent its first bytes since.
            warn_of_unread_stdin(takes_input=shot.checked)
    except Signalled as stop:
        _write_out(out, Result("interrupted", stop.exit_code, error="Stopped."), config)
        raise
    except Exception as error:
        result = _failed(_NOT_BEGUN, error)
    result = _write_out(out, result, config)
    try:
        _report(result, project, flags, output, answered_by)
    except OSError as error:
        result = _failed(result, _lost_output(error))
    if result.error:
        say(f"error: {result.error}")
    return int(result.exit_code)


def _out_folder(project: ProjectOptions, output: OutputOptions) -> "OutFolder | None":
    if not output.out:
        return None
    from llmfun.ci.out import OutFolder

    return OutFolder(output.out, (project.workarea or Path()).resolve())


def _write_out(out: "OutFolder | None", result: Result, config: Config | None) -> Result:
    """Completes the folder of `--out`. Returns the result, which has failed if that could not be done."""
    try:
        if out:
            out.write_run(result, config)
    except Exception as error:
        return _failed(result, error)
    return result


def _load(project: ProjectOptions, flags: RunOptions, output: OutputOptions) -> Invocation:
    """Loads the settings, and empties an old receipt. Without a check, `llmfun check` may have been meant."""
    try:
        invocation = load(project, flags)
    except LlmfunError:
        if flags.check and flags.receipt:
            receipt = Path(os.path.expanduser(flags.receipt))
            write_output(receipt, b"", (project.workarea or Path()).resolve())
        raise
    settings = invocation.config.agent
    if settings.check and settings.receipt:
        write_output(settings.receipt, b"", invocation.project.root)
        if output.patch and os.path.abspath(output.patch) == str(settings.receipt):
            raise UsageError("--patch and --receipt name the same file. Give each its own.")
    return invocation


async def _run(
    invocation: Invocation, output: OutputOptions, out: "OutFolder | None", shot: OneShot
) -> Result:
    own_files = [*filter(None, [output.patch]), *(out.files if out else ())]
    result, app = _NOT_BEGUN, App(invocation, own_files)
    app.bus.subscribe(ProgressPrinter(quiet=output.quiet or output.as_json))
    printer = _JsonPrinter()
    if output.as_json:
        app.bus.subscribe(printer)
    try:
        async with app:
            app.check_settings(model=shot.needs_model)
            if shot.check:
                shot.check(app)
            session = app.choose_session(shot.session, new=shot.new)
            async with app.open_session(session, checked=shot.checked) as runner:
                on_stop_signal(runner.stop)
                printer.runner = runner
                result = await shot.work(app, runner)
                if output.apply and runner.unresolved:
                    result = replace(result, status="error", exit_code=ExitCode.REFUSED)
                if out:  # It comes before `--apply`, which empties the changes.
                    await asyncio.to_thread(out.collect, app, runner, result, shot.task)
                await asyncio.to_thread(_deliver, app, runner, output, result)
    except Exception as error:
        return _failed(result, error)
    return replace(result, usage=runner.budget.usage)


class _JsonPrinter:
    """Prints events as JSON. If the reader goes away it stops the turn, as any program in a pipe would."""

    def __init__(self) -> None:
        self.runner: SessionRunner | None = None
        self._broken = False

    def __call__(self, event: Event) -> None:
        try:
            print_event_as_json(event)
        except OSError as error:
            self._broken = True
            say(f"warning: {_lost_output(error)}")
        if self._broken and self.runner:
            self.runner.stop(ExitCode.FAILED)


def _deliver(app: App, runner: SessionRunner, output: OutputOptions, result: Result) -> None:
    if output.patch:
        write_output(output.patch, runner.changes.patch())
    if output.apply and not result.exit_code and (written := runner.changes.apply(unattended=True)):
        app.bus.emit(Notice(f"Applied {listed([file.path for file in written])}."))


def _report(
    result: Result,
    project: ProjectOptions,
    flags: RunOptions,
    output: OutputOptions,
    config: Config | None,
) -> None:
    if output.as_json:
        print_event_as_json(result)
        return
    if config and config.agent.output_schema:
        _print_value(result, quiet=output.quiet)
        result = replace(result, answer="")
    judged_by = config if config and config.agent.check else None
    applied = flags.in_place or (output.apply and not result.exit_code)
    where = f" -w {shlex.quote(str(project.workarea))}" if project.workarea else ""
    print_result(result, quiet=output.quiet, applied=applied, flags=where, checked=bool(judged_by))
    if judged_by and (receipt := judged_by.agent.receipt) and not (result.exit_code or output.quiet):
        from llmfun.check.receipt import Flags

        words = ("llmfun check", Flags.of(judged_by).beyond(Flags()), "--receipt", shlex.quote(str(receipt)))
        say(f"To repeat the check in another clone: {' '.join(filter(None, words))}")


def _print_value(result: Result, *, quiet: bool) -> None:
    """Leaves standard output to the value alone. It is ASCII, so it needs no escaping for a terminal."""
    has_value = result.output is not None or not result.exit_code
    if result.answer.strip() and not (quiet and has_value):
        say(result.answer.rstrip("\n"))
    if has_value:
        print(json.dumps(result.output), flush=True)


def _lost_output(error: OSError) -> LlmfunError:
    silence(sys.stdout)
    return LlmfunError(f"Standard output cannot be written: {error.strerror}. See: llmfun sessions show")


def _read_image(path: Path) -> Image:
    try:
        return parse_image(str(path), read_regular(path.resolve(), MAX_IMAGE_BYTES))
    except (OSError, UnsafeFile) as error:
        raise UsageError(f"Cannot attach {path}: {error}") from error


def _failed(result: Result, error: Exception) -> Result:
    """Adds `error` to `result`. If the result had already failed, it keeps its exit code."""
    outcome = Outcome.of_error(error)
    if result.exit_code:
        return replace(result, error=" ".join(filter(None, (result.error, outcome.error))))
    return replace(result, status=outcome.status, exit_code=outcome.exit_code, error=outcome.error)
