"""Reads the commands in a project's shell scripts, without running or expanding anything."""

import shlex
from collections.abc import Iterator

MAX_LINE = 2000


def simple_commands(script: str) -> Iterator[tuple[str, ...]]:
    """Splits a shell script into the words of its commands."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line if len(line) <= MAX_LINE else "", posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:  # A quote that spans lines is part of no command that detection knows.
            continue
        words: list[str] = []
        for token in (*tokens, ";"):
            if token.strip(";&|") or not token:
                words += [token] if words or token not in ("then", "else", "do") else []
            elif words:
                yield tuple(words)
                words = []
