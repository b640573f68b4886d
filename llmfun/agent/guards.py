"""Detects a turn that makes no progress. Each guard nudges the model first, and then ends the turn."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence

from llmfun.chat import Entry, Message, ToolCall, parse_arguments
from llmfun.config.prompts import Prompts
from llmfun.errors import LlmfunError, ModelError
from llmfun.tools import edits, files
from llmfun.tools.registry import tools_in
from llmfun.tools.variants.resolve import calls_in

_FILE_TOOLS = tools_in(files, edits)
_IDLE_ROUNDS = 3
_RAISE_THE_LIMIT = "Its reply hit the output limit: lower --effort, or raise the model's maxTokens."
_REPEATS_BEFORE_NUDGE, _REPEATS_BEFORE_STOP = 2, 4
_SOFT_NUDGES, _HARD_NUDGES = 2, 1
_FALSE_CLAIMS = 2
_CALL_AS_TEXT = re.compile(
    r'^\s*(?:<function=|(?:<tool_call>|\[TOOL_CALLS\]\s*\[?|```(?:json)?)?\s*\{\s*"name"\s*:\s*")(\w+)', re.M
)
_EDITED = (
    "(?:fixed|changed|updated|modified|edited|added|removed|replaced|renamed|created|implemented|corrected)"
)
_CLAIM = re.compile(rf"(?:^|\bI(?:'ve| have)? |\b(?:has|have) been )(?:\w+ly )?{_EDITED}\b", re.I | re.M)


class Stuck(LlmfunError):
    """The model is making no progress."""


class Guards:
    """The counters of one turn. Each check returns a nudge or None, or raises to end the turn."""

    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._seen: set[int] = set()
        self._idle = self._repeats = self._written_calls = self._missing_done = self._claims = 0

    def ran_nothing(self, *, cut_off: bool = False) -> None:
        self._idle += 1
        if self._idle >= _IDLE_ROUNDS:
            advice = _RAISE_THE_LIMIT if cut_off else "Try another model."
            raise Stuck(f"The model ran nothing in {_IDLE_ROUNDS} rounds in a row. {advice}")

    def ran(self, calls: Sequence[tuple[str, str, str]]) -> str | None:
        """Watches for repeats and cycles, given each call's name, arguments and result."""
        self._idle = self._missing_done = self._written_calls = 0
        signatures = set(map(hash, calls))
        self._repeats = self._repeats + 1 if signatures and signatures <= self._seen else 0
        self._seen |= signatures
        if self._repeats >= _REPEATS_BEFORE_STOP:
            raise Stuck(f"The model kept repeating {calls[0][0]} with the same result, so it was stopped.")
        return self._nudge("repeat") if self._repeats >= _REPEATS_BEFORE_NUDGE else None

    def forget_results(self) -> None:
        """Forgets the calls seen, since fetching a result again after a compaction is no repeat."""
        self._seen.clear()

    def no_answer(self, message: Message, tools: Collection[str], *, cut_off: bool) -> str | None:
        """Checks a reply that made no call. Returns a nudge, or None if it is a real answer."""
        if cut_off or not message.content.strip():
            self.ran_nothing(cut_off=cut_off)
            return self._nudge("cut_off" if cut_off else "empty")
        written = _CALL_AS_TEXT.search(message.content)
        if not written or (written[1] not in tools and "<" not in written[0]):
            return None
        self._written_calls += 1
        if self._written_calls > 1:
            raise ModelError(
                "The model writes its tool calls as text, so nothing can run. Give its server a template "
                "with tools (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice and --tool-call-parser)."
            )
        return self._nudge("call_as_text")

    def missing_task_done(self) -> str:
        self._missing_done += 1
        if self._missing_done > _SOFT_NUDGES + _HARD_NUDGES:
            raise Stuck("The model never called taskDone, which agent.requireTaskDone demands.")
        return self._nudge("task_done" if self._missing_done <= _SOFT_NUDGES else "task_done_last")

    def nothing_changed(self, answer: str) -> str | None:
        """Returns a nudge if the answer claims an edit. Call it only when no file has changed."""
        if not _CLAIM.search(answer):
            return None
        self._claims += 1
        if self._claims > _FALSE_CLAIMS:
            raise Stuck("The model says that it made an edit, but no file changed.")
        return self._nudge("false_claim")

    def _nudge(self, name: str) -> str:
        return self._prompts.render(f"nudges/{name}.md")


def blindly_written(
    call: ToolCall, entries: Sequence[Entry], read: Callable[[str], bytes | None]
) -> str | None:
    """Returns the path if the call would overwrite a file that was never read, a small model's mistake."""
    if call.name != "writeFile" or not read(path := _path_in(call)):
        return None
    worked = {entry.message.call_id for entry in entries if entry.kind == "result" and entry.message.ok}
    seen = any(each.id in worked and _path_in(each) == path for each in calls_in(entries, _FILE_TOOLS))
    return None if seen else path


def _path_in(call: ToolCall) -> str:
    return posixpath.normpath(argument_of(call, "path"))


def argument_of(call: ToolCall, name: str) -> str:
    """Returns one argument of a call as text, or an empty string if it cannot be read."""
    return str(parse_arguments(call.arguments).get(name, ""))
