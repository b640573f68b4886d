"""Reads the user's project on the host: its root, its git checkout, and which files may be copied."""
