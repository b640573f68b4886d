"""Agents that work for another agent, each on a fork of its workarea."""
