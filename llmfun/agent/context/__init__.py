"""What the model sees: the system prompt, token counts and compaction."""
