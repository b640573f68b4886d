"""`llmfun agent`: runs one task and exits, or opens the interactive agent."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.arguments import COMMANDS
from llmfun.cli.options import ProjectOptions, RunOptions, SessionRef, TaskOptions, refuse_new_with_session
from llmfun.cli.render import say
from llmfun.errors import UsageError


@common.command
def agent(
    project: ProjectOptions,
    run: RunOptions,
    files: TaskOptions,
    words: Annotated[
        list[str] | None, Argument(help="The task, in place of -p. Put it after a flag.", show_default=False)
    ] = None,
    prompt: Annotated[
        str | None, Option("-p", "--prompt", metavar="TEXT", help="The task. With -, read standard input.")
    ] = None,
    new: Annotated[bool, Option("--new", help="Start a new chat session.")] = False,
    session: SessionRef = None,
    as_json: Annotated[bool, Option("--json", help="Print each event as a line of JSON.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only the answer and warnings.")] = False,
    apply: Annotated[bool, Option("--apply", help="Apply the changes if the task succeeds.")] = False,
    patch: Annotated[Path | None, Option(metavar="FILE", help="Write the changes as a patch.")] = None,
    attach: Annotated[list[Path] | None, Option(metavar="IMAGE", help="Show the model an image.")] = None,
    plain: Annotated[bool, Option("--plain", help="Use the line REPL, not the full-screen app.")] = False,
) -> int:
    """Run a task, or with none, open the interactive agent."""
    from llmfun.cli.oneshot import OneShot, OutputOptions, command_in, run_command, run_once, run_task
    from llmfun.cli.task_input import read_inputs, read_task
    from llmfun.invocation import Invocation

    output = OutputOptions(as_json=as_json, quiet=quiet, apply=apply, patch=patch, out=files.out)
    on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    has_work = (prompt or "").strip() or words or attach or files != TaskOptions()
    if on_terminal and not has_work and output == OutputOptions():
        from llmfun.cli.interactive import interact

        return interact(project, run, session, new=new, plain=plain)

    def plan(invocation: Invocation) -> OneShot:
        refuse_new_with_session(new, session)
        if words and (prompt or files.prompt_file):
            flag = "-p" if prompt else "--prompt-file"
            raise UsageError(f"{flag} and WORDS cannot be used together. Leave one out.")
        if words and len(words) == 1 and words[0] in COMMANDS:
            say(f"warning: `{words[0]}` is taken as the task. For the command, put it before the flags.")
        text = read_task(prompt, files, invocation) or " ".join(words or ())
        if not text.strip():
            raise UsageError('There is no task. Give one with -p "TASK", or run llmfun on a terminal.')
        if files.prompt_file or not (line := command_in(text)):
            return run_task(text, attach or (), read_inputs(files, invocation), session, new)
        reason = "A task that starts with ! is a command"
        if run.verify or attach:
            raise UsageError(f"{reason}, and takes no --verify or --attach.")
        if files.inputs or run.output_schema:
            raise UsageError(f"{reason}, and takes no --input or --output-schema.")
        run.refuse_check(reason)
        return run_command(line, session, new)

    return run_once(project, run, output, plan)
