"""`skills test`: runs each of a skill's own cases once, and says why one fails."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from llmfun.errors import UsageError
from llmfun.evals.bench import Benches
from llmfun.evals.results import Grade, Run, RunError
from llmfun.evals.run import Runner
from llmfun.skills.cases import LoadedCase, load_case
from llmfun.skills.skill import Skill


@dataclass(frozen=True)
class CaseResult:
    skill: str
    case: str
    seconds: float
    run: Run

    @property
    def failure(self) -> str | None:
        if self.run.error:
            return self.run.error.message
        return "\n".join(_reason(grade) for grade in self.run.grades if not grade.passed) or None

    @property
    def is_model_judged(self) -> bool:
        return any(grade.grader == "model" for grade in self.run.grades)

    def to_json(self) -> dict[str, object]:
        return {
            "skill": self.skill,
            "case": self.case,
            "seconds": self.seconds,
            "failure": self.failure,
            "passed": self.failure is None,
            "loaded": self.run.loaded,
            "modelJudged": self.is_model_judged,
            "activity": self.run.activity.to_json(),
        }


async def run_test(benches: Benches, skill: Skill, file: Path, judge_model: str | None) -> CaseResult:
    """Runs one case. Its own errors give a failed result; general ones, such as no Docker, are raised."""
    start = time.monotonic()
    try:
        case = load_case(skill, file, benches.invocation.config)
        run = await Runner.of(benches, skill, judge_model).run_case(case)
        if failure := _wrong_loading(case, run):
            loading = Grade("The skill is loaded as expected", False, "command", failure)
            run = replace(run, grades=(loading, *run.grades))
    except UsageError as error:
        run = Run(error=RunError(str(error)))
    return CaseResult(skill.name, file.parent.name, time.monotonic() - start, run)


def _wrong_loading(case: LoadedCase, run: Run) -> str | None:
    if case.spec.script or case.spec.loads_skill in ("any", run.loaded):
        return None
    if run.loaded:
        return "The agent loaded the skill, and the case says `loadsSkill: false`."
    advice = "Make its description fit the task."
    if not run.could_load:
        advice = (
            "Small-model mode offers no skills: set agent.smallModel to off, or use `skills eval --preload`."
        )
    return (
        f"The agent never loaded the skill, so the case shows nothing about it. {advice} "
        "If the case is meant to pass without the skill, give it `loadsSkill: false` or `loadsSkill: any`."
    )


def _reason(grade: Grade) -> str:
    if grade.grader == "command":
        return grade.evidence
    return f"The judge model found this unmet: {grade.text}\n{grade.evidence}".rstrip()
