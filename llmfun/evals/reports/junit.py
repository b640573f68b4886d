"""An evaluation as JUnit's XML: a test for each case, each trigger query and each threshold."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from llmfun.evals.reports import wording
from llmfun.evals.results import Run
from llmfun.evals.summary import CaseRuns, Evaluation, QueryRuns, reaches
from llmfun.markup import junit_text
from llmfun.text import counted, shorten


def to_junit(evaluation: Evaluation) -> str:
    suite = Element("testsuite", name=evaluation.skill, time=f"{evaluation.seconds:.3f}")
    for case in evaluation.cases:
        _add_case(suite, case, evaluation)
    for number, query in enumerate(evaluation.queries, 1):
        _add_query(suite, query, number)
    for gate in evaluation.gates():
        test = _test(suite, "thresholds", gate.name)
        _add(test, "system-out" if gate.passed else "failure", wording.gate(gate))
    if evaluation.stopped:
        _add(_test(suite, "thresholds", "all runs are made"), "error", wording.stop(evaluation))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    (root := Element("testsuites")).append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_case(suite: Element, case: CaseRuns, evaluation: Evaluation) -> None:
    test = _test(suite, "cases", case.name, case.runs["skill"])
    judged = f" It is {wording.MODEL_JUDGED}." * case.is_model_judged
    sides = (
        f"{wording.tally(case.tally(arm), runs)} {evaluation.label(arm)}" for arm, runs in case.runs.items()
    )
    text, (passes, runs) = f"Passed {'; '.join(sides)}.{judged}", case.tally("skill")
    least = 1 if evaluation.limits.threshold is None else evaluation.limits.threshold
    every = [run for each in case.runs.values() for run in each]
    if _has_result(test, every, runs) and not reaches(passes / runs, least):
        reasons = (
            f"{check}\n{each[0]}" for check, _ in case.checks() if (each := case.failures("skill", check))
        )
        _add(test, "failure", text, "\n\n".join(reasons))
    _add(test, "system-out", text)


def _add_query(suite: Element, query: QueryRuns, number: int) -> None:
    test = _test(suite, "triggers", f"{number}: {shorten(query.query, 100)}", query.runs["skill"])
    loads, runs = query.tally("skill")
    text = f"Loaded in {loads} of {runs} runs, and it should{'' if query.should_trigger else ' not'} be."
    if _has_result(test, [run for each in query.runs.values() for run in each], runs) and not query.is_right(
        "skill"
    ):
        _add(test, "failure", text, query.query)
    _add(test, "system-out", text)


def _has_result(test: Element, runs: Sequence[Run], graded: int) -> bool:
    """Marks a test whose runs had an error, or were never made, and returns False for it."""
    if errors := [run.error.message for run in runs if run.error]:
        _add(test, "error", f"{counted(len(errors), 'run')} ended in an error.", "\n\n".join(errors))
    elif not graded:
        _add(test, "skipped", "The evaluation stopped before this.")
    return bool(graded and not errors)


def _test(suite: Element, group: str, name: str, runs: Sequence[Run] = ()) -> Element:
    seconds = f"{sum(run.seconds for run in runs):.3f}"
    return SubElement(
        suite, "testcase", classname=f"{suite.get('name')}.{group}", name=junit_text(name), time=seconds
    )


def _add(test: Element, tag: str, message: str, detail: str = "") -> None:
    attributes = {} if tag == "system-out" else {"message": junit_text(message)}
    SubElement(test, tag, attributes).text = junit_text(detail or message)
