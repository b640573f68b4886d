"""Decides which of a server's values are secrets. In doubt, a value is one."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from llmfun.config.sections.mcp import McpServerConfig
from llmfun.environments.environment import WORKAREA

Secret = tuple[str, str]  # What it is called, and its value.

_SECRET_NAME = re.compile(
    r"key|token|secret|passw|passphrase|pwd|auth(?!or\b)|credential|cookie|bearer|header|dsn"
    r"|(?:^|[-_])(?:pat|pass)$",
    re.I,
)
_PLAIN_NAME = re.compile(
    r"HOME|USER|PATH|TZ|LANG|LC_[A-Z]+|NO_COLOR|NODE_ENV|PYTHON(?:PATH|IOENCODING)|\w*LOG_?LEVEL"
    r"|\w*TIME_?ZONE|(?i:accept|content-type|user-agent)"
)
_PLAIN_VALUE = re.compile(
    rf"|\d{{1,5}}|(?i:true|false|yes|no|on|off|debug|info|warn|warning|error|stdio)|{WORKAREA}(?:/[\w./-]*)?"
)
_URL_PASSWORD = re.compile(r"://(?:[^/\s:@]*:)?([^/\s]+)@")
_URL_QUERY = re.compile(r"[?&][^=&\s]{1,100}=([^&#\s]+)")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]++)"?(?:=|: ?)"?([^;&"]+)""")
_OPTION = re.compile(r"""(?<!\S)(--?[\w-]++)\s++("[^"]*"|'[^']*'|[^\s-]\S*)""")
_LONG_WORD = re.compile(r"[A-Za-z0-9_+-]{20,}")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)[A-Za-z0-9]{12}")


def is_plain(name: str, entry: McpServerConfig) -> bool:
    """Returns True if a variable, a header or an option holds no secret, whatever its value."""
    return name in entry.not_secret or bool(_PLAIN_NAME.fullmatch(name))


def secrets_in(entry: McpServerConfig) -> Iterator[Secret]:
    for name, value in (*entry.env.items(), *entry.headers.items()):
        is_simple = _PLAIN_VALUE.fullmatch(value) and not (value and _SECRET_NAME.search(name))
        if not (is_plain(name, entry) or is_simple):
            parts = (value, value.split(" ")[-1], *(part for _, part in _within(value, entry)))
            yield from ((name, part) for part in parts)
    words = (entry.command, *entry.args)
    for before, word in zip(("", *words), words, strict=False):
        option = before if re.fullmatch(r"--?[\w-]+", before) and not word.startswith("-") else ""
        if {option, word, word.partition("=")[0]} & set(entry.not_secret):
            continue
        if _SECRET_NAME.search(option):
            yield option, word
        yield from _within(word, entry)
    yield from _within(entry.url, entry)


def _within(text: str, entry: McpServerConfig) -> Iterator[Secret]:
    """Yields a URL's password and query, the value of a name such as `token`, and random words."""
    if "://" in text:
        for value in (*_URL_PASSWORD.findall(text), *_URL_QUERY.findall(text)):
            yield from (("url", spelling) for spelling in (value, unquote(value)))
    for option, value in _OPTION.findall(text):
        if _SECRET_NAME.search(option) and option not in entry.not_secret:
            yield option, value.strip("'\"")
    for name, value in _ASSIGNMENT.findall(text):
        if _SECRET_NAME.search(name) and name not in entry.not_secret:
            yield from ((name, value), (name, value.split(" ")[-1]))
        elif "=" in value:  # As in `--env=TOKEN=...`.
            yield from _within(value.partition("=")[0][-100:] + "=" + value.rpartition("=")[2], entry)
    yield from (("argument", word) for word in _LONG_WORD.findall(text) if _RANDOM.search(word))
