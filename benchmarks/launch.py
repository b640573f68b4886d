"""How soon llmfun starts, on a project of one file: `python -m benchmarks.launch [SOURCE_TREE]`.

It times `diff`, a `!command` in a new chat session, and a task until an instant model's server sees the first
request. With the path of another source tree, each is compared with that tree's, and the runs alternate.
"""

import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.measure import duration, is_quick, median_seconds, report, report_ratio
from tests.support.model_server import ModelServer, Scripted, say
from tests.support.project import Bench

T = TypeVar("T")
LAUNCH = "Launch to first request"
OURS = Path(__file__).parents[1]
IMPORTS = "import asyncio, typer, docker, httpx, yaml, structlog; from pydantic import BaseModel"


class Cost(NamedTuple):
    wall: float
    cpu: float  # The whole process's, which a busy machine changes less.


class Program:
    """The llmfun of one source tree, with a project and a data folder of its own."""

    def __init__(self, tree: Path, bench: Bench, arrivals: list[float]) -> None:
        self._bench, self._arrivals = bench, arrivals
        self._variables = {"PYTHONPATH": os.pathsep.join(map(str, (tree, tree / "sandbox")))}

    def run(self, *arguments: str) -> Cost:
        start, cpu = time.perf_counter(), _cpu_of_children()
        self._bench.run(*arguments, env=self._variables)
        return Cost(time.perf_counter() - start, _cpu_of_children() - cpu)

    def until_request(self) -> float:
        start = time.perf_counter()
        self.run("-p", "Go", "--new")
        return self._arrivals[-1] - start


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def program_of(tree: Path) -> Iterator[Program]:
    """Yields a program that is compiled, as an installed one is, and whose chat session holds one edit."""
    arrivals: list[float] = []

    def reply(_: object) -> Scripted:
        arrivals.append(time.perf_counter())
        return say("Hi")

    for package in ("llmfun", "sandbox"):
        compileall.compile_dir(tree / package, quiet=1)
    with tempfile.TemporaryDirectory() as folder, ModelServer(reply) as server:
        bench = Bench(Path(folder)).write({"main.py": "one = 1\n"}).use(server)
        try:
            program = Program(tree, bench, arrivals)
            program.until_request()
            program.run("-p", "!echo 'two = 2' >> main.py")
            yield program
        finally:
            bench.clean_up()


def import_libraries() -> float:
    return median_seconds(lambda: subprocess.run([sys.executable, "-c", IMPORTS], check=True), 1)


def alternating(works: list[Callable[[], T]]) -> list[list[T]]:
    """Runs the works in turn, again and again. Returns the results of each."""
    rounds = [[work() for work in works] for _ in range(3 if is_quick() else 11)]
    return [list(results) for results in zip(*rounds, strict=True)]


def report_against(name: str, times: list[list[float]], at_most: float) -> None:
    ours, *other = map(statistics.median, times)
    if other:
        report_ratio(f"{name}, against the other tree's", ours, other[0], at_most)
    else:
        report(name, duration(ours))


def compare(name: str, programs: list[Program], arguments: list[str], at_most: float) -> None:
    costs = alternating([partial(program.run, *arguments) for program in programs])
    report_against(name, [[cost.wall for cost in each] for each in costs], at_most)
    report_against(f"{name}, in CPU time", [[cost.cpu for cost in each] for each in costs], at_most)


def main() -> None:
    trees = [OURS, *(Path(word).resolve() for word in sys.argv[1:] if not word.startswith("-"))]
    if len(trees) > 2 or not (trees[-1] / "llmfun").is_dir():
        sys.exit("Give at most one path: that of a checkout of llmfun.")
    with ExitStack() as stack:
        programs = [stack.enter_context(program_of(tree)) for tree in trees]
        compare("`diff`", programs, ["diff"], 0.5)
        *launches, imports = alternating([*(each.until_request for each in programs), import_libraries])
        report_ratio(f"{LAUNCH} against the imports", *map(statistics.median, (launches[0], imports)), 2)
        if launches[1:]:
            report_against(LAUNCH, launches, 0.67)
        compare("A `!command` in a new chat session", programs, ["-p", "!true", "--new"], 1)


if __name__ == "__main__":
    main()
