"""Servers, fixtures and builders that tests and benchmarks share."""
