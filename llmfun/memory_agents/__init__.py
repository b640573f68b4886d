"""Agents that maintain memory in the background. No turn waits for them."""
