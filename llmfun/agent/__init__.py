"""The agent loop, its prompt, compaction and the tool broker."""
