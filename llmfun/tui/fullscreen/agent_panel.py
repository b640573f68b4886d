"""The panel that takes the sidebar's place while pipeline nodes or subagents run."""

from collections.abc import Sequence

from llmfun.interactive.view import MARKS, Watched
from llmfun.tui.fullscreen.widgets import Pager
from llmfun.tui.rows import Row, one_line, span

_WIDTH = 24


class AgentPanel(Pager):
    def show_agents(self, agents: Sequence[Watched]) -> None:
        done = sum(agent.state not in ("waiting", "running") for agent in agents)
        rows = [[span("Agents", "bold"), span(f"  {done} of {len(agents)} done", "dim")], []]
        rows += [row for agent in agents for row in agent_rows(agent, _WIDTH)]
        if rows != self.rows:
            self.show(rows)


def agent_rows(agent: Watched, width: int) -> list[Row]:
    mark, style = MARKS[agent.state]
    name = span(one_line(agent.name, width - 2), "bold" if agent.state == "running" else "")
    return [[span(f"{mark} ", style), name], [span(f"  {one_line(agent.doing, width - 2)}", "dim")]]
