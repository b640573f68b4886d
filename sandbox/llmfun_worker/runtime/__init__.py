"""Serves the host's requests, and supervises every process in the container."""
