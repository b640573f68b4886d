"""Prints a run's events and its result, as lines or as JSON."""

import json
import re
import time

from llmfun import events
from llmfun.cli.render import say
from llmfun.events import MAIN_AGENT, Event
from llmfun.text import counted, printable, shorten

_LINE_WIDTH = 160
_SECONDS_BETWEEN_PROGRESS_LINES = 5


def print_event_as_json(event: Event) -> None:
    print(json.dumps(event.to_json()), flush=True)


def print_result(
    result: events.Result, *, quiet: bool, applied: bool, flags: str = "", checked: bool = False
) -> None:
    """Prints the answer to standard output and the rest to standard error. Hints include `flags`."""
    if result.answer:
        print(printable(result.answer.rstrip("\n")))
    if quiet:
        return
    if (usage := result.usage).total_tokens:
        cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
        read = f"{usage.input_tokens:,} in ({usage.cached_tokens:,} cached)"
        say(f"Tokens: {read}, {usage.output_tokens:,} out{cost}.")
    if not applied and (text := _changes(result, flags, checked=checked)):
        say(text)


def _changes(result: events.Result, flags: str, *, checked: bool) -> str:
    """Says what the run leaves, whether that is shown to work, and what to do next."""
    count, is_proven = len(result.changed_files), checked and not result.exit_code
    if not count:
        return "No file was changed. The check passes on the project as it is." if is_proven else ""
    files = counted(count, "changed file")
    advice = f"Review with `llmfun diff{flags}`, then `llmfun apply{flags}`."
    if is_proven and result.check:
        before = "passes without the patch too" if result.check.passed_before else "fails without the patch"
        return f"{files}. The check passed in a clean container, and {before}.\n{advice}"
    if checked and not (result.check and result.check.passed):
        return (
            f"{files}, not shown to work. Read the patch with `llmfun diff{flags}`.\n"
            f"Another `llmfun{flags} -p` goes on from it, and `llmfun undo{flags}` takes this turn back."
        )
    return f"{files}. {advice}"


class ProgressPrinter:
    """Prints events as lines on standard error. With `quiet`, it prints only the warnings."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._progress_shown: dict[str, float] = {}
        self._started: dict[str, float] = {}
        self._said: set[Event] = set()
        self._red: set[str] = set()  # The agents whose last line was a red check.

    def __call__(self, event: Event) -> None:
        if self._is_repeat(event):
            return
        line = _warning(event) or (not self._quiet and (self._progress(event) or self._activity(event)))
        if line:
            say(line if event.agent == MAIN_AGENT else f"[{event.agent}] {line}")

    def _is_repeat(self, event: Event) -> bool:
        """Spots setup's steps and warnings, which come again from each of a check's workareas."""
        match event:
            case events.Progress(task="Checking" | "Verifying"):
                return False
            case events.Notice(level="warning") | events.Progress(done=None, finished=False):
                is_repeat = event in self._said
                self._said.add(event)
                return is_repeat
        return False

    def _activity(self, event: Event) -> str:
        was_red = event.agent in self._red
        if line := _activity(event):
            is_red = isinstance(event, events.Checked) and not event.check.passed
            (self._red.add if is_red else self._red.discard)(event.agent)
        return "Sent that back to the model." if was_red and isinstance(event, events.Nudged) else line

    def _progress(self, event: Event) -> str:
        if not isinstance(event, events.Progress):
            return ""
        now = time.monotonic()
        started = self._started.setdefault(event.task, now)
        if event.finished:  # Work that failed ends in the same way, so the line claims no success.
            del self._started[event.task]
            was_shown = self._progress_shown.pop(event.task, None)
            return f"{event.task} took {now - started:.1f} s" if was_shown else ""
        if event.detail.startswith("$ "):  # Each of setup's commands is shown, so that a wait has its cause.
            self._progress_shown.pop(event.task, None)
            return _one_line(f"{event.task}: {event.detail[2:]}")
        shown = self._progress_shown.get(event.task)
        if shown and now - shown < _SECONDS_BETWEEN_PROGRESS_LINES:
            return ""
        self._progress_shown[event.task] = now
        share = f" {event.done / event.total:.0%}" if event.done and event.total else ""
        return _one_line(f"{event.task}{share} {event.detail}")


def _warning(event: Event) -> str:
    match event:
        case events.Notice(text, "warning"):
            return f"warning: {text}"
        case events.HostBlocked(host, port, flag, reason):
            return f"warning: {host}:{port} was blocked, as {reason}. To allow it, add: {flag}"
    return ""


def _activity(event: Event) -> str:
    match event:
        case events.Notice(text):
            return text
        case events.ToolStarted(_, tool, arguments) if tool != "taskDone":
            return _one_line(f"> {tool} {arguments}")
        case events.ToolFinished(ok=False, text=text):
            return _one_line(f"  failed: {text.removeprefix('error: ')}")
        case events.ToolFinished(exit_code=int(code), seconds=seconds):
            return f"  exit {code}, in {seconds:.1f} s"
        case events.AttemptDiscarded(reason):
            parts = re.split(r" (?=Trying again in \S+ s\.$)", f"Retrying: {reason}")
            return " ".join(map(_one_line, parts))  # A long reason must not hide the wait.
        case events.Nudged(text):
            return _one_line(f"Told the model: {text}")
        case events.Verified(check):
            return f"Verify {'passed' if check.passed else 'failed'}: {check.command}"
        case events.Checked(check):
            return check.sentence
        case events.Compacted(tokens_before=before, tokens_after=after):
            return f"Compacted the conversation from {before:,} to {after:,} tokens."
        case events.AgentChanged(state, detail):
            return _one_line(f"{state} {detail}")
    return ""


def _one_line(text: str) -> str:
    return shorten(text[: _LINE_WIDTH * 4], _LINE_WIDTH)
