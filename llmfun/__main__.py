"""Runs the command line as `python -m llmfun`."""

import sys

# Python puts the current folder first on the path, where a project's files could shadow any module.
if not sys.flags.safe_path:
    del sys.path[0]

from llmfun.cli.main import main

main()
