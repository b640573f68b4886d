"""The intervals and the test, against published values and against simulations whose truth is known."""

import random

import pytest

from llmfun.evals.reports.terminal import to_text
from llmfun.evals.results import Grade, Run, RunError
from llmfun.evals.statistics import chance_of_gap, difference, rate
from llmfun.evals.summary import CaseRuns, Evaluation

RUNS = {"+": Run(), "-": Run((Grade("check", False, "command"),)), "E": Run(error=RunError("down", 3))}


def test_single_runs_get_the_add_two_successes_and_two_failures_interval():
    found = rate([1] * 8 + [0] * 2)
    assert (found.value, found.low, found.high) == pytest.approx((0.8, 0.4776, 0.9509), abs=1e-4)


def test_a_few_cases_that_agree_are_not_taken_for_certainty():
    assert rate([1, 1, 1]).low < 0.5 and difference([1, 1, 1]).low < 0 < difference([1] * 5).low
    assert rate([]) is None and difference([]) is None


def test_one_case_gets_fishers_exact_test_and_cases_add_up():
    assert chance_of_gap([((3, 4), (1, 4))], upwards=True) == pytest.approx(34 / 70)  # The lady tasting tea.
    assert chance_of_gap([((0, 3), (3, 3))] * 2, upwards=False) == pytest.approx(2 / 20**2)
    assert chance_of_gap([((3, 3), (3, 3)), ((0, 3), (0, 3))], upwards=True) == 1


def evaluation_of(*cases):
    """Each case is its runs with the skill and its runs without, as in `++- -E-`."""
    sides = ([[RUNS[mark] for mark in side] for side in case.split()] for case in cases)
    rows = [CaseRuns(str(n), "", {"skill": one, "baseline": two}) for n, (one, two) in enumerate(sides)]
    return Evaluation("doors", "no skill", "model", None, 3, cases=rows)


@pytest.mark.parametrize(
    ("cases", "verdict"),
    [
        (["+++ ---"] * 4, "better"),
        (["--- +++"] * 4, "worse"),
        (["+++ ---"] * 3, "better-here"),
        (["--- +++"] * 2, "worse-here"),
        (["+ -"] * 5, "unclear"),
        (["+++ ---", "--- +++"] * 4, "unclear"),
        (["+++ EEE"] * 4, None),
    ],
)
def test_a_verdict_needs_both_enough_runs_and_enough_cases(cases, verdict):
    assert evaluation_of(*cases).verdict == verdict


def test_an_error_is_neither_a_pass_nor_a_failure_and_rules_out_success():
    evaluation = evaluation_of("+EE -EE", "++ ++", "EE --")
    assert (evaluation.side("skill").pass_rate.value, evaluation.gain.value) == (1, 0.5)
    assert evaluation.exit_code == 3 and "so they show no difference: 1." in to_text(evaluation)


@pytest.mark.parametrize(("cases", "repeats"), [(2, 3), (3, 10), (5, 3), (10, 10), (30, 3)])
@pytest.mark.parametrize(("ours", "theirs"), [((0.4, 0.1), (0.1, 0.1)), ((9, 1), (2, 3)), ((1, 1), (1, 1))])
def test_the_intervals_hold_the_truth_though_runs_of_a_case_go_together(cases, repeats, ours, theirs):
    """Each case's own rate is drawn from a beta distribution. With small parameters, it is near 0 or 1."""
    chance = random.Random(1)

    def shares(shape):
        rates = [chance.betavariate(*shape) for _ in range(cases)]
        return [sum(chance.random() < each for _ in range(repeats)) / repeats for each in rates]

    truth, other = (shape[0] / sum(shape) for shape in (ours, theirs))
    rates = gaps = 0
    for _ in range(400):
        one, two = shares(ours), shares(theirs)
        found, gap = rate(one), difference([a - b for a, b in zip(one, two, strict=True)])
        rates += found.low <= truth <= found.high
        gaps += gap.low <= truth - other <= gap.high
    assert min(rates, gaps) >= 0.92 * 400
