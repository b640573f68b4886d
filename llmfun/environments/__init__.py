"""Execution environments: images, containers, the worker's client and the network gate."""
