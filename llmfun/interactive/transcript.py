"""One agent's conversation as blocks, built from live events or from stored entries."""

import json
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from llmfun import events
from llmfun.changes.reviewing.render import Line, Style
from llmfun.chat import Entry
from llmfun.interactive.blocks import Answer, Block, Card, Note, Reasoning, Said

StreamedT = TypeVar("StreamedT", Answer, Reasoning)
_USER_CALL = "user"  # The call id of a `!command`.
_SHELL_ADVICE = re.compile(r"`llmfun (?=diff|apply|discard|undo)")


class Transcript:
    """The blocks of one conversation. `on_change` is called with each that is added or altered."""

    def __init__(self, on_change: Callable[[Block], object] = lambda _: None) -> None:
        self.blocks: list[Block] = []
        self.on_change = on_change
        self._streamed: list[Answer | Reasoning] = []
        self._running: dict[str, Card] = {}
        self._last_answer = ""

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self._touch(block)

    def note(self, text: str, style: Style = "") -> None:
        self.add(Note([Line(for_the_chat(line), style) for line in text.split("\n")]))

    def feed(self, event: events.Event) -> None:
        match event:
            case events.TurnStarted(task=task):
                self._begin(task)
            case events.TextDelta(text):
                self._stream(Answer, text)
            case events.ReasoningDelta(text):
                self._stream(Reasoning, text)
            case events.AttemptDiscarded(reason):
                self.blocks = [block for block in self.blocks if block not in self._streamed]
                self._streamed = []
                self.note(f"Trying again: {reason}", "yellow")
            case events.Replied(text, reasoning):
                self._reply(text, reasoning)
            case events.ToolStarted(call_id, tool, arguments):
                self._start(call_id, Card(tool, arguments, expanded=call_id == _USER_CALL))
            case events.ToolOutput(call_id, text) if card := self._running.get(call_id):
                card.add_output(text)
                self._touch(card)
            case events.ToolFinished(call_id) if card := self._running.get(call_id):
                card.seconds = event.seconds
                self._finish(call_id, event.text, event.ok, event.exit_code, event.diff)
            case events.Result():
                self._end(event)
            case _ if line := _describe(event):
                self.note(*line)

    def replay(self, entries: Iterable[Entry]) -> list[Block]:
        for entry in entries:
            message, notes = entry.message, entry.notes
            if entry.kind == "task":
                self._replay_task(message.content)
            elif entry.kind == "reply":
                self._reply(message.content, message.reasoning)
                for call in message.calls:
                    self._start(call.id, Card(call.name, call.arguments))
            elif entry.kind == "result":
                code, diff = notes.get("exitCode"), notes.get("diff", "")
                self._finish(message.call_id, message.content, message.ok, code, diff)
            elif notes.get("shown"):
                text = message.content[notes.get("resultStart", 0) :]
                self._finish(_USER_CALL, text, notes.get("ending") == "exited", notes.get("exitCode"))
        self.settle()
        return self.blocks

    def settle(self) -> None:
        """Ends what is still under way: reasoning is closed, and running calls are marked as stopped."""
        self._close_reasoning()
        for card in self._running.values():
            card.state = "stopped"
            self._touch(card)
        self._streamed, self._running = [], {}

    def _begin(self, task: str) -> None:
        self.settle()
        self._last_answer = ""
        if not task or task.startswith("!"):
            return
        if self.blocks and isinstance(last := self.blocks[-1], Said) and last.is_command:
            self.blocks.pop()  # Replace the slash command with its task, which is what the history stores.
        self.add(Said(task))

    def _replay_task(self, task: str) -> None:
        self._begin(task)
        if task.startswith("!"):
            self._start(_USER_CALL, Card("executeCommand", json.dumps({"command": task[1:]})))

    def _stream(self, kind: type[StreamedT], text: str) -> None:
        block = self._streamed[-1] if self._streamed else None
        if not isinstance(block, kind):
            self._close_reasoning()
            block = kind()
            self._streamed.append(block)
            self.blocks.append(block)
        block.text += text
        self._touch(block)

    def _reply(self, text: str, reasoning: str) -> None:
        """Adds the parts of a finished reply that were not streamed."""
        streamed = {type(block) for block in self._streamed}
        if reasoning.strip() and Reasoning not in streamed:
            self._add_late_reasoning(Reasoning(reasoning, finished=True), text)
        if Answer not in streamed:
            self._answer(text)
        self._close_reasoning()
        self._streamed, self._last_answer = [], text

    def _add_late_reasoning(self, reasoning: Reasoning, text: str) -> None:
        """Reasoning with no opening tag streams as part of the answer, so it is moved out of that."""
        answer = self._streamed[-1] if self._streamed else None
        if not answer or answer.text == text or answer not in self.blocks:
            self.add(reasoning)
            return
        self.blocks.insert(self.blocks.index(answer), reasoning)
        answer.text = text
        self._touch(answer)

    def _close_reasoning(self) -> None:
        if self._streamed and isinstance(last := self._streamed[-1], Reasoning):
            last.finished = True
            self._touch(last)

    def _answer(self, text: str) -> None:
        if text.strip() not in ("", self._last_answer.strip()):
            self.add(Answer(text))
            self._last_answer = text

    def _start(self, call_id: str, card: Card) -> None:
        self._running[call_id] = card
        if card.tool != "taskDone":
            self.add(card)

    def _finish(self, call_id: str, text: str, ok: bool, exit_code: int | None, diff: str = "") -> None:
        if not (card := self._running.pop(call_id, None)):
            return
        card.finish(text, ok=ok, exit_code=exit_code, diff=diff)
        if card.tool != "taskDone":
            self._touch(card)
        elif ok:
            self._answer(str(card.values.get("answer", "")))
        else:
            self.add(card)
        if call_id == _USER_CALL:
            self._last_answer = text

    def _end(self, result: events.Result) -> None:
        self.settle()
        self._answer(result.answer)
        if result.output is not None:
            self.add(Answer(f"```json\n{json.dumps(result.output, indent=2, ensure_ascii=False)}\n```"))
        self._last_answer = ""
        if result.status in ("interrupted", "budget"):
            self.note(f"{result.error} /continue goes on.", "yellow")
        elif result.error:
            self.note(f"error: {result.error}", "red")

    def _touch(self, block: Block) -> None:
        block.version += 1
        self.on_change(block)


def for_the_chat(text: str) -> str:
    """Rewrites advice such as `llmfun diff` to name the slash command."""
    return _SHELL_ADVICE.sub("`/", text)


def _describe(event: events.Event) -> Line | None:
    match event:
        case events.Notice(text, level):
            return Line(f"warning: {text}", "yellow") if level == "warning" else Line(text, "dim")
        case events.HostBlocked(host, port):
            return Line(f"A connection to {host}:{port} was blocked.", "yellow")
        case events.Verified(check) if check.passed:
            return Line(f"Verified: {check.command}", "green")
        case events.Verified(check):
            return Line(f"Verify failed with exit code {check.exit_code}: {check.command}", "red")
        case events.Checked(check):
            return Line(check.sentence, "green" if check.passed else "red")
        case events.Compacted(tokens_before=before, tokens_after=after):
            return Line(f"Compacted the conversation from {before:,} to {after:,} tokens.", "dim")
    return None
