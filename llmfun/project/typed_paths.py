"""Reads a file that the user named for the model to see. It may be a pipe, or a link that a stranger made."""

import os
from pathlib import Path

from llmfun.config.schema import Config
from llmfun.errors import UnsafeFile, UsageError
from llmfun.project.git.checkout import enclosing_checkout
from llmfun.project.secrets import Withheld
from llmfun.safefs import holds_home, lies_in, locate, names_git, typed_path


def read_typed(path: Path, limit: int, project: Path, config: Config) -> bytes:
    """Reads one byte more than `limit` at most, so that a source with no end is no trouble."""
    # It is opened by the name that was typed, since a pipe from `<(...)` has no other.
    typed = typed_path(path)
    try:
        _refuse_planted_link(typed, project, config)
        with typed.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name a text file.") from error


def _refuse_planted_link(typed: Path, project: Path, config: Config) -> None:
    """Refuses a checkout's link to what its author cannot see: a file outside it, in `.git`, or withheld."""
    links = [step for step in (typed, *typed.parents) if step.is_symlink()]
    checkouts = filter(None, map(enclosing_checkout, (project, *(link.parent for link in links))))
    for root in dict.fromkeys((project, *(Path(os.path.realpath(each.root)) for each in checkouts))):
        if holds_home(root) or not any(lies_in(root, link.parent) for link in links):
            continue
        real = locate(typed, root)
        refusal = UsageError(f"{typed} is a link to a private file. If you mean {real}, name that.")
        if names_git(str(real.relative_to(root))):
            raise refusal
        try:
            Withheld(root, config).check(typed)
        except UnsafeFile as error:
            raise refusal from error
