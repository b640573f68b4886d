"""An agent's configuration, and the outcome of its turn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from llmfun import logs
from llmfun.chat import SessionId
from llmfun.errors import BudgetSpent, ExitCode, LlmfunError
from llmfun.events import MAIN_AGENT, Status, Verification
from llmfun.sessions.history import History
from llmfun.tools.registry import Tool
from llmfun.workarea.base import Workarea

if TYPE_CHECKING:
    from llmfun.check.checker import Checker
    from llmfun.tools.output_schema import OutputSchema


@dataclass(frozen=True)
class AgentSpec:
    session_id: SessionId
    history: History
    workarea: Workarea
    name: str = MAIN_AGENT
    role: str = ""  # Added to the system prompt.
    system: str = ""  # Replaces the whole system prompt.
    model: str | None = None  # Default: the run's.
    tools: tuple[str, ...] | None = None  # Only these and `extra_tools`, none hidden. Default: all.
    extra_tools: tuple[Tool, ...] = ()
    services: Mapping[type, Callable[[], object]] = field(default_factory=dict)
    verify: str | None = None
    checker: "Checker | None" = None
    output: "OutputSchema | None" = None  # What the value that ends each turn must fit.
    is_tentative: bool = False  # Its work may be discarded, so its tools must change nothing elsewhere.


@dataclass(frozen=True)
class Outcome:
    status: Status
    exit_code: int
    answer: str = ""
    verify: Verification | None = None
    error: str | None = None
    output: Any = None

    @classmethod
    def of_error(cls, cause: Exception, verify: Verification | None = None) -> "Outcome":
        error = _explained(cause)
        is_failure = error.exit_code == ExitCode.FAILED
        status: Status = "budget" if isinstance(error, BudgetSpent) else "failed" if is_failure else "error"
        return cls(status, error.exit_code, verify=verify, error=str(error))


def _explained(error: Exception) -> LlmfunError:
    if isinstance(error, LlmfunError):
        return error
    if isinstance(error, OSError):
        return LlmfunError(f"{error}. Check the path, its permissions and the free disk space.")
    logs.error("An unexpected error ended the run.", exc_info=error)
    return LlmfunError(f"This is a bug in llmfun or a plugin: {error!r}. Run with -v for a trace to report.")
