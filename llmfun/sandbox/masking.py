"""The host variables that `--pass-env` lets into a sandbox, and the masking of their values."""

import json
import os
import re
from collections.abc import Sequence

from llmfun.errors import UsageError

# Masking a value such as "1" or "true" would garble all output, and would hide nothing.
MIN_MASKED_LENGTH = 6


class PassedVariables:
    def __init__(self, names: Sequence[str]) -> None:
        self.values = {name: _value_of(name) for name in names}
        self.labels = {
            spelling: f"[masked:{name}]"
            for name, value in self.values.items()
            for spelling in _spellings(value)
            if len(spelling) >= MIN_MASKED_LENGTH
        }
        # A label is matched too, and stays, so that masking twice changes nothing.
        known = sorted({*self.labels, *self.labels.values()}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, known)))

    def mask(self, text: str) -> str:
        if not self.labels:
            return text
        return self._pattern.sub(lambda match: self.labels.get(match[0], match[0]), text)


def _value_of(name: str) -> str:
    if "=" in name:
        name = name.partition("=")[0]
        raise UsageError(f"--pass-env takes a name, not a value. Export {name}, then use --pass-env {name}.")
    if name not in os.environ:
        raise UsageError(f"--pass-env names {name}, which is not set. Export it, or leave it out.")
    return os.environ[name]


def _spellings(value: str) -> set[str]:
    """A value is also seen inside JSON, and line by line when a tool numbers the lines."""
    return {value, json.dumps(value)[1:-1], *(line.strip() for line in value.splitlines())}
