"""Timing and reporting that the benchmarks share."""

import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence


def is_quick() -> bool:
    """Whether a small smoke run was asked for. Its figures mean little."""
    return "--quick" in sys.argv


def median_seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


async def median_seconds_async(work: Callable[[], Awaitable[object]], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        await work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def medians(rounds: Iterable[Sequence[float]]) -> list[float]:
    """Takes the figures of several works that ran in turns. Returns each work's median."""
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def report(name: str, figures: str, target: str = "", met: bool | None = None) -> None:
    """Prints one row of a Markdown table."""
    verdict = {True: "met", False: "MISSED", None: ""}[met]
    print(f"| {name} | {figures} | {target} | {verdict} |", flush=True)


def report_speedup(name: str, ours: float, baseline: float, at_least: float) -> None:
    figures = f"{duration(ours)} against {duration(baseline)}: {baseline / ours:.1f} times faster"
    report(name, figures, f"at least {at_least:g}", baseline / ours >= at_least)


def report_ratio(name: str, ours: float, baseline: float, at_most: float) -> None:
    figures = f"{duration(ours)} against {duration(baseline)}: {ours / baseline:.2f} times"
    report(name, figures, f"at most {at_most:g}", ours / baseline <= at_most)
