"""Keeps the files in an agent's sandboxes in step with its changes on the host."""
