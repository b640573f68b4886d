"""Snapshots of the project and of the agent's copy: merge, checkpoint, diff and apply."""
