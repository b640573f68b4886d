"""The table of commands, and the order in which the parser expects a line: the command, then its flags."""

from collections.abc import Sequence

# Each command has a module of the same name in commands/, and a run imports only that one. The module holds
# a function of the same name, or for a group of subcommands, a Typer `app`.
COMMANDS = (
    *("agent", "diff", "apply", "discard", "undo", "shell", "cp", "exec", "setup", "check", "review"),
    *("publish", "sessions", "pipeline", "batch", "mcp", "config", "images", "rag", "skills"),
    *("tool_metrics", "prune", "doctor", "help"),
)
GROUPS = {"sessions", "pipeline", "config", "images", "rag", "skills"}
_SHARED_WITH_VALUE = {"-w", "--workarea", "-c", "--config"}
_SHARED_SWITCHES = {"-v", "--verbose", "--trusted-config", "--no-cwd-config"}
_PROGRAM_FLAGS = {"-h", "--help", "--version", "--install-completion", "--show-completion"}


def split_shared(arguments: Sequence[str]) -> tuple[int, list[str]]:
    """Returns how many words the leading shared flags take, with their values, and the words after them."""
    index = 0
    while index < len(arguments) and arguments[index].split("=")[0] in _SHARED_WITH_VALUE | _SHARED_SWITCHES:
        index += 2 if arguments[index] in _SHARED_WITH_VALUE else 1
    return index, list(arguments[index:])


def command_first(arguments: Sequence[str]) -> list[str]:
    """Puts `agent` first if no command is named, and moves shared flags from before a command to after it."""
    shared, rest = split_shared(arguments)
    if not rest or (rest[0].startswith("-") and rest[0] not in _PROGRAM_FLAGS):
        return ["agent", *arguments]
    if rest[0] == "help":
        return rest
    if rest[0] not in COMMANDS:
        return [*rest, *arguments[:shared]]
    words = 2 if rest[0] in GROUPS and rest[1:] and not rest[1].startswith("-") else 1
    return [*rest[:words], *arguments[:shared], *rest[words:]]
