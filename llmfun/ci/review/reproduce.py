"""Runs a finding's command on both commits, each time in a new workarea that the agent never touched."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from llmfun.ci.publication import MAX_TITLE, CommandRun, Reproduction
from llmfun.ci.review.diff import Side
from llmfun.config.sections.review import ReviewConfig
from llmfun.errors import ToolError
from llmfun.events import Emit, Notice, Progress
from llmfun.sandbox.base import Command, whole_output
from llmfun.setup.steps import SetupFailed
from llmfun.text import cut_middle, printable, shorten, uncoloured
from llmfun.workarea.base import Workarea

OpenWorkarea = Callable[[Side], AbstractAsyncContextManager[Workarea]]
_OUTPUT_BYTES = 4000
_TASK = "Reproducing"


class Reproducer:
    """Runs each distinct command once, and no more of them than the settings allow."""

    def __init__(
        self, open_workarea: OpenWorkarea, settings: ReviewConfig, redact: Callable[[str], str], emit: Emit
    ) -> None:
        self._open_workarea, self.settings, self._redact, self._emit = open_workarea, settings, redact, emit
        self._done: dict[str, Reproduction] = {}
        self._warned: set[str] = set()

    async def reproduce(self, command: str) -> Reproduction:
        if command in self._done:
            return self._done[command]
        if len(self._done) >= (limit := self.settings.max_commands):
            return not_run(command, f"A review runs at most {limit} commands (review.maxCommands).")
        try:
            # One after the other, since two at once would make slow tests flaky.
            head, base = await self._run(command, "head"), await self._run(command, "base")
        finally:
            self._emit(Progress(_TASK, finished=True))
        self._done[command] = Reproduction(command=command, head=head, base=base)
        return self._done[command]

    async def _run(self, command: str, side: Side) -> CommandRun:
        self._emit(Progress(f"{_TASK} on {side}", f"$ {command}"))
        timeout = self.settings.command_timeout
        try:
            async with self._open_workarea(side) as workarea:
                sandbox = await workarea.sandbox()
                if isinstance(failure := workarea.any_setup_failure, SetupFailed):
                    return self._outcome(failure.status, failure.output, "Setup failed, so it did not run.")
                if failure:
                    return self._outcome(1, str(failure), "Setup did not finish, so it did not run.")
                if workarea.provisioner:
                    self._warn(await workarea.provisioner.stale_parts(workarea, sandbox))
                result = await sandbox.run(Command(command, timeout))
        except ToolError as error:
            return self._outcome(1, str(error), "Its sandbox was lost.")
        output = whole_output(result)
        problem = None
        if result.ending == "timeout":
            problem = f"It was stopped after {timeout:g} seconds (review.commandTimeout)."
        elif result.ending != "exited":
            problem = f"It did not end by itself ({result.ending})."
        return self._outcome(result.exit_code, output, problem)

    def _warn(self, sentences: list[str]) -> None:
        for text in sentences:
            if text not in self._warned:
                self._warned.add(text)
                self._emit(Notice(f"For a finding's command, the base is your files. {text}", "warning"))

    def _outcome(self, exit_code: int, output: str, problem: str | None) -> CommandRun:
        output = cut_middle(printable(self._redact(uncoloured(output))), _OUTPUT_BYTES)
        return CommandRun(exit_code=exit_code, output=output, problem=problem)


def not_run(command: str, reason: str) -> Reproduction:
    run = CommandRun(exit_code=1, output="", problem=shorten(f"It was not run. {reason}", MAX_TITLE))
    return Reproduction(command=command, head=run, base=run)
