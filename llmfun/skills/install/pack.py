"""Packs a skill as a zip archive that other clients take, and that is the same on every machine."""

import io
import re
import stat
import zipfile
from dataclasses import dataclass
from pathlib import Path

from llmfun.config.schema import Config
from llmfun.errors import LlmfunError, UsageError
from llmfun.project.excludes import read_ignore_file
from llmfun.project.ignore import IgnoreRules
from llmfun.project.paths import listed, shown
from llmfun.project.secrets import Withheld
from llmfun.safefs import lies_in
from llmfun.skills.files import case_files
from llmfun.skills.install.fetch import guarded_folder
from llmfun.skills.install.hashes import Files
from llmfun.skills.install.tree import Tree
from llmfun.skills.skill import SKILL_FILE, Skill, is_skill_file, parse_skill, read_skill_text
from llmfun.skills.validation import validate

_JUNK = re.compile(
    r"(?:^|/)(?:\._[^/]*|[^/]*(?:~|\.sw[op]|\.orig|\.rej|\.bak)|Thumbs\.db|desktop\.ini)$"
    # Only at the top, since a template further in may need them.
    r"|^(?:\.gitignore|\.gitattributes|\.(?:idea|vscode|github|llmfun)/|[^/]*\.skill)$"
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s|\\n)+[A-Za-z0-9+/]{40}")


@dataclass(frozen=True)
class Package:
    name: str
    data: bytes
    files: tuple[str, ...]
    notes: tuple[str, ...]


def pack(folder: Path, project: Path, config: Config, output: Path | None = None) -> Package:
    """Validates and packs a skill. `output` is where the archive will go, which may be in the skill."""
    verdict = validate(folder, project)
    if verdict.errors:
        raise LlmfunError(
            "\n  ".join([f"{folder} is not a valid skill, so it was not packed.", *verdict.errors])
        )
    own = SKILL_FILE if (folder / SKILL_FILE).exists() else "skill.md"
    skill = parse_skill(read_skill_text(folder / own, folder), folder / own, "project", folder)
    rules = IgnoreRules(folder, config.workarea_config, lambda name: read_ignore_file(folder / name))
    tests = {"evals/", *(f"tests/{path.parent.name}/" for path in case_files(skill))}

    def leaves_out(path: str) -> str | None:
        if path in tests:
            return "it tests the skill."
        if _JUNK.search(path) or folder / path == output:
            return "it is no part of the skill."
        return "it is ignored." if rules.matches(path) else None

    withheld = Withheld(project, config) if lies_in(project, folder) else None
    try:
        contents = Tree(guarded_folder(folder, withheld)).contents("", leaves_out)
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if own not in contents.files:
        raise UsageError(f"{folder / own} cannot be packed: {contents.left_out[own]}")
    if keys := [path for path, file in contents.files.items() if _PRIVATE_KEY.search(file.data)]:
        raise LlmfunError(f"{folder} was not packed, as there is a private key in {listed(keys)}. Remove it.")
    files = {SKILL_FILE if path == own else path: file for path, file in contents.files.items()}
    notes = [f"{shown(path)} was left out: {reason}" for path, reason in sorted(contents.left_out.items())]
    notes += [*verdict.advice, *_advice(skill, files)]
    return Package(skill.name, _zipped(skill.name, files), tuple(sorted(files)), tuple(notes))


def _advice(skill: Skill, files: Files) -> list[str]:
    advice = []
    if "<" in skill.description or ">" in skill.description:
        advice.append("The description has < or > in it, which Anthropic's validator refuses.")
    if inner := [path for path in files if path != SKILL_FILE and is_skill_file(path.rpartition("/")[2])]:
        advice.append(f"Some clients take {listed(inner)} for another skill. Rename it.")
    return advice


def _zipped(name: str, files: Files) -> bytes:
    """Stores the files uncompressed, since each build of zlib may compress them in its own way."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, file in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{name}/{path}")  # Dated 1980, the earliest that a zip file can say.
            entry.external_attr = (stat.S_IFREG | (0o755 if file.executable else 0o644)) << 16
            archive.writestr(entry, file.data)
    return buffer.getvalue()
