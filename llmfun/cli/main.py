"""The `llmfun` program: it loads the named command, and is the one place where errors become exit codes."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from llmfun.cli.arguments import COMMANDS, GROUPS, command_first
from llmfun.cli.log_guard import guard_streams
from llmfun.cli.render import say, show_diagnostics
from llmfun.cli.signals import Signalled, raise_on_signal
from llmfun.cli.tuning import tune_process
from llmfun.errors import ExitCode, LlmfunError

if TYPE_CHECKING:
    import typer

_RUNS = ("agent", "pipeline", "review")


def build(names: Sequence[str] = COMMANDS) -> "typer.Typer":
    from llmfun.cli.root import root_app  # Typer is imported only after `tune_process`.

    app = root_app(add_completion=names == COMMANDS)
    for name in names:
        module = import_module(f"llmfun.cli.commands.{name}")
        if name in GROUPS:
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(getattr(module, name))
    return app


def main() -> None:
    tune_process()
    arguments = command_first(sys.argv[1:])
    _prepare_streams()
    try:
        _dispatch(arguments)
    except Signalled as stop:
        _report_early_end(arguments, "interrupted", stop.exit_code, "Stopped.")
        raise
    except LlmfunError as error:
        _fail(str(error), error.exit_code)
    except SystemExit as ending:
        from typer import TyperException

        if isinstance(ending.__context__, TyperException):
            _report_early_end(arguments, "error", ExitCode.USAGE, ending.__context__.format_message())
        raise
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(ExitCode.FAILED)
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free disk space.", ExitCode.FAILED)


def _prepare_streams() -> None:
    """Sets up the standard streams. A closed one becomes /dev/null, so no other file gets its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - it lasts as long as the process
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    guard_streams()


def _dispatch(arguments: list[str]) -> None:
    if arguments[0] in _RUNS:
        raise_on_signal()
    if arguments[0] in COMMANDS and arguments[0] != "help" and not os.environ.get("_LLMFUN_COMPLETE"):
        show_diagnostics(verbose=False)
        app = build(arguments[:1])
    else:  # Help, completion and the hint for a misspelt command need them all.
        app = build(() if arguments[0] == "--version" else COMMANDS)
    app(arguments, prog_name="llmfun")


def _report_early_end(
    arguments: Sequence[str], status: Literal["error", "interrupted"], code: int, error: str
) -> None:
    """Gives the result that `--json` and `--out` promise, for a run that ended before it began."""
    from llmfun.cli.progress import print_event_as_json
    from llmfun.events import Result

    if arguments[0] not in _RUNS:
        return
    result = Result(status, code, error=error)
    if "--json" in arguments:
        print_event_as_json(result)
    if any(each.partition("=")[0] == "--out" for each in arguments):
        from llmfun.cli.early_out import write_for_arguments

        write_for_arguments(build(arguments[:1]), arguments, result)


def _fail(message: str, code: int) -> None:
    say(f"error: {message}")
    sys.exit(code)
