"""The agent's changes as data on the host: snapshots, merge, diff and apply. It needs no Docker."""
