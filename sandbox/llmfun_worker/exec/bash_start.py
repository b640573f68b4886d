"""Spares the toolbox's bash the files that it reads from the image as it starts, which is slow on FUSE.

Two variables tell it where else its locale lies, and what it would look up in /etc/passwd. A prefix to the
command line takes them back, so no program gets them.
"""

import os
import pwd
import re
from collections.abc import Collection
from functools import cache

from llmfun_worker.protocol import TOOLBOX
from llmfun_worker.runtime.supervisor import Supervisor

_LOCALES = f"{TOOLBOX}/locale"
# With `;` in place of `&&`, bash would no longer let the last program of `a && b` take its place.
_PREFIX = "unset LOCPATH && export -n SHELL && "
# A line would send the prefix to the background with its first command, or could tell that it is there.
_MINDS_A_PREFIX = re.compile(r"\A(?![\w./])|(?<![&>|])&(?![&>])|\\[&>|]&|\$\{?_|BASH_|PIPESTATUS")
_CHOSEN = re.compile(r"LC_|(LOCPATH|SHELL)\Z")


def head_start(line: str, supervisor: Supervisor, own: Collection[str]) -> tuple[dict[str, str], str]:
    """Returns the variables and the prefix for a line, or none where they could change what it does.

    `own` names the variables that the command gets beside the supervisor's.
    """
    if _MINDS_A_PREFIX.search(line) or not supervisor.runs_from_toolbox("bash"):
        return {}, ""
    # With LOCPATH set, glibc would not look for another locale in the image's archive.
    is_usual = supervisor.variables.get("LANG") == "C.UTF-8" and "LANG" not in own
    is_usual = is_usual and not any(map(_CHOSEN.match, (*own, *supervisor.variables)))
    return (dict(_variables()), _PREFIX) if is_usual and _variables() else ({}, "")


@cache
def _variables() -> dict[str, str]:
    """Returns none unless both the image and the toolbox have the locale."""
    if not all(map(os.path.isdir, ("/usr/lib/locale/C.utf8", f"{_LOCALES}/C.UTF-8"))):
        return {}
    try:
        shell = pwd.getpwuid(os.getuid()).pw_shell
    except KeyError:
        shell = ""
    return {"LOCPATH": _LOCALES, "SHELL": shell or "/bin/sh"}
