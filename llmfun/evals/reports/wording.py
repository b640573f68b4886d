"""The tables and sentences that the terminal and the HTML page share. They are plain, unescaped text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from llmfun.evals.results import Arm, Run
from llmfun.evals.statistics import Estimate, Tally
from llmfun.evals.summary import CaseRuns, Evaluation, Gate, Side, graded
from llmfun.project.paths import listed
from llmfun.text import counted, shorten

Table = list[list[str]]  # The first row has the headings.
MODEL_JUDGED = "model-judged"
_VERDICTS = {
    "better": "The skill does better than {baseline}.",
    "worse": "The skill does worse than {baseline}.",
    "better-here": "The skill does better than {baseline} on these cases. They are too few to say more.",
    "worse-here": "The skill does worse than {baseline} on these cases. They are too few to say more.",
    "unclear": "Chance could explain any gap between the pass rates. More cases or repeats would tell more.",
}


def heading(evaluation: Evaluation) -> str:
    sizes = [counted(len(evaluation.cases), "case")] if evaluation.cases else []
    sizes += (
        [counted(len(evaluation.queries), "trigger query", "trigger queries")] if evaluation.queries else []
    )
    runs = counted(evaluation.repeats, "run")
    preloaded = " The skill was put in the prompt." * evaluation.preloaded
    return f"{' and '.join(sizes)}, {runs} each, with {evaluation.model}.{preloaded}"


def verdict(evaluation: Evaluation) -> str:
    if not evaluation.verdict or (p_value := evaluation.p_value) is None:
        return ""
    chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    sentence = _VERDICTS[evaluation.verdict].format(baseline=evaluation.baseline)
    return f"{sentence} (On these cases, {chance}.)"


def column(evaluation: Evaluation, arm: Arm) -> str:
    return "W" + evaluation.label(arm)[1:]


def totals(evaluation: Evaluation) -> Table:
    sides = [evaluation.side(arm) for arm in evaluation.arms]
    rows = [
        ["", *(column(evaluation, arm) for arm in evaluation.arms), "Difference"],
        ["Runs that pass", *(percent(side.pass_rate) for side in sides), _points(evaluation.gain)],
        ["Checks that pass", *(percent(side.check_rate) for side in sides), _points(evaluation.check_gain)],
        ["Skill loaded", *(f"{side.loaded}/{side.runs}" for side in sides), ""],
        _averages("Tokens a run", sides, lambda side: side.tokens, ",.0f"),
        _averages("Seconds a run", sides, lambda side: side.seconds, ",.1f"),
    ]
    if any(side.cost is not None for side in sides):
        rows.append(_averages("USD a run", sides, lambda side: side.cost, ",.4f"))
    return rows if evaluation.baseline else [row[:-1] for row in rows]


def _averages(name: str, sides: Sequence[Side], pick: Callable[[Side], float | None], form: str) -> list[str]:
    values = [pick(side) for side in sides]
    gap = "" if values[0] is None or values[-1] is None else format(values[0] - values[-1], f"+z{form}")
    return [name, *("-" if value is None else format(value, form) for value in values), gap]


def cases(evaluation: Evaluation) -> Table:
    rows = [["Case", *(column(evaluation, arm) for arm in evaluation.arms), "Skill loaded", "Graded by"]]
    for case in evaluation.cases:
        runs, graders = graded(case.runs["skill"]), {grader for _, grader in case.checks()}
        tallies = (tally(case.tally(arm), case.runs[arm]) for arm in evaluation.arms)
        names = ", ".join(MODEL_JUDGED if grader == "model" else "commands" for grader in sorted(graders))
        rows.append([case.name, *tallies, f"{sum(bool(run.loaded) for run in runs)}/{len(runs)}", names])
    return rows


def queries(evaluation: Evaluation) -> Table:
    arms = list(evaluation.queries[0].runs)
    rows = [["Query", "Should load", *(f"Loaded {evaluation.label(arm)}" for arm in arms)]]
    for query in evaluation.queries:
        marks = {True: " (right)", False: " (WRONG)", None: ""}
        cells = (tally(query.tally(arm), query.runs[arm], marks[query.is_right(arm)]) for arm in arms)
        rows.append([query.query, "yes" if query.should_trigger else "no", *cells])
    return [
        *rows,
        ["Queries that are right", "", *(percent(evaluation.trigger_accuracy(arm)) for arm in arms)],
    ]


def tally(result: Tally, runs: Sequence[Run], mark: str = "") -> str:
    errors = len(runs) - result[1]
    return f"{result[0]}/{result[1]}{mark}" + (f", {counted(errors, 'error')}" if errors else "")


def percent(estimate: Estimate | None) -> str:
    return f"{estimate.value:.0%} ({estimate.low:.0%} to {estimate.high:.0%})" if estimate else "-"


def _points(estimate: Estimate | None) -> str:
    if not estimate:
        return "-"
    return f"{100 * estimate.value:+z.0f} points ({100 * estimate.low:+z.0f} to {100 * estimate.high:+z.0f})"


def gate(each: Gate) -> str:
    if each.value is None:
        return f"The {each.name} is not known, and {each.least:.1%} is required."
    relation = "meets" if each.passed else "is below"
    return f"The {each.name} is {each.value:.1%}, which {relation} the required {each.least:.1%}."


def stop(evaluation: Evaluation) -> str:
    if not evaluation.stopped:
        return ""
    done = f"{len(evaluation.runs()):,} of {counted(evaluation.planned, 'run')}"
    return f"The evaluation stopped after {done}, as {evaluation.stopped.message}."


def _always_passes(case: CaseRuns) -> bool:
    return all(0 < passes == runs for passes, runs in map(case.tally, case.runs))


def notes(evaluation: Evaluation) -> Iterator[str]:
    """Yields what a reader needs in order to weigh the figures."""
    yield "Each range is a 95% interval, in which a case counts once however often it ran."
    side = evaluation.side("skill")
    if side.loaded < side.runs:
        yield (
            f"The skill was not loaded in {side.runs - side.loaded} of its {counted(side.runs, 'run')}. They "
            "count all the same. --preload measures its instructions apart from its description."
        )
    if easy := [case.name for case in evaluation.cases if evaluation.baseline and _always_passes(case)]:
        yield f"These cases pass in every run on both sides, so they show no difference: {listed(easy)}."
    judged = [case for case in evaluation.cases if case.is_model_judged]
    if judged:
        own = ", which also did the work" * (evaluation.judge == evaluation.model)
        yield f"Expectations are {MODEL_JUDGED}, by {evaluation.judge}{own}. No interval covers its mistakes."
    if any(
        file.text is None
        for case in judged
        for runs in case.runs.values()
        for run in runs
        for file in run.outputs
    ):
        yield "The judge saw only the names of binary and very large files. Grade those with a `check`."
    errors = Counter(shorten(run.error.message, 300) for run in evaluation.runs() if run.error)
    for message, number in errors.most_common(5):
        yield f"Left out of the rates, {counted(number, 'run')} with this error: {message}"
    yield from evaluation.notes
    judge = f", and the judge {tokens:,}" if (tokens := evaluation.judge_usage.total_tokens) else ""
    cost = "" if evaluation.cost is None else f", for ${evaluation.cost:.4f}"
    used = evaluation.usage.total_tokens
    yield f"The agent used {used:,} tokens{judge}{cost}, in {evaluation.seconds:,.1f} s."
