"""The MCP server, which lends the sandbox to other agents."""
