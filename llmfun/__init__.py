"""llmfun: a coding agent that works on a copy of your project, inside a container."""
