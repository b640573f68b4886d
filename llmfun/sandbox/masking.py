"""Hides secret values in text."""

import json
import re
from collections.abc import Iterable

# Masking a value such as "1" or "true" would garble all output, and would hide nothing.
MIN_MASKED_LENGTH = 6


class MaskedValues:
    def __init__(self, values: Iterable[tuple[str, str]]) -> None:
        """Takes each value with the name to show in its place."""
        self.labels = {
            spelling: f"[masked:{name}]"
            for name, value in values
            for spelling in _spellings(value)
            if len(spelling) >= MIN_MASKED_LENGTH
        }
        # Labels also match, and are left as they are, so that masking twice changes nothing.
        known = sorted({*self.labels, *self.labels.values()}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, known)))

    def mask(self, text: str) -> str:
        if not self.labels:
            return text
        return self._pattern.sub(lambda match: self.labels.get(match[0], match[0]), text)


def _spellings(value: str) -> set[str]:
    """Returns the forms that a value takes in output: whole, inside JSON, and line by line."""
    return {value, json.dumps(value)[1:-1], *(line.strip() for line in value.splitlines())}
