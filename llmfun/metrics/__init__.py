"""A record of tool calls, and statistics over it."""
