"""llmfun: a coding agent that works on a copy of your project, inside a container.

`__all__` is the whole public API. Each name is imported on first use, so that the program starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llmfun.api.sandbox import ProjectSandbox, open_sandbox
    from llmfun.api.turn import TurnResult, run_turn
    from llmfun.errors import LlmfunError, ToolError
    from llmfun.events import Check, Event, Result
    from llmfun.interactive.registry import Chat, slash_command
    from llmfun.sandbox.base import CommandResult
    from llmfun.tools.registry import Parameters, ToolContext, tool

__all__ = [
    "Chat",
    "Check",
    "CommandResult",
    "Event",
    "LlmfunError",
    "Parameters",
    "ProjectSandbox",
    "Result",
    "ToolContext",
    "ToolError",
    "TurnResult",
    "open_sandbox",
    "run_turn",
    "slash_command",
    "tool",
]
_MODULES = (
    "errors",
    "events",
    "sandbox.base",
    "tools.registry",
    "api.sandbox",
    "api.turn",
    "interactive.registry",
)


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _MODULES:
            if value := getattr(import_module(f"llmfun.{module}"), name, None):
                return value
    raise AttributeError(f"module 'llmfun' has no attribute {name!r}")
