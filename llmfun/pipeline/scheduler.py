"""Starts each node once those that it needs have ended, and sends rejected work back for another round."""

import asyncio
from collections.abc import Awaitable, Callable

from llmfun.aio import stop_all
from llmfun.events import AgentChanged, Emit
from llmfun.pipeline.definition import Node
from llmfun.pipeline.graph import Pipeline
from llmfun.pipeline.progress import NodeResult, RunStore

_DETAIL_CHARACTERS = 80


class Scheduler:
    def __init__(
        self,
        pipeline: Pipeline,
        progress: RunStore,
        run_node: Callable[[Node], Awaitable[NodeResult]],
        emit: Emit,
    ) -> None:
        self._pipeline, self._progress = pipeline, progress
        self._run_node, self._emit = run_node, emit
        self._running: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Runs the nodes until all have ended. An error in one stops all the others."""
        for key in self._pipeline.nodes:
            self._announce(key)
        try:
            while self._advance():
                await asyncio.wait(self._running.values(), return_when=asyncio.FIRST_COMPLETED)
                for key in [key for key, task in self._running.items() if task.done()]:
                    self._running.pop(key).result()
        finally:
            await stop_all(self._running.values())

    def _advance(self) -> bool:
        held = self._send_back()
        for key, node in self._pipeline.nodes.items():
            is_open = key not in self._results and key not in self._running and key not in held
            if is_open and all(need in self._results for need in node.needs):
                if result := self._reason_not_to_run(node):
                    self._settle(key, result)
                else:
                    self._running[key] = asyncio.create_task(self._run(node))
        return bool(self._running)

    async def _run(self, node: Node) -> None:
        try:
            result = await self._run_node(node)
        except BaseException:
            self._emit(AgentChanged("failed", "stopped", agent=node.id))
            raise
        self._settle(node.id, result)

    def _reason_not_to_run(self, node: Node) -> NodeResult | None:
        endings = {need: self._results[need].ending for need in node.needs}
        for need, ending in endings.items():
            if ending == "blocked" or (ending == "failed" and not self._pipeline.nodes[need].optional):
                return NodeResult(ending="blocked", text=f"It needs {need}, which did not pass.")
        if set(endings.values()) == {"skipped"}:
            return NodeResult(ending="skipped", text="All that it needs was skipped.")
        for text, condition in zip(node.when, node.conditions, strict=True):
            if not condition.holds(self._results[condition.node].facts):
                return NodeResult(ending="skipped", text=f"`{text}` does not hold.")
        return None if node.enabled else NodeResult(ending="bypassed", text="It is disabled.")

    def _send_back(self) -> set[str]:
        """Starts new rounds for rejected work. Returns the nodes that must wait for the last round to end."""
        held: set[str] = set()
        for target in self._pipeline.roles:
            if gates := self._rejections_of(target):
                loop = self._pipeline.from_node_on(target)
                if loop.isdisjoint(self._running):
                    self._begin_round(target, gates, loop)
                else:
                    held |= loop
        return held

    def _rejections_of(self, target: str) -> list[str]:
        """Returns the failed gates that ask for a retry of `target`. It is empty if `target` did not run."""
        if target in self._results and self._results[target].ending in ("skipped", "bypassed"):
            return []
        rounds = self._progress.record.retries.get(target, 0) + 1
        failed = (self._pipeline.nodes[key] for key, each in self._results.items() if each.ending == "failed")
        return [node.id for node in failed if node.retry == target and rounds < node.max_rounds]

    def _begin_round(self, target: str, gates: list[str], loop: set[str]) -> None:
        record, ended = self._progress.record, [key for key in self._results if key in loop]
        self._progress.reopen(
            loop,
            retries={**record.retries, target: record.retries.get(target, 0) + 1},
            feedback={**record.feedback, target: {gate: self._results[gate].full_text for gate in gates}},
        )
        for key in ended:
            self._announce(key)

    def _settle(self, key: str, result: NodeResult) -> None:
        self._progress.settle(key, result)
        self._announce(key)

    def _announce(self, key: str) -> None:
        if not (result := self._results.get(key)):
            self._emit(AgentChanged("waiting", agent=key))
            return
        detail, ending = " ".join(result.text.split())[:_DETAIL_CHARACTERS], result.ending
        if ending == "passed":
            self._emit(AgentChanged("finished", detail, agent=key))
        else:
            self._emit(AgentChanged("failed" if ending == "failed" else "skipped", detail, agent=key))

    @property
    def _results(self) -> dict[str, NodeResult]:
        return self._progress.record.results
