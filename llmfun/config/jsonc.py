"""JSON with comments and trailing commas, as editors allow it in their settings."""

import re

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[]}}])")


def plain_json(text: str) -> str:
    """Blanks the comments and the trailing commas. All else stays on its line, for error messages."""
    text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    return _LAST_COMMA.sub(lambda found: found[1] or " ", text)
