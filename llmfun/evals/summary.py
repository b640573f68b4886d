"""An evaluation's runs, and what follows from them: rates, the difference, the verdict and the exit code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from llmfun.chat import Usage
from llmfun.errors import ExitCode
from llmfun.evals.results import Arm, Grader, Run, RunError
from llmfun.evals.statistics import Estimate, Tally, chance_of_gap, difference, rate
from llmfun.skills.activity import Activity

TRIGGER_RATE = 0.5  # The standard's line between a query that triggers and one that does not.
_ALPHA = 0.05
_ROUNDING = 1e-9


def graded(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if not run.error]


def reaches(value: float | None, least: float) -> bool:
    return value is not None and value >= least - _ROUNDING


@dataclass(frozen=True)
class Gates:
    threshold: float | None = None
    min_gain: float | None = None


class Gate(NamedTuple):
    name: str
    value: float | None
    least: float

    @property
    def passed(self) -> bool:
        return reaches(self.value, self.least)


@dataclass(frozen=True)
class CaseRuns:
    name: str
    prompt: str
    runs: dict[Arm, list[Run]]

    def tally(self, arm: Arm) -> Tally:
        runs = graded(self.runs.get(arm, ()))
        return sum(run.passed for run in runs), len(runs)

    def mean(self, arm: Arm, measure: Callable[[Run], float]) -> float | None:
        runs = graded(self.runs.get(arm, ()))
        return fmean(map(measure, runs)) if runs else None

    def checks(self) -> list[tuple[str, Grader]]:
        grades = (grade for runs in self.runs.values() for run in graded(runs) for grade in run.grades)
        return list(dict.fromkeys((grade.text, grade.grader) for grade in grades))

    def failures(self, arm: Arm, check: str) -> list[str]:
        """Returns the evidence of each run that failed a check."""
        grades = (grade for run in graded(self.runs[arm]) for grade in run.grades)
        return [grade.evidence for grade in grades if grade.text == check and not grade.passed]

    @property
    def is_model_judged(self) -> bool:
        return any(grader == "model" for _, grader in self.checks())


@dataclass(frozen=True)
class QueryRuns:
    query: str
    should_trigger: bool
    runs: dict[Arm, list[Run]]

    def tally(self, arm: Arm) -> Tally:
        runs = graded(self.runs[arm])
        return sum(bool(run.loaded) for run in runs), len(runs)

    def is_right(self, arm: Arm) -> bool | None:
        """Returns None if no run has a result."""
        loads, runs = self.tally(arm)
        return (loads / runs >= TRIGGER_RATE) == self.should_trigger if runs else None


@dataclass(frozen=True)
class Side:
    """The figures of one side's prompt cases. Tokens, cost and seconds are those of an average run."""

    pass_rate: Estimate | None
    check_rate: Estimate | None
    runs: int
    errors: int
    loaded: int
    tokens: float | None
    cost: float | None
    seconds: float | None


@dataclass
class Evaluation:
    skill: str
    baseline: str | None  # Its label, or None if there is none.
    model: str
    judge: str | None
    repeats: int
    preloaded: bool = False
    limits: Gates = field(default_factory=Gates)
    cases: list[CaseRuns] = field(default_factory=list)
    queries: list[QueryRuns] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    planned: int = 0
    seconds: float = 0
    spent: float | None = None  # What `--max-cost` counted, which includes the runs that it stopped.
    stopped: RunError | None = None

    def stop(self, reason: str, exit_code: int) -> None:
        self.stopped = self.stopped or RunError(reason, exit_code)

    @property
    def arms(self) -> tuple[Arm, ...]:
        return ("skill", "baseline") if self.baseline else ("skill",)

    def label(self, arm: Arm) -> str:
        return "with the skill" if arm == "skill" else f"with {self.baseline}"

    def runs(self, *arms: Arm) -> list[Run]:
        rows = [row.runs for row in self.cases] + [row.runs for row in self.queries]
        return [run for row in rows for arm in arms or self.arms for run in row.get(arm, ())]

    def side(self, arm: Arm) -> Side:
        def means(measure: Callable[[Run], float]) -> list[float]:
            return [mean for case in self.cases if (mean := case.mean(arm, measure)) is not None]

        every = [run for case in self.cases for run in case.runs[arm]]
        runs = graded(every)
        has_cost = any(run.usage.cost is not None for run in runs)
        return Side(
            rate(means(_passed)),
            rate(means(_score)),
            len(runs),
            len(every) - len(runs),
            sum(bool(run.loaded) for run in runs),
            fmean(means(lambda run: run.usage.total_tokens)) if runs else None,
            fmean(means(lambda run: run.usage.cost or 0)) if has_cost else None,
            fmean(means(lambda run: run.seconds)) if runs else None,
        )

    @property
    def gain(self) -> Estimate | None:
        return self._difference(_passed)

    @property
    def check_gain(self) -> Estimate | None:
        return self._difference(_score)

    def _difference(self, measure: Callable[[Run], float]) -> Estimate | None:
        pairs = ((case.mean("skill", measure), case.mean("baseline", measure)) for case in self.cases)
        return difference(
            [ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None]
        )

    @property
    def p_value(self) -> float | None:
        if not (gain := self.gain):
            return None
        pairs = [(case.tally("skill"), case.tally("baseline")) for case in self.cases]
        return chance_of_gap([pair for pair in pairs if pair[0][1] and pair[1][1]], upwards=gain.value > 0)

    @property
    def verdict(self) -> str | None:
        """Returns better, worse, better-here, worse-here or unclear; or None with nothing to compare."""
        if not (gain := self.gain) or (p_value := self.p_value) is None:
            return None
        if p_value >= _ALPHA or abs(gain.value) < _ROUNDING:
            return "unclear"
        word = "better" if gain.value > 0 else "worse"
        return word if gain.low > 0 or gain.high < 0 else f"{word}-here"

    def trigger_accuracy(self, arm: Arm) -> Estimate | None:
        """The share of queries that are on the right side of `TRIGGER_RATE`."""
        answers = (query.is_right(arm) for query in self.queries if arm in query.runs)
        return rate([float(answer) for answer in answers if answer is not None])

    def activity(self, arm: Arm) -> Activity:
        return Activity.of_all([run.activity for run in self.runs(arm)])

    @property
    def usage(self) -> Usage:
        return sum((run.usage for run in self.runs()), Usage())

    @property
    def judge_usage(self) -> Usage:
        return sum((run.judge_usage for run in self.runs()), Usage())

    @property
    def cost(self) -> float | None:
        return (self.usage + self.judge_usage).cost if self.spent is None else self.spent

    def gates(self) -> Iterator[Gate]:
        if (least := self.limits.threshold) is not None:
            if self.cases:
                yield Gate("pass rate", _value(self.side("skill").pass_rate), least)
            if self.queries:
                yield Gate("share of right queries", _value(self.trigger_accuracy("skill")), least)
        if self.limits.min_gain is not None:
            yield Gate("gain in pass rate", _value(self.gain), self.limits.min_gain)

    @property
    def exit_code(self) -> int:
        """A run that has no result could have changed the outcome, so it rules out 0."""
        if error := self.stopped or next((run.error for run in self.runs() if run.error), None):
            return error.exit_code or ExitCode.FAILED
        return ExitCode.FINISHED if all(gate.passed for gate in self.gates()) else ExitCode.FAILED


def _passed(run: Run) -> float:
    return run.passed


def _score(run: Run) -> float:
    return run.score


def _value(estimate: Estimate | None) -> float | None:
    return estimate.value if estimate else None
