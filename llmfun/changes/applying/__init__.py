"""Writes edits to the project's checkout, all or nothing."""
