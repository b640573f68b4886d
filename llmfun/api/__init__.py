"""The Python API: run a turn, or run commands in a sandbox. `llmfun.__all__` names what is public."""
