"""Makes the paths in a skill's instructions, which start at its own folder, work from the project's root."""

import re
from collections.abc import Collection, Mapping

from llmfun.project.paths import folders_of
from llmfun.skills.files import SkillFile

# What other clients replace with the skill's folder.
_PLACEHOLDER = re.compile(r"\{baseDir\}|\$\{(?:CLAUDE_)?SKILL_DIR\}|\$(?:CLAUDE_)?SKILL_DIR\b")
_PATH = re.compile(r"(?<![\w./~$@{}<>*-])(?:\$HOME|~)?[\w-]{0,200}+[./][\w./-]{1,400}")
_STARTS_A_FILE = re.compile(r"(?:\b(?:python3?|node|bash|sh|ruby|perl|uv run) +|\]\()$")
_RUN_MODULE = re.compile(r"\bpython3? -m ([\w.]{1,200})")
_COPIED_OUT = ("assets/", "templates/", "examples/")  # Their Markdown is for the project, not for the model.
MAX_REWRITTEN_BYTES = 2 << 20  # Of all of one skill's Markdown.


class FullPaths:
    """Rewrites each mention of one of a skill's files to its path under `dest`.

    A bare name such as README.md may be the project's, so it counts only in a link or as a script to run.
    """

    def __init__(self, files: Collection[str], dest: str) -> None:
        self._files, self._dest = files, dest
        self._nested = {name for name in (*files, *folders_of(files)) if "/" in name}
        self._installed = re.compile(rf"^.*\bskills/(?:public/)?{re.escape(dest.rpartition('/')[2])}/")

    def in_text(self, text: str) -> str:
        text = _RUN_MODULE.sub(self._module, _PATH.sub(self._path, text))
        return _PLACEHOLDER.sub(lambda _: self._dest, text)

    def _path(self, found: re.Match[str]) -> str:
        word = found[0].rstrip(".")
        path = self._installed.sub("", word).removeprefix("./")
        is_own: object
        if path in self._files:
            is_own = "/" in word or _STARTS_A_FILE.search(
                found.string, max(found.start() - 12, 0), found.start()
            )
        else:
            path += ".py" * (f"{path}.py" in self._nested)
            is_own = path.rstrip("/") in self._nested
        return f"{self._dest}/{path}{found[0][len(word) :]}" if is_own else found[0]

    def _module(self, found: re.Match[str]) -> str:
        path = found[1].replace(".", "/")
        is_own = f"{path}.py" in self._files or f"{path}/__main__.py" in self._files
        return f"PYTHONPATH={self._dest} {found[0]}" if is_own else found[0]


def for_the_workarea(files: Mapping[str, SkillFile], dest: str) -> dict[str, SkillFile]:
    """Returns the skill's files, with full paths in the Markdown that the model reads as instructions."""
    copy, paths, room = dict(files), FullPaths(files, dest), MAX_REWRITTEN_BYTES
    for name, file in files.items():
        if name.endswith(".md") and not name.startswith(_COPIED_OUT) and len(file.data) <= room:
            room -= len(file.data)
            text = paths.in_text(file.data.decode(errors="surrogateescape"))
            copy[name] = file._replace(data=text.encode(errors="surrogateescape"))
    return copy
