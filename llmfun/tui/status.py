"""Paints the status line, and the state of each of the other agents."""

from llmfun.interactive.view import MARKS, Status, Watched
from llmfun.text import counted
from llmfun.tui.rows import Row, one_line, span

_CROWDED = 0.8
_LEAST_NAME_CELLS = 8


def agent_rows(agent: Watched, width: int) -> list[Row]:
    mark, style = MARKS[agent.state]
    name = span(one_line(agent.name, width - 2), "bold" if agent.state == "running" else "")
    return [[span(f"{mark} ", style), name], [span(f"  {one_line(agent.doing, width - 2)}", "dim")]]


def status_row(status: Status, width: int) -> Row:
    """Paints the status line. On a narrow terminal the names are cut, so that the figures stay."""
    figures = [_network(status), _context(status), _tokens(status), _files(status)]
    room = width - sum(len(text) + 3 for text, _ in figures) - 3
    tag = one_line(status.environment.tag, max(room // 2, _LEAST_NAME_CELLS))
    parts = [(one_line(status.model, max(room - len(tag), _LEAST_NAME_CELLS)), "bold"), (tag, ""), *figures]
    return [part for text, style in parts for part in (span(" · ", "dim"), span(text, style))][1:]


def _network(status: Status) -> tuple[str, str]:
    if not status.environment.is_confined:
        return "no sandbox", "red"
    if status.environment.has_own_network:
        return "net open", "red"
    granted = (*status.settings.allow_net, *status.settings.forward, *status.environment.allow_net)
    count = len({*granted, *status.allowed_hosts})
    return (f"net {counted(count, 'rule')}", "yellow") if count else ("net off", "green")


def _context(status: Status) -> tuple[str, str]:
    if not status.window:
        return "ctx ?", "dim"
    share = status.context_tokens / status.window
    return f"ctx {share:.0%}", "yellow" if share >= _CROWDED else ""


def _tokens(status: Status) -> tuple[str, str]:
    cost = "" if status.usage.cost is None else f" ${status.usage.cost:.2f}"
    return f"↑{_short(status.usage.input_tokens)} ↓{_short(status.usage.output_tokens)}{cost}", ""


def _files(status: Status) -> tuple[str, str]:
    if status.settings.in_place:
        return "in place", "red"
    return f"{len(status.unapplied):,} unapplied", "bold yellow" if status.unapplied else "dim"


def _short(number: int) -> str:
    if number < 1000:
        return str(number)
    return f"{number / 1000:.1f}k" if number < 1_000_000 else f"{number / 1_000_000:.1f}M"
