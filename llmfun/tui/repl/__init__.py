"""The line front end, on prompt-toolkit."""
