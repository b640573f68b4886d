"""What a command runs with: its arguments, the standard variables, and those that `--pass-env` adds."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath

from llmfun.environments.environment import HOME, WORKAREA, Environment
from llmfun.errors import ToolError, UsageError
from llmfun.sandbox.masking import MaskedValues

USER_NAME = "llmfun"
_EMAIL = "llmfun@example.org"


def command_argv(environment: Environment, line: str | Sequence[str]) -> list[str]:
    words = [line] if isinstance(line, str) else list(line)
    if not any(word.strip() for word in words):
        raise ToolError("The command is empty. Give a command line to run.")
    if environment.join_mode == "whitespace":
        words = [" ".join(words)]
    elif environment.join_mode == "single" and len(words) > 1:
        raise ToolError(
            f"The environment {environment.tag} takes a command as one string, not as {len(words)} parts. "
            "Send the whole command line as a single string."
        )
    return [*environment.shell, *words]


def standard_variables(root: str, home: str) -> dict[str, str]:
    """Returns the variables for a user with no passwd entry, and nobody to answer a pager or a prompt."""
    return {
        "HOME": home,
        "USER": USER_NAME,
        "LOGNAME": USER_NAME,
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "PAGER": "cat",
        "GIT_PAGER": "cat",
        "GIT_EDITOR": "true",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_AUTHOR_NAME": USER_NAME,
        "GIT_AUTHOR_EMAIL": _EMAIL,
        "GIT_COMMITTER_NAME": USER_NAME,
        "GIT_COMMITTER_EMAIL": _EMAIL,
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "safe.directory",
        "GIT_CONFIG_VALUE_0": root,
    }


def program_folders(environment: Environment, root: str, home: str) -> tuple[str, ...]:
    """Returns the folders that go first in PATH. On the host, the workarea and HOME lie elsewhere."""

    def located(folder: str) -> str:
        path = PurePosixPath(WORKAREA, folder)
        for usual, actual in ((WORKAREA, root), (HOME, home)):
            if path.is_relative_to(usual):
                return str(actual / path.relative_to(usual))
        return folder

    return (*map(located, environment.programs), *(each.programs for each in environment.package_sets))


class PassedVariables(MaskedValues):
    """The host variables that `--pass-env` names, and the masking of their values."""

    def __init__(self, names: Sequence[str]) -> None:
        self.values = {name: _value_of(name) for name in names}
        super().__init__(self.values.items())


def _value_of(name: str) -> str:
    if "=" in name:
        name = name.partition("=")[0]
        raise UsageError(f"--pass-env takes a name, not a value. Export {name}, then use --pass-env {name}.")
    if name not in os.environ:
        raise UsageError(f"--pass-env names {name}, which is not set. Export it, or leave it out.")
    return os.environ[name]


def stopping_on_failure(check: str) -> str:
    """Makes every line of a check count. By itself, a shell reports only how the last one ended."""
    reads_statuses = "$?" in check  # Such a script decides for itself.
    return f"set -e; {check}" if "\n" in check.strip() and not reads_statuses else check
