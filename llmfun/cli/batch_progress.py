"""Shows a batch as it goes: a line when a task starts, and one when it ends."""

import json
import sys
from collections.abc import Collection
from pathlib import Path

from llmfun.batch.reports import reason
from llmfun.batch.results import TaskResult
from llmfun.cli.render import ProgressPrinter, say
from llmfun.events import AgentChanged, Event, Notice, Progress


class BatchProgress:
    """A listener. `verbose` adds what each agent does."""

    def __init__(self, total: int, *, quiet: bool, verbose: bool, as_json: bool) -> None:
        self._total, self._done = total, 0
        self._quiet, self._verbose, self._as_json = quiet, verbose, as_json
        self._print = ProgressPrinter(quiet=quiet)
        self._warn = ProgressPrinter(quiet=True)
        self._said: set[str] = set()
        self._stdout = sys.stdout

    def begin(self, kept: Collection[TaskResult]) -> None:
        self._done = len(kept)
        if kept:
            self._say(f"Skipping {len(kept)} of {self._total} tasks, which an earlier run completed.")
        for result in kept:
            self._show(result)

    def __call__(self, event: Event) -> None:
        if isinstance(event, TaskResult):
            self._ended(event)
        elif isinstance(event, Notice) and not self._verbose:
            if event.text not in self._said:  # Tasks on one project would all say the same.
                self._said.add(event.text)
                self._print(event)
        else:
            is_shown = self._verbose or isinstance(event, AgentChanged | Progress)
            (self._print if is_shown else self._warn)(event)

    def end(self, summary: str, folder: Path, results: Collection[TaskResult]) -> None:
        if not self._as_json:
            print(summary, end="", file=self._stdout)
        self._say(f"The results are in {folder}.")
        verdicts = [result for result in results if result.is_verdict]
        if len(verdicts) < self._total:
            self._say("Run the same command again for the tasks that had an error or were not completed.")
        if any(result.exit_code for result in verdicts):
            self._say("Add --retry-failed to rerun the tasks that failed or spent their budget.")

    def _ended(self, result: TaskResult) -> None:
        self._done += result.status != "interrupted"
        text = " ".join(result.error.split()) if result.error else reason(result)
        why = f": {text}" if text else ""
        self._say(f"[{self._done}/{self._total}] {result.id}: {result.status} in {result.seconds:.1f} s{why}")
        self._show(result)

    def _show(self, result: TaskResult) -> None:
        if self._as_json:
            print(json.dumps(result.to_json()), file=self._stdout)

    def _say(self, text: str) -> None:
        if not self._quiet:
            say(text)
