"""The error tree, sorted by who can act on the error, and the exit code of each branch."""

from enum import IntEnum


class ExitCode(IntEnum):
    FINISHED = 0
    FAILED = 1
    USAGE = 2
    MODEL = 3
    SANDBOX = 4
    BUDGET = 5
    REFUSED = 6
    INTERRUPTED = 130
    TERMINATED = 143


class LlmfunError(Exception):
    """An expected failure. Its message says what failed, why, and what to do next."""

    exit_code = ExitCode.FAILED


class UsageError(LlmfunError):
    """The user asked for something that cannot be done as asked."""

    exit_code = ExitCode.USAGE


class ConfigError(UsageError):
    """A file or variable that the user wrote is wrong."""


class ModelError(LlmfunError):
    """The model gave no usable reply, after every retry."""

    exit_code = ExitCode.MODEL


class ContextOverflow(ModelError):
    """The request exceeds the model's window. `window` is its size in tokens, if the server gave it."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class SandboxError(LlmfunError):
    """No sandbox could be started."""

    exit_code = ExitCode.SANDBOX


class BudgetSpent(LlmfunError):
    """The run used up its steps, tokens or time."""

    exit_code = ExitCode.BUDGET


class ApplyRefused(LlmfunError):
    """Nothing was written to the project, because writing was not safe."""

    exit_code = ExitCode.REFUSED


class StoreError(LlmfunError):
    """One of llmfun's own stores cannot be read or written."""


class UnsafeFile(LlmfunError):
    """A project file is too large, is not a regular file, or lies outside the project."""


class ToolError(LlmfunError):
    """A tool call failed. The message goes to the model, and spells out the recovery."""


class WorkerLost(ToolError):
    """The worker died or broke the protocol during a call. The next call gets a new container."""
