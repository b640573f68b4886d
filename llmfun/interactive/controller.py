"""The interactive agent without a screen: takes lines, runs them one at a time, and holds what to show."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from llmfun import events
from llmfun.agent.session import SessionRunner
from llmfun.app import App
from llmfun.errors import ExitCode, LlmfunError, UsageError
from llmfun.events import MAIN_AGENT, Result
from llmfun.interactive.blocks import Said
from llmfun.interactive.input_history import InputHistory
from llmfun.interactive.navigator import Navigator
from llmfun.interactive.questions import Questions
from llmfun.interactive.registry import Registry, SlashCommand, Timing
from llmfun.interactive.reports import PrintedReports, Reports
from llmfun.interactive.transcript import Transcript
from llmfun.interactive.view import MARKS, Agents, Status

Work = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class QueuedLine:
    text: str
    work: Work
    timing: Timing = "after the turn"
    is_task: bool = False


class Controller:
    """A front end waits on `changed`, and reads the rest."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.changed = asyncio.Event()
        self.transcript = Transcript(lambda _: self.changed.set())
        self.model = app.model()
        self.parameters: dict[str, Any] = {}
        self.status = Status(self.model.name, app.catalog.default, app.config.sandbox_config)
        self.agents = Agents()
        self.questions = Questions(self)
        self.chats = Navigator(self)
        self.reports: Reports = PrintedReports(self)
        self.history = InputHistory(app.project.store_dir, app.launcher.mask)
        self.commands = Registry(())
        self.queue: deque[QueuedLine] = deque()
        self.returned: list[str] = []  # Queued tasks that a stop gave back, for the input to take.
        self.debug = False
        self.exit_code: int | None = None  # Set once it is time to leave.
        self._tasks: set[asyncio.Task[None]] = set()
        self._asides: set[asyncio.Task[None]] = set()  # Commands that run at once. They may wait on a server.
        self._draining = self._stopped = False

    @property
    def project(self) -> Path:
        return self.app.project.root

    @property
    def working(self) -> bool:
        """Whether a turn is under way."""
        return self.status.working_since is not None

    @property
    def idle(self) -> bool:
        return not self._tasks

    def say(self, text: str) -> None:
        self.transcript.note(text)

    def submit(self, line: str) -> None:
        if not line.strip():
            return
        self.history.add(line)
        try:
            parsed = self.commands.parse(line)
        except UsageError as error:
            self.chats.doomed = None
            self.transcript.note(str(error), "red")
            return
        if not parsed or parsed[0].name != "delete":
            self.chats.doomed = None
        if parsed:
            self.schedule(
                QueuedLine(line.strip(), partial(self._run_command, line, *parsed), parsed[0].timing)
            )
        else:
            is_task = not line.lstrip(" ").startswith("!")
            self.schedule(QueuedLine(line, partial(self.run_task, line), is_task=is_task))

    def schedule(self, job: QueuedLine) -> None:
        if job.timing == "at once":
            task = self.spawn(job.work)
            self._asides.add(task)
            task.add_done_callback(self._asides.discard)
            return
        self.queue.append(job)
        if not self._draining:
            self._draining = True
            self.spawn(self._drain)
        self.changed.set()

    def spawn(self, work: Work) -> asyncio.Task[None]:
        """Runs `work` beside whatever else is running. Its failure is shown in the chat."""
        task = asyncio.create_task(self._guarded(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self.changed.set())
        return task

    async def run_task(self, text: str) -> Result:
        if not text.lstrip(" ").startswith("!"):
            return await self.run_turn(lambda runner: runner.run_turn(text))
        if not (line := text.strip()[1:].strip()):
            raise UsageError("Type a command after the !, as in: !ls")
        return await self.run_turn(lambda runner: runner.run_command(line))

    async def run_turn(self, work: Callable[[SessionRunner], Awaitable[Result]]) -> Result:
        self.status.working_since, self._stopped = time.monotonic(), False
        self.changed.set()
        try:
            runner = await self.runner()
            if self._stopped or self.exit_code is not None:
                return Result("interrupted", ExitCode.INTERRUPTED)
            result = await work(runner)
        finally:
            self.status.working_since = None
            self.agents.end_turn()
            self.transcript.settle()
            self.chats.listing_changed.set()
        self.app.bus.emit(result)
        return result

    async def runner(self) -> SessionRunner:
        """The model, environment and parameters that the user chose follow them to each chat session."""
        runner = await self.chats.current.open_runner()
        window = runner.agent.window
        if window.model is not self.model:
            window.switch_model(self.model)
        if runner.workarea.current.tag != self.status.environment.tag:
            runner.workarea.select(self.status.environment.tag)
            window.rebuild_prompt()
        window.parameters = self.parameters
        return runner

    def stop(self) -> bool:
        """Stops the turn, if there is one. What was queued behind it does not start by itself."""
        if not self.working:
            return self._cancel_asides()
        self._stopped = True
        dropped = [job for job in self.queue if job.timing != "regardless"]
        self.queue = deque(job for job in self.queue if job.timing == "regardless")
        self.returned += [job.text for job in dropped if job.is_task]
        if commands := [job.text for job in dropped if not job.is_task]:
            self.transcript.note(f"Not run: {', '.join(commands)}", "yellow")
        if runner := self.chats.current.runner:
            runner.stop(self.exit_code or ExitCode.INTERRUPTED)
        self.changed.set()
        return True

    def quit(self, exit_code: int = ExitCode.FINISHED) -> None:
        self.exit_code = exit_code
        self.queue.clear()
        self._cancel_asides()
        self.stop()
        self.changed.set()

    async def close(self) -> None:
        """Waits for a stopped turn's last checkpoint."""
        self.quit(self.exit_code or ExitCode.FINISHED)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.chats.close()

    def observe(self, event: events.Event) -> None:
        self.status.feed(event)
        if isinstance(event, events.HostBlocked):
            self.questions.offer_to_allow(event)
        if isinstance(event, events.TitleChanged | events.TurnStarted):
            self.chats.listing_changed.set()
        if event.agent != MAIN_AGENT:
            self._observe_other(event)
        elif isinstance(event, events.Nudged) and self.debug:
            self.transcript.note(f"Told the model: {event.text}", "dim")
        else:
            self.transcript.feed(event)
        self.changed.set()

    def _cancel_asides(self) -> bool:
        return bool([task for task in self._asides if task is not asyncio.current_task() and task.cancel()])

    def _observe_other(self, event: events.Event) -> None:
        self.agents.feed(event)
        match event:
            case events.AgentChanged(state, detail, background=False) if state != "waiting":
                mark, style = MARKS[state]
                text = (
                    f"{mark} {event.agent} {state}{f': {detail}' if detail not in ('', event.agent) else ''}"
                )
                self.transcript.note(text, "dim" if state == "running" else style)
            case events.Notice(text, "warning"):
                self.transcript.note(f"warning: [{event.agent}] {text}", "yellow")
            case events.HostBlocked():
                self.transcript.feed(event)

    async def _run_command(self, line: str, command: SlashCommand, argument: str) -> None:
        self.transcript.add(Said(line.strip(), is_command=True))
        await command.run(self, argument)

    async def _drain(self) -> None:
        try:
            while self.queue:
                await self._guarded(self.queue.popleft().work)
        finally:
            self._draining = False

    async def _guarded(self, work: Work) -> None:
        try:
            await work()
        except (LlmfunError, OSError) as error:
            self.transcript.note(f"error: {error}", "red")
        except Exception:
            structlog.get_logger().exception("That failed unexpectedly. With /debug on, the traceback shows.")
        self.changed.set()
