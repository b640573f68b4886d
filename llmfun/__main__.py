"""Runs the command line as `python -m llmfun`."""

import sys

# Python put the current folder first, where a project's files could stand in for any module.
if not sys.flags.safe_path:
    del sys.path[0]

from llmfun.cli.main import main

main()
