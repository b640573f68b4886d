"""Makes the paths in a skill's instructions, which start at its own folder, work from the project's root."""

import re
from collections.abc import Collection, Mapping

from llmfun.project.paths import folders_of
from llmfun.skills.files import SkillFile

# What other clients replace with the skill's folder.
_PLACEHOLDER = re.compile(r"\{baseDir\}|\$\{(?:CLAUDE_)?SKILL_DIR\}|\$(?:CLAUDE_)?SKILL_DIR\b")
_WORD = re.compile(r"(?<![\w./~$@{}<>*-])(?:\$HOME|~)?[\w./-]{1,400}")
_STARTS_A_FILE = re.compile(r"(?:\b(?:python3?|node|bash|sh|ruby|perl|uv run) +|\]\()$")
_RUN_MODULE = re.compile(r"\bpython3? -m ([\w.]{1,200})")
_COPIED_OUT = ("assets/", "templates/", "examples/")  # Their Markdown is for the project, not for the model.


def with_full_paths(text: str, files: Collection[str], dest: str) -> str:
    """Rewrites each mention of one of the skill's files to its path under `dest`.

    A bare name such as README.md may be the project's, so it counts only in a link or as a script to run.
    """
    own = {*files, *(name.removesuffix(".py") for name in files)} | folders_of(files)
    installed = re.compile(rf".*\bskills/(?:public/)?{re.escape(dest.rpartition('/')[2])}/")

    def full_path(found: re.Match[str]) -> str:
        word = found[0].rstrip(".")
        path = installed.sub("", word, 1).removeprefix("./")
        is_clear = "/" in word.rstrip("/") or _STARTS_A_FILE.search(
            text, max(found.start() - 12, 0), found.start()
        )
        if not is_clear or path.rstrip("/") not in own or ("/" not in path.rstrip("/") and path not in files):
            return found[0]
        suffix = ".py" if path not in files and f"{path}.py" in files else ""
        return f"{dest}/{path}{suffix}{found[0][len(word) :]}"

    def module(found: re.Match[str]) -> str:
        path = found[1].replace(".", "/")
        is_own = f"{path}.py" in files or f"{path}/__main__.py" in files
        return f"PYTHONPATH={dest} {found[0]}" if is_own else found[0]

    return _PLACEHOLDER.sub(lambda _: dest, _RUN_MODULE.sub(module, _WORD.sub(full_path, text)))


def for_the_workarea(files: Mapping[str, SkillFile], dest: str) -> dict[str, SkillFile]:
    """Returns the skill's files, with full paths in the Markdown that the model reads as instructions."""

    def rewritten(file: SkillFile) -> SkillFile:
        text = with_full_paths(file.data.decode(errors="surrogateescape"), files, dest)
        return file._replace(data=text.encode(errors="surrogateescape"))

    return {
        name: rewritten(file) if name.endswith(".md") and not name.startswith(_COPIED_OUT) else file
        for name, file in files.items()
    }
