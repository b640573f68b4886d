"""Pipelines: graphs of agents and gates."""
