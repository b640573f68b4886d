"""The command line: the program's entry point, and what its commands share."""
