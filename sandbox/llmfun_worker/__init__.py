"""The worker: all the code that runs inside containers. Standard library only."""
