"""Reads a repository as plain data, and adds a branch to it. No git program runs."""
