"""Agents that tend memory in the background. No turn waits for them."""
