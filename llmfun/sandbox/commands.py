"""How a command line becomes a process: its arguments, and the variables that it runs with."""

from collections.abc import Sequence

from llmfun.environments.environment import Environment
from llmfun.errors import ToolError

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
    """The user has no passwd entry, and nobody is there to answer a pager, an editor or a prompt."""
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
