"""Keys as text: which can be sent, and how they are kept out of a message."""

import re
from collections.abc import Iterable

# Every key that a command has printed in this process. An expired one is masked too.
issued_keys: list[str] = []


def is_sendable(value: str) -> bool:
    return value.isascii() and value.isprintable()


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
    return text
