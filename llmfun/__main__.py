"""Runs the command line as `python -m llmfun`."""

from llmfun.cli.main import main

main()
