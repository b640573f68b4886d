"""Layered, trusted configuration."""
