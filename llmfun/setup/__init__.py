"""Runs an environment's setup commands in a new workarea, and caches what they install."""
