"""Builds a node's prompt: the task, earlier nodes' outputs, its files, feedback, and the actual diff."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from llmfun.agent.checking import check_rules, failures_on_base
from llmfun.agent.conflicts import conflict_advice, conflict_message
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.diffing.diff import FileDiff
from llmfun.check.checker import Checker
from llmfun.config.prompts import Prompts
from llmfun.pipeline.definition import Node
from llmfun.pipeline.evidence import edits_in
from llmfun.pipeline.graph import Pipeline
from llmfun.pipeline.progress import RunRecord
from llmfun.project.paths import listed, shown
from llmfun.subagents.roles import EVERYWHERE
from llmfun.text import cut_end, cut_middle, decode_text

_MAX_NAMED_FILES = 200


@dataclass(frozen=True)
class Briefing:
    pipeline: Pipeline
    record: RunRecord
    changes: ChangeSet
    prompts: Prompts
    checker: Checker | None

    def for_agent(self, node: Node, room: int, *, interrupted: bool) -> str:
        """Returns a node's task. The quoted texts share `room` bytes, and the diff gets another `room`."""
        role = self.pipeline.roles[node.id]
        quotes = [*self._files(node), *self._inputs(node), *self._feedback(node)]
        parts = [
            self._render("TASK", task=self.record.task, instructions=node.prompt),
            *(f"{title}\n{cut_middle(text, room // len(quotes))}" for title, text in quotes),
            self._diff(room) if role.review else "",
            self._conflicts() if self.pipeline.writes(node.id) else "",
            self._rules(node) if self.pipeline.writes(node.id) else "",
            self._render("CREATES", paths=", ".join(node.creates)) if node.creates else "",
            self._render("INTERRUPTED") if interrupted else "",
            self._render("VERDICT" if role.review else "STRUCTURED" if role.output else "HANDOVER"),
        ]
        return "\n\n".join(filter(None, parts))

    def for_human(self, node: Node) -> str:
        quotes = [f"{title}\n{text}" for title, text in self._inputs(node)]
        return "\n\n".join([*quotes, self._diff(sys.maxsize)])

    def _inputs(self, node: Node) -> Iterator[tuple[str, str]]:
        for key in self._sources(node):
            result = self.record.results[key]
            if result.full_text and result.ending != "skipped":
                yield self._render("INPUT", node=key, ending=result.ending), result.full_text

    def _sources(self, node: Node) -> list[str]:
        """Returns the nodes whose output `node` sees: those it needs, plus the needs of any bypassed one."""
        wanted = set(node.needs)
        for key, other in reversed(list(self.pipeline.nodes.items())):
            if key in wanted and self.record.results[key].ending == "bypassed":
                wanted.update(other.needs)
        return [key for key in self.pipeline.nodes if key in wanted and self.pipeline.nodes[key].enabled]

    def _files(self, node: Node) -> Iterator[tuple[str, str]]:
        for path in node.reads:
            if data := self.changes.read(path):
                yield self._render("FILE", path=path), decode_text(data)

    def _feedback(self, node: Node) -> Iterator[tuple[str, str]]:
        for gate, text in self.record.feedback.get(node.id, {}).items():
            yield self._render("FEEDBACK", gate=gate), text

    def _rules(self, node: Node) -> str:
        """Tells a writer what its work must pass, and what of it outlives its fork."""
        after = self.pipeline.from_node_on(node.id)
        gates = [each for key, each in self.pipeline.nodes.items() if key in after and each.enabled]
        gates = [each for each in gates if each.kind in ("run", "verify") and not each.optional]
        if not gates and EVERYWHERE not in self.pipeline.roles[node.id].writes:
            return ""
        config = self.changes.config
        tests = config.agent.verify
        if not (tests or self.checker) and any(gate.verify for gate in gates):
            tests = self.record.test_command
        commands = dict.fromkeys(f"`{line.strip()}`" for line in (*(g.run for g in gates), tests) if line)
        sentences = (
            "" if config.sandbox_config.in_place else self._render("FORK"),
            self._render("GATES", commands=" and ".join(commands)) if commands else "",
            check_rules(self.checker, self.prompts),
            failures_on_base(self.checker, self.prompts) if self.checker and not self.record.retries else "",
        )
        return " ".join(filter(None, sentences))

    def _conflicts(self) -> str:
        with self.changes.state() as state:
            advice = conflict_advice(state)
        return conflict_message(advice, self.prompts) if advice else ""

    def _diff(self, room: int) -> str:
        files = edits_in(self.changes, self.record.turns)
        if not files:
            return self._render("NO_DIFF")
        patch = cut_end("".join(map(_readable, files)), room, "Read the rest of the changed files yourself.")
        return self._render("DIFF", files=listed([file.path for file in files], _MAX_NAMED_FILES), diff=patch)

    def _render(self, name: str, **values: object) -> str:
        return self.prompts.render(f"pipeline/{name}.md", **values)


def _readable(file: FileDiff) -> str:
    if file.hunks is None:
        return f"The binary file {shown(file.path)} was {file.status}.\n"
    return file.patch().decode(errors="replace")
