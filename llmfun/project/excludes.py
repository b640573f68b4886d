"""Reads the ignore file that git's `core.excludesFile` names, wherever the setting comes from."""

import os
from pathlib import Path

from llmfun import logs
from llmfun.errors import UnsafeFile, UsageError
from llmfun.project.git.checkout import Checkout
from llmfun.project.git.config import GitConfig, user_git_folder
from llmfun.project.paths import shown
from llmfun.safefs import read_regular

_KEY = "core.excludesFile"


def excludes_file(checkout: Checkout | None, config: GitConfig, *, any_name: bool = False) -> bytes:
    """Returns the bytes of the excludes file that is in force, or b"" if there is none.

    A repository can name any file on the host, and the agent can learn the lines that apply in a workarea.
    So without `any_name`, the repository's choice counts only if its name says that it is an ignore file.
    """
    folder = checkout.root if checkout else Path.home()
    own = _located(folder, config.trusted().get(_KEY, str(user_git_folder() / "ignore")))
    setting = config.find(_KEY)
    file = _located(folder, setting.value) if setting else own
    if not any_name and file != own and os.path.isfile(file) and not _is_named_for_ignoring(file):
        logs.warning_once(
            f"The repository's core.excludesFile, {shown(str(file))}, keeps files out of the workarea, but "
            "does not cover those that the agent makes. For that, put `ignore` or `exclude` in its name."
        )
        file = own
    return read_ignore_file(file)


def read_ignore_file(file: Path) -> bytes:
    """Reads an ignore file. As in git, one that is a link counts as empty."""
    if os.path.islink(file) or not os.path.isfile(file):
        return b""
    try:
        return read_regular(file)
    except (OSError, UnsafeFile) as error:
        raise UsageError(
            f"Cannot tell which files are ignored: {error} Fix or remove {shown(str(file))}."
        ) from error


def _located(folder: Path, named: str) -> Path:
    return Path(os.path.realpath(folder / os.path.expanduser(named)))


def _is_named_for_ignoring(file: Path) -> bool:
    return any(word in file.name.lower() for word in ("ignore", "exclude"))
