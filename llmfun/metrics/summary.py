"""Counts, failure rates and times of recorded tool calls, as data and as text."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from llmfun.chat import Json
from llmfun.metrics.records import BrokerRecord, CallRecord, Record, calls_in
from llmfun.text import printable


class ToolFigures:
    def __init__(self, tool: str, calls: Sequence[CallRecord]) -> None:
        self.tool = tool
        self.calls = len(calls)
        self.failures = sum(not call.ok for call in calls)
        self.failure_rate = self.failures / self.calls if calls else 0.0
        times = sorted(call.milliseconds for call in calls)
        self.p50_ms, self.p95_ms = _percentile(times, 50), _percentile(times, 95)

    def to_json(self) -> Json:
        return {
            "calls": self.calls,
            "failures": self.failures,
            "failureRate": round(self.failure_rate, 4),
            "p50Ms": self.p50_ms,
            "p95Ms": self.p95_ms,
        }


class BrokerFigures:
    def __init__(self, events: Sequence[BrokerRecord]) -> None:
        requests = [event for event in events if event.kind == "tools_request"]
        self.requests = len(requests)
        self.schema_tokens = sum(event.schema_tokens for event in requests)
        self.saved_tokens = sum(event.saved_tokens for event in requests)
        self.events = dict(Counter(event.kind for event in events))

    def to_json(self) -> Json:
        return {
            "requests": self.requests,
            "schemaTokens": self.schema_tokens,
            "savedTokens": self.saved_tokens,
            "events": self.events,
        }

    def to_text(self) -> str:
        """Describes the mean tokens per request, since only one request of each turn is recorded."""
        text = f"Tool schemas take about {self.schema_tokens // self.requests:,} tokens a request."
        if self.saved_tokens > 0:
            share = self.saved_tokens / (self.saved_tokens + max(self.schema_tokens, 0))
            text += f" The broker saved {self.saved_tokens // self.requests:,} ({share:.0%})."
        return text


@dataclass(frozen=True)
class MetricsSummary:
    total: ToolFigures
    tools: Sequence[ToolFigures]  # The most called first.
    broker: BrokerFigures

    def to_json(self, most: int | None = None) -> Json:
        tools = [{"tool": figures.tool, **figures.to_json()} for figures in self.tools[:most]]
        return {**self.total.to_json(), "tools": tools, "broker": self.broker.to_json()}

    def to_text(self, most: int | None = None) -> str:
        """Renders a Markdown table, padded so that it also reads well in a terminal."""
        shown = self.tools[:most]
        parts = [_table([*shown, self.total]) if self.tools else "No tool calls are recorded yet."]
        if len(shown) < len(self.tools):
            parts.append(
                f"{len(self.tools) - len(shown)} less used tool(s) are counted only in the last row."
            )
        if self.broker.requests:
            parts.append(self.broker.to_text())
        return "\n\n".join(parts)


def summarise(records: Sequence[Record]) -> MetricsSummary:
    calls = calls_in(records)
    by_tool = defaultdict(list)
    for call in calls:
        by_tool[call.tool].append(call)
    tools = [ToolFigures(tool, group) for tool, group in by_tool.items()]
    tools.sort(key=lambda figures: (-figures.calls, figures.tool))
    events = [record for record in records if isinstance(record, BrokerRecord)]
    return MetricsSummary(ToolFigures("all", calls), tools, BrokerFigures(events))


def describe_call(call: CallRecord, argument_length: int, result_length: int) -> str:
    when = f"{call.time:%Y-%m-%d %H:%M:%S} " if call.time else ""
    outcome = f"{'ok' if call.ok else 'failed'} in {call.milliseconds:,.1f} ms"
    arguments, result = _one_line(call.arguments, argument_length), _one_line(call.result, result_length)
    return f"{when}{_one_line(call.agent)}: {_one_line(call.tool)} {arguments} {outcome}: {result}"


def _percentile(ordered: Sequence[float], percent: int) -> float:
    """Returns the percentile by nearest rank, so that it is a time that some call really took."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else 0.0


def _table(tools: Sequence[ToolFigures]) -> str:
    rows = [("tool", "calls", "failures", "failure rate", "p50 ms", "p95 ms"), *map(_cells, tools)]
    first, *widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ("-" * first, *("-" * (width - 1) + ":" for width in widths)))
    padded = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def _cells(figures: ToolFigures) -> tuple[str, ...]:
    counts = f"{figures.calls:,}", f"{figures.failures:,}", f"{figures.failure_rate:.1%}"
    return _one_line(figures.tool), *counts, f"{figures.p50_ms:,.1f}", f"{figures.p95_ms:,.1f}"


def _one_line(text: str, length: int = 64) -> str:
    text = " ".join(text.split())
    return printable(text if len(text) <= length else text[:length] + "…")
