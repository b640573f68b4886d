"""Many agents: graphs, subagents and background memory agents."""
