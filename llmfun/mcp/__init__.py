"""The MCP server, which offers the sandbox's tools to other agents."""
