"""An evaluation as JSON. Within one version, keys are only ever added."""

from dataclasses import asdict
from typing import Any

from llmfun.evals.results import Arm, Run
from llmfun.evals.statistics import Estimate
from llmfun.evals.summary import CaseRuns, Evaluation, QueryRuns
from llmfun.events import usage_json
from llmfun.text import cut_middle

VERSION = 1
_FILE_TEXT_BYTES = 100_000

Json = dict[str, Any]


def to_json(evaluation: Evaluation) -> Json:
    return {
        "version": VERSION,
        "skill": evaluation.skill,
        "baseline": evaluation.baseline,
        "model": evaluation.model,
        "judge": evaluation.judge,
        "repeats": evaluation.repeats,
        "preloaded": evaluation.preloaded,
        "exitCode": int(evaluation.exit_code),
        "stopped": evaluation.stopped and evaluation.stopped.message,
        "plannedRuns": evaluation.planned,
        "finishedRuns": len(evaluation.runs()),
        "seconds": evaluation.seconds,
        "cost": evaluation.cost,
        "usage": usage_json(evaluation.usage),
        "judgeUsage": usage_json(evaluation.judge_usage),
        "verdict": evaluation.verdict,
        "difference": {
            "passRate": _estimate(evaluation.gain),
            "checkRate": _estimate(evaluation.check_gain),
            "pValue": evaluation.p_value,
        },
        "sides": {arm: _side(evaluation, arm) for arm in evaluation.arms},
        "gates": [{**gate._asdict(), "passed": gate.passed} for gate in evaluation.gates()],
        "notes": evaluation.notes,
        "cases": list(map(_case, evaluation.cases)),
        "triggers": list(map(_query, evaluation.queries)),
    }


def _side(evaluation: Evaluation, arm: Arm) -> Json:
    side = evaluation.side(arm)
    return {
        "passRate": _estimate(side.pass_rate),
        "checkRate": _estimate(side.check_rate),
        "runs": side.runs,
        "errors": side.errors,
        "loaded": side.loaded,
        "meanTokens": side.tokens,
        "meanCost": side.cost,
        "meanSeconds": side.seconds,
        "triggerAccuracy": _estimate(evaluation.trigger_accuracy(arm)),
        "activity": evaluation.activity(arm).to_json(),
    }


def _case(case: CaseRuns) -> Json:
    sides = {
        arm: {"passRate": case.mean(arm, lambda run: run.passed), "runs": list(map(_graded_run, runs))}
        for arm, runs in case.runs.items()
    }
    return {"name": case.name, "prompt": case.prompt, "modelJudged": case.is_model_judged, "sides": sides}


def _query(query: QueryRuns) -> Json:
    sides = {}
    for arm, runs in query.runs.items():
        loads, total = query.tally(arm)
        rate = loads / total if total else None
        sides[arm] = {"triggerRate": rate, "right": query.is_right(arm), "runs": list(map(_run, runs))}
    return {"query": query.query, "shouldTrigger": query.should_trigger, "sides": sides}


def _graded_run(run: Run) -> Json:
    return {
        "passed": None if run.error else run.passed,
        "grades": list(map(asdict, run.grades)),
        **_run(run),
        "judgeUsage": usage_json(run.judge_usage),
        "outputs": {
            file.path: (text := file.text) and cut_middle(text, _FILE_TEXT_BYTES) for file in run.outputs
        },
    }


def _run(run: Run) -> Json:
    return {
        "error": run.error and run.error.message,
        "loaded": run.loaded,
        "steps": run.steps,
        "seconds": run.seconds,
        "usage": usage_json(run.usage),
        "answer": run.answer,
        "transcript": run.transcript,
        "activity": run.activity.to_json(),
    }


def _estimate(estimate: Estimate | None) -> Json | None:
    return asdict(estimate) if estimate else None
