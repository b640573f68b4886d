"""Ten small coding tasks, given to one model with small-model mode on and then off.

Each file in `tasks/` has a task, the project's files, a check, and a solution that shows the check can pass.
The agent gets the task and the files, in a throwaway workarea. However its turn ends, the check then runs in
that workarea. A call is valid unless llmfun refused to run it; one that ran and failed is still valid.
The model and its settings come from the usual configuration, or from the flags.
"""

import argparse
import asyncio
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from benchmarks.measure import duration, report
from llmfun.agent.budget import Budget
from llmfun.agent.spec import AgentSpec
from llmfun.app import App
from llmfun.chat import SessionId
from llmfun.cli.progress import ProgressPrinter
from llmfun.cli.render import show_diagnostics
from llmfun.config.yamlfile import read_yaml
from llmfun.errors import LlmfunError
from llmfun.events import Event, ToolFinished
from llmfun.invocation import Invocation
from llmfun.sandbox.base import Command
from llmfun.sessions.history import History

TASKS = Path(__file__).parent / "tasks"
_SESSION = SessionId("20000101-000000-0000")
_REFUSED = "This call was not run."
_CHECK_SECONDS = 30
_GOAL = 3


class Task(BaseModel):
    task: str
    files: dict[str, str]
    check: str  # Python, which fails unless the task is solved.
    solution: dict[str, str]


@dataclass(frozen=True)
class Score:
    solved: int = 0
    calls: int = 0
    valid_calls: int = 0
    seconds: float = 0
    cpu_seconds: float = 0  # Of this process, so with an embedded model's work, but not a server's.

    def __add__(self, other: "Score") -> "Score":
        return Score(*(ours + vars(other)[name] for name, ours in vars(self).items()))

    def __str__(self) -> str:
        times = f"{duration(self.seconds)}, {duration(self.cpu_seconds)} of CPU time"
        return f"{self.solved} solved, {self.valid_calls} of {self.calls} calls valid, {times}"


async def attempt(
    task: Task, folder: Path, settings: Mapping[str, object], *, verbose: bool = False
) -> Score:
    """Works in `folder`, which then holds the project and llmfun's data."""
    (project := folder / "project").mkdir()
    for name, text in task.files.items():
        (project / name).write_text(text)
    events: list[Event] = []
    invocation = Invocation.load(project, flags={**settings, "dataDir": str(folder / "data")})
    async with App(invocation) as app, app.throwaway() as workarea:
        app.bus.subscribe(events.append)
        app.bus.subscribe(ProgressPrinter(quiet=not verbose))
        await app.model().info()  # Neither a download nor an image build is timed.
        await workarea.sandbox()
        start, cpu_start = time.perf_counter(), time.process_time()
        agent = app.build_agent(AgentSpec(_SESSION, History(folder / "history.jsonl"), workarea))
        await agent.run(task.task, Budget(app.config.agent))
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        sandbox = await workarea.sandbox()
        check = await sandbox.run(Command(f"python3 -B -c {shlex.quote(task.check)}", _CHECK_SECONDS))
    calls = [event for event in events if isinstance(event, ToolFinished)]
    valid = sum(call.ok or not call.text.endswith(_REFUSED) for call in calls)
    return Score(check.exit_code == 0, len(calls), valid, seconds, cpu_seconds)


def run_mode(mode: str, files: Sequence[Path], options: argparse.Namespace) -> Score:
    flags = {"model": options.model, "baseUrl": options.base_url}
    settings = {key: value for key, value in flags.items() if value}
    settings |= {
        "agent.smallModel": mode,
        "agent.maxSteps": options.max_steps,
        "agent.maxTime": options.max_time,
    }
    total = Score()
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            task = read_yaml(file).validate(Task)
            score = asyncio.run(attempt(task, Path(folder), settings, verbose=options.verbose))
        report(f"{file.stem}, small-model mode {mode}", str(Score() + score))
        total += score
    return total


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", type=Path, help="task files; default: the ten")
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    parser.add_argument("--mode", choices=("on", "off"), help="default: both")
    parser.add_argument("--max-steps", type=int, default=6)
    parser.add_argument("--max-time", type=float, default=300, help="seconds for each task")
    parser.add_argument("--quick", action="store_true", help="only the first task")
    parser.add_argument("--verbose", action="store_true", help="show each call")
    return parser.parse_args()


def main() -> None:
    options = _options()
    show_diagnostics(verbose=False)
    files = (options.tasks or sorted(TASKS.glob("*.yaml")))[: 1 if options.quick else None]
    modes = [options.mode] if options.mode else ["on", "off"]
    try:
        totals = {mode: run_mode(mode, files, options) for mode in modes}
    except LlmfunError as error:
        raise SystemExit(f"error: {error}") from error
    for mode, total in totals.items():
        name = f"{len(files)} coding tasks, small-model mode {mode}"
        if mode == "on" and not (options.mode or options.tasks or options.quick):
            met = total.solved >= _GOAL and total.solved > totals["off"].solved
            report(name, str(total), f"at least {_GOAL}, and more than with it off", met)
        else:
            report(name, str(total))


if __name__ == "__main__":
    main()
