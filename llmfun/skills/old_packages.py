"""Finds the packages that an earlier llmfun cached for a script, so that it still runs with no network."""

import hashlib
import posixpath
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from llmfun.skills.dependencies import Dependencies
from llmfun.skills.files import SkillFile

_KEPT_SECONDS = 180 * 24 * 3600


def old_key(declared: Dependencies, files: Mapping[str, SkillFile], image_id: str) -> str:
    arguments, folder, digest = ("--", *(each.value for each in declared.packages)), ".", ""
    if declared.manifest:
        named = sorted(name for name in files if name.endswith((".txt", ".whl", ".tar.gz")))
        arguments, folder = ("-r", "requirements.txt"), posixpath.dirname(declared.manifest) or "."
        digest = _digest(ascii([(name, hashlib.sha256(files[name].data).digest()) for name in named]))
    fields = f"pip_arguments={arguments!a}, folder={folder!a}, digest={digest!a}"
    return _digest(f"({image_id!a}, Dependencies({fields}))")


def old_name(skill_file: Path, key: str) -> str:
    """Returns the folder under HOME that the result unpacks to."""
    return f".skill-packages-{_digest(ascii((skill_file, key)))}"


def take_over(skill_file: Path, folder: Path) -> None:
    """Moves a skill's old results to its `folder`, and removes other skills' that are long unused."""
    for old in folder.parent.glob("[0-9a-f]" * 20):
        with suppress(FileNotFoundError):  # Another run is doing the same.
            if old.name == _digest(ascii(skill_file)):
                folder.mkdir(mode=0o700, exist_ok=True)
                for blob in old.glob("*.blob"):
                    blob.replace(folder / blob.name)
            if all(time.time() - blob.stat().st_mtime > _KEPT_SECONDS for blob in old.glob("*.blob")):
                shutil.rmtree(old, ignore_errors=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]
