"""Decides which changes a proposal may not hold. A pushed branch can run in CI before anyone has read it."""

import re
from collections.abc import Callable

from llmfun.changes.reviewing.callouts import call_out
from llmfun.changes.snapshot import EXECUTABLE, FILE, Edit, TreeEntry
from llmfun.ci.forges.base import FileChange
from llmfun.project.git.trees import GitEntry
from llmfun.project.instruction_files import is_instruction_file
from llmfun.project.paths import flaw
from llmfun.project.patterns import Patterns
from llmfun.safefs import fold

RUN_BY_CI = "CI runs it"  # `call_out` gives this reason too.
# These matter on a forge. `call_out` has those that also matter on a developer's machine.
_BY_NAME = {
    "it decides who must approve": "CODEOWNERS /OWNERS /OWNERS_ALIASES .mergify.y*ml .pullapprove.yml",
    RUN_BY_CI: """
        action.y*ml *.gitlab-ci.y*ml .gitlab-ci* Jenkinsfile* *.jenkinsfile azure-pipelines* .azure-pipelines
        appveyor.yml .appveyor.yml .cirrus.* cloudbuild.y*ml buildspec.y*ml .semaphore .tekton .teamcity
        .drone.* .builds .build.yml .readthedocs.y*ml netlify.toml vercel.json""",
    "the forge or one of its bots obeys it": ".github renovate.json* .renovaterc*",
}
_PATTERNS = {reason: Patterns(fold(names).split()) for reason, names in _BY_NAME.items()}
_KINDS = {0o100644: FILE, 0o100755: EXECUTABLE}
_DROPPED_BY_WINDOWS = re.compile(r"(?<=[^/. ])[. ]+(?=/|\Z)")


def called_out_by_name(path: str) -> str | None:
    """Returns why no change to this path is published, or None."""
    if not path.isprintable() or "\\" in path:
        return "its name has a backslash, or a character that cannot be seen"
    if problem := flaw(path):
        return problem
    name = _DROPPED_BY_WINDOWS.sub("", path)
    if is_instruction_file(name):
        return "it instructs coding agents"
    listed = (reason for reason, patterns in _PATTERNS.items() if patterns.covers(fold(name)))
    return call_out(name, Edit(None, None), bytes) or next(listed, None)


def called_out_by_content(change: FileChange, fetch: Callable[[str], bytes]) -> str | None:
    """As above, for a regular file. `fetch` returns a blob of the repository by its id."""

    def read(digest: bytes) -> bytes:
        return change.content if change.new and digest.hex() == change.new.name else fetch(digest.hex())

    name = _DROPPED_BY_WINDOWS.sub("", change.path)
    return call_out(name, Edit(_entry(change.old), _entry(change.new)), read)


def _entry(entry: GitEntry | None) -> TreeEntry | None:
    return entry and TreeEntry(_KINDS.get(entry.mode, FILE), bytes.fromhex(entry.name))
