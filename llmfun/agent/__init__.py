"""The agent loop, and the chat session that owns each turn."""
