"""What one run of a case or of a trigger query leaves behind."""

from dataclasses import dataclass, field
from typing import Literal

from llmfun.chat import Usage
from llmfun.errors import ExitCode
from llmfun.skills.activity import Activity

Arm = Literal["skill", "baseline"]
Grader = Literal["command", "model"]


@dataclass(frozen=True)
class Grade:
    text: str  # The command or the expectation.
    passed: bool
    grader: Grader
    evidence: str = ""


@dataclass(frozen=True)
class Output:
    """A file that a run added or changed. It has no data if it was too large to keep."""

    path: str
    data: bytes | None

    @property
    def text(self) -> str | None:
        """The file's text, or None if it is binary or was not kept."""
        try:
            return None if self.data is None or b"\0" in self.data else self.data.decode()
        except UnicodeDecodeError:
            return None


@dataclass(frozen=True)
class RunError:
    """Why a run has no result. It counts neither for nor against the skill."""

    message: str
    exit_code: int = ExitCode.FAILED


@dataclass(frozen=True)
class Run:
    grades: tuple[Grade, ...] = ()
    error: RunError | None = None
    loaded: bool | None = None  # None if no model was asked.
    could_load: bool = True  # False in small-model mode, which offers no skills.
    answer: str = ""
    transcript: str = ""
    outputs: tuple[Output, ...] = ()
    activity: Activity = field(default_factory=Activity)
    usage: Usage = field(default_factory=Usage)
    judge_usage: Usage = field(default_factory=Usage)
    steps: int = 0
    seconds: float = 0  # The agent's or the script's own, without setup and grading.

    @property
    def passed(self) -> bool:
        return not self.error and all(grade.passed for grade in self.grades)

    @property
    def score(self) -> float:
        """The share of its checks that passed."""
        return sum(grade.passed for grade in self.grades) / len(self.grades) if self.grades else 1
