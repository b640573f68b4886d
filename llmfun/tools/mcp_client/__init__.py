"""The MCP client: it gives an agent the tools of the user's MCP servers."""
