"""Rates and differences with 95% intervals. Runs of one case go together, so each case counts once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, pstdev

import numpy as np

_Z = NormalDist().inv_cdf(0.975)

Tally = tuple[int, int]  # Passes, and runs.


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def rate(shares: Sequence[float]) -> Estimate | None:
    """Returns the mean of the cases' shares. For shares of 0 and 1, the interval is Agresti and Coull's."""
    return _estimate(shares, (0, 0, 1, 1), least=0)


def difference(changes: Sequence[float]) -> Estimate | None:
    """Returns the mean change of the same cases. For single runs, the interval is Bonett and Price's."""
    return _estimate(changes, (-1, 1), least=-1)


def _estimate(values: Sequence[float], padding: Sequence[float], least: float) -> Estimate | None:
    """The padding stands for cases that were not tried, so that a few which agree do not look certain."""
    if not values:
        return None
    value, padded = fmean(values), [*values, *padding]
    centre, margin = fmean(padded), _Z * pstdev(padded) / math.sqrt(len(padded))
    return Estimate(value, min(max(centre - margin, least), value), max(min(centre + margin, 1), value))


def chance_of_gap(pairs: Sequence[tuple[Tally, Tally]], *, upwards: bool) -> float:
    """Returns the two-sided p-value for "on these very cases, the two sides do equally well".

    It is the exact test that shuffles each case's runs between the sides: Fisher's, for one case.
    """
    chances, seen = np.ones(1), 0
    for (passes, runs), (other_passes, other_runs) in pairs:
        total, good = runs + other_runs, passes + other_passes
        ways = [math.comb(good, count) * math.comb(total - good, runs - count) for count in range(runs + 1)]
        chances = np.convolve(chances, [each / math.comb(total, runs) for each in ways])
        seen += passes
    return min(2 * float((chances[seen:] if upwards else chances[: seen + 1]).sum()), 1)
