"""What a human gate asks of a front end."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class ApprovalRequest:
    node: str
    text: str
    details: str  # The outputs before the gate and the run's diff: pass it through `printable`.


@dataclass(frozen=True)
class Approval:
    approved: bool
    feedback: str = ""


Approve = Callable[[ApprovalRequest], Awaitable[Approval]]
