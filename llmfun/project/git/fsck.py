"""The rules that `git fsck --strict`, and so a forge, holds git's own dot files to."""

import re

from llmfun.project.git.attributes import MAX_LINE_BYTES
from llmfun.safefs import fold

_MAX_BYTES = 1 << 20
# Git also knows these files by the names that NTFS gives them.
_OWN_FILE = re.compile(
    r"(?:\A|\\)(?:(?P<modules>\.gitmodules|gitmod~\d|gi7eba~\d)"
    r"|(?P<attributes>\.gitattributes|gitatt~\d|gi7d29~\d)"
    r"|\.gitignore|gitign~\d|gi250a~\d|\.mailmap|mailma~\d|maba30~\d)[. ]*(?::|\Z)"
)
_SUBMODULE_LINE = re.compile(
    rb"""[ \t]*+(?: [#;].*
      | \[submodule[ ]"(?![^"]*\.\.)[\w./@+ -]+"\]
      | url [ \t]*=[ \t]* (?: (?:\.\.?/)++\w | \w+://\w[\w.@-]*(?::\d{1,4})?/
                                | \w[\w.@-]*:(?![:/]) | / ) [\w./~+-]*
      | (?!url\b)[a-zA-Z]+ [ \t]*=[ \t]* [\w.][\w./@+ -]*
    )?[ \t\r]*""",
    re.VERBOSE | re.IGNORECASE,
)


def fsck_objection(path: str, data: bytes, *, is_link: bool) -> str | None:
    """Returns why the file may not go into a commit, or None. A `.gitmodules` must be a plain one."""
    *folders, found = map(_OWN_FILE.search, fold(path).split("/"))
    if any(folders) or (found and is_link):
        return "git takes that name only for a regular file"
    if not (found and found.lastgroup):
        return None
    lines = data.split(b"\n")
    if len(data) > _MAX_BYTES or max(map(len, lines)) > MAX_LINE_BYTES:
        return "it is too large for git's settings, or has too long a line"
    if found["modules"] and not all(map(_SUBMODULE_LINE.fullmatch, lines)):
        return "it has a submodule setting that git may take for an attack"
    return None
